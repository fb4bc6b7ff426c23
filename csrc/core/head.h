// A model as one side sees it: the score of a user's vector p against the items' fixed features, or the
// other way round. With p = [linear | embedded] and features [first | linear],
//
//   score = bias + p.linear · features.linear + network(lift · p.embedded + features.first)
//
// The `dot` head is the case without a network.
#pragma once

#include "core/network.h"

namespace cfrec::CFREC_LEVEL {

struct Head {
  Network network;
  const float* weights;
  Matrix lift;             // [first][embedded]
  Matrix lift_transposed;  // [embedded][first]
  int first, embedded, size, linear;

  explicit Head(const Arguments& args)
      : network(args),
        weights(args.pointer<float>("network")),
        lift{args.pointer<float>("lift"), int(args.size("lift", 1))},
        lift_transposed{args.pointer<float>("lift_transposed"), int(args.size("lift_transposed", 1))},
        first(network.width[0]),
        embedded(args.size("lift_transposed", 0)),
        size(args.size("vectors", 1)),
        linear(size - embedded) {}

  CF_ANYWHERE int features() const { return first + linear; }

  // lifted ← lift · vector.embedded
  CF_INLINE void lift_vector(Team team, const float* vector, float* lifted) const {
    if (first == 0) return;
    each_lanes(team, first, [&](int h) CF_LAMBDA {
      store(lifted + h, combine(vector + linear, embedded, lift_transposed, h));
    });
  }

  // All of the score but the bias, for one group's lanes. Leaves the later pre-activations in `hidden`.
  CF_INLINE Lanes score(const float* vector, const float* lifted, Matrix features, Matrix hidden) const {
    const Lanes direct = combine(vector, linear, features.from(first), 0);
    return first == 0 ? direct : direct + through_network(lifted, features, hidden);
  }

  // After `score`: hidden ← ∂score/∂(pre-activation).
  CF_APART void differentiate(const float* lifted, Matrix features, Matrix hidden, ReluSlope slope) const {
    if (slope.softness > 0.f) {
      network.backward(weights, features, lifted, hidden, hidden, splat(1.f),
                       [&](Lanes z, int layer)
                           CF_LAMBDA { return layer < slope.first_layer ? splat(1.f) : slope.soft(z); });
    } else {
      network.backward(weights, features, lifted, hidden, hidden, splat(1.f),
                       [&](Lanes z, int) CF_LAMBDA { return slope.hard(z); });
    }
  }

 private:
  CF_APART Lanes through_network(const float* lifted, Matrix features, Matrix hidden) const {
    const auto input = [&](int k) CF_LAMBDA { return Single{load(features[k]) + lifted[k]}; };
    return network.forward<Single, true>(weights, input, hidden).at[0];
  }
};

// The other side's features, a table row each.
struct FeatureTable {
  const float* features;
  const float* bias;
  float band;

  explicit FeatureTable(const Arguments& args)
      : features(args.pointer<float>("features")),
        bias(args.pointer<float>("bias")),
        band(args.number("band")) {}
};

// Some rows of a FeatureTable, turned into columns, with their scores and Jacobians at one vector.
struct Columns {
  const Head& head;
  float *lifted, *bias, *score;
  Matrix hidden;    // after `differentiate`, its first rows are ∂score/∂lifted
  Matrix features;  // followed by the Jacobian's embedded part

  CF_ANYWHERE Columns(Scratch& scratch, const Head& head, int capacity)
      : head(head),
        lifted(scratch.take(head.first)),
        bias(scratch.take(capacity)),
        score(scratch.take(capacity)),
        hidden(scratch.matrix(head.network.units, capacity)),
        features(scratch.matrix(head.first + head.size, capacity)) {}

  // [size][columns]: ∂score/∂vector, once `linearise` has run.
  CF_ANYWHERE Matrix jacobian() const { return features.from(head.first); }

  // Fills `count` columns from `start` on, and the rest of their last lanes with repeats.
  // With `against`, each is the difference of two rows, as pairwise losses need.
  CF_INLINE void gather(Team team, const FeatureTable& table, const int32_t* rows, const int32_t* against,
                        int count, int start = 0) const {
    gather(team, table, head.features(), rows, against, count, features.from(0, start), bias + start);
  }

  // One group's lanes. `lifted` must belong to `vector`.
  CF_INLINE Lanes evaluate(const float* vector, int r) const {
    const Lanes total = load(bias + r) + head.score(vector, lifted, features.from(0, r), hidden.from(0, r));
    store(score + r, total);
    return total;
  }

  // One group's lanes, after `evaluate`.
  CF_INLINE void differentiate(ReluSlope slope, int r) const {
    if (head.first) head.differentiate(lifted, features.from(0, r), hidden.from(0, r), slope);
  }

  // Scores and Jacobians of the columns from `start` to `end`.
  CF_FUNCTION void linearise(Team team, const float* vector, ReluSlope slope, int end, int start = 0) const {
    head.lift_vector(team, vector, lifted);
    const Matrix embedded = jacobian().from(head.linear);
    each_lanes(team, end - start, [&](int i) CF_LAMBDA {
      const int r = start + i;
      evaluate(vector, r);
      differentiate(slope, r);
      if (head.first)
        multiply(head.lift, nullptr, head.first, head.embedded, hidden.from(0, r), embedded.from(0, r));
    });
  }

 private:
  static constexpr int kAhead = 16;  // rows that are on their way from memory

  CF_APART static void gather(Team team, FeatureTable table, int64_t width, const int32_t* rows,
                              const int32_t* against, int count, Matrix features, float* bias) {
    each_lanes(team, count, [&](int r) CF_LAMBDA {
      const auto row = [&](const int32_t* list, int lane)
                           CF_LAMBDA { return most(list[least(r + lane, count - 1)], 0); };
      const auto add = [&](const int32_t* list, auto put) CF_LAMBDA {
        for (int i = r ? r + kAhead : 0; Team::kSerial && i < least(r + kAhead + kLanes, count); ++i) {
          const int64_t later = most(list[i], 0);
          for (int k = 0; k < width + 12; k += 16)
            prefetch(table.features + later * width + least<int>(k, width - 1));
          prefetch(table.bias + later);
        }
        read_columns(
            width,
            [&](auto read, int lane, int k)
                CF_LAMBDA { return read(table.features + row(list, lane) * width + k); },
            [&](int k, Lanes x) CF_LAMBDA { put(features[k] + r, x); });
        put(bias + r, per_lane([&](int lane) CF_LAMBDA { return table.bias[row(list, lane)]; }));
      };
      add(rows, [](float* to, Lanes x) CF_LAMBDA { store(to, x); });
      if (against) add(against, [](float* to, Lanes x) CF_LAMBDA { store(to, load(to) - x); });
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
