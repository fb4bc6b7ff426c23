// The work of a training step that is done once per user and item, a tile of them at a time.
#pragma once

#include "core/training/state.h"

namespace cfrec::CFREC_LEVEL {

// heads ← the tables through their side's part of the first layer.
struct ProjectEntities : TrainingState {
  static constexpr Occupancy kOccupancy{.teams = 8, .groups = 4};

  CF_ANYWHERE Matrix plan(Scratch& scratch, int) const { return scratch.matrix(first, kTile); }

  CF_INLINE void run(Team team, Matrix lifted, int64_t turn) const {
    const int64_t task = tile_in_turn(turn);
    const Matrix table = table_of(task);
    float* weights = side_of(task / tiles, task % tiles);
    const float *bias = weights + embedded * first, *scale = bias + first;
    each_lanes(team, kTile, [&](int e) CF_LAMBDA {
      multiply({weights, first}, bias, embedded, first, table.from(linear, e), lifted.from(0, e));
      float* out = heads + (task * kTile + e) * head_width();
      write_columns(first, out, head_width(), [&](int h) CF_LAMBDA { return load(lifted[h] + e); });
      write_columns(linear, out + first, head_width(),
                    [&](int k) CF_LAMBDA { return scale[k] * load(table[k] + e); });
    });
  }
};

// Adds up each entity's rows, takes Adam's step on its vector, and leaves the first layer's gradient.
struct UpdateEntities : TrainingState {
  static constexpr Occupancy kOccupancy{.teams = 6, .groups = 4};

  float embedding_decay;

  struct Work {
    Matrix by_entity;   // [kTile + groups][pulls | errors·partner], each half in whole lanes
    Matrix by_unit;     // the same, an entity per column
    Matrix transposed;  // the side's part of the first layer
  };
  CF_ANYWHERE int half() const { return whole_lanes(most(first, linear)); }
  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    const Matrix by_unit = scratch.matrix(head_width(), kTile);
    return {scratch.matrix(kTile + scratch.groups(), 2 * half()), by_unit, scratch.matrix(first, embedded)};
  }

  CF_INLINE void run(Team team, const Work& work, int64_t turn) const {
    const int64_t task = tile_in_turn(turn);
    const int replica = task / tiles, tile = task % tiles;
    const Matrix table = table_of(task), pull = work.by_unit, push = work.by_unit.from(first);
    add_up_rows(team, work.by_entity, replica, tile);
    const Matrix sums{tile_sums + task * side_parameters(), first};
    each(team, side_parameters(), [&](int i) CF_LAMBDA { sums.data[i] = 0.f; });
    each_lanes(team, kTile, [&](int e) CF_LAMBDA {
      const auto transpose = [&](int from, int count, Matrix to) CF_LAMBDA {
        read_columns(
            count,
            [&](auto read, int lane, int k) CF_LAMBDA { return read(work.by_entity[e + lane] + from + k); },
            [&](int k, Lanes x) CF_LAMBDA { store(to[k] + e, x); });
      };
      transpose(0, first, pull);
      transpose(half(), linear, push);
    });

    add_outer(team, sums, embedded, first, Part::kWhole, kTile, rows_of(table.from(linear)), rows_of(pull));
    if (tile < user_tiles) {
      row_sums(
          team, first, kTile, [&](int h, int e) CF_LAMBDA { return load(pull[h] + e); },
          [&](int h, float total) CF_LAMBDA { sums[embedded][h] = total; });
      row_sums(
          team, linear, kTile, [&](int k, int e) CF_LAMBDA { return load(table[k] + e) * load(push[k] + e); },
          [&](int k, float total) CF_LAMBDA { sums[embedded + 1][k] = total; });
    }

    const float* weights = side_of(replica, tile);
    const float* scale = weights + (embedded + 1) * first;
    const int64_t apart = replicas * entities() * size;
    const Matrix transposed = work.transposed;
    each(team, first, [&](int h) CF_LAMBDA {
      for (int m = 0; m < embedded; ++m) transposed[h][m] = weights[m * first + h];
    });
    const Matrix gradient{work.by_entity.data, kTile};  // free again, and large enough
    each_lanes(team, kTile, [&](int e) CF_LAMBDA {
      for (int k = 0; k < linear; ++k) store(gradient[k] + e, scale[k] * load(push[k] + e));
      multiply(transposed, nullptr, first, embedded, pull.from(0, e), gradient.from(linear, e));
    });
    const Adam optimiser = adam;
    const Lanes decay_rate = splat(embedding_decay);
    each_lanes(team, size * kTile, [&](int i) CF_LAMBDA {
      optimiser.step(table.data + i, apart, load(gradient.data + i), decay_rate);
    });
  }

 private:
  // An entity with more rows than this is shared among the groups.
  static constexpr int kCrowded = 2048;

  // Lanes lie across features here, and read past a short row into the next one or into slack.
  CF_INLINE void add_up_rows(Team team, Matrix out, int replica, int tile) const {
    const float* own_pulls = pulls + int64_t(replica) * batch_capacity * first;
    const float* own_errors = errors + int64_t(replica) * batch_capacity;
    const float* others = heads_of(replica) + first;
    const int32_t* bounds = offsets + tile * kTile;
    const int64_t pull_width = first, other_width = head_width();
    const int middle = half();
    const RowAdder adder(most(first, linear));
    const auto pull_of = [&](int i, int k)
                             CF_LAMBDA { return adder.read(own_pulls + members[i] * pull_width + k); };
    const auto push_of = [&](int i, int k) CF_LAMBDA {
      return own_errors[members[i]] * adder.read(others + partners[i] * other_width + k);
    };
    if (Team::kSerial && bounds[kTile] - bounds[0] < 4 * kTile) {
      // A small batch gives an entity a row or none, and a loop for each would mostly be mispredicted
      // branches.
      const int32_t* owners = tile < user_tiles ? users : items;
      fill(team, out.data, kTile * out.stride, 0.f);
      for (int k = 0; k < middle; k += kLanes) {
        for (int i = bounds[0], end = bounds[kTile]; i < end; ++i) {
          float* to = out[owners[least(members[i], rows)] & (kTile - 1)] + k;
          adder.put_total(to, adder.read(to) + pull_of(i, k));
          adder.put_total(to + middle, adder.read(to + middle) + push_of(i, k));
        }
      }
      return;
    }
    const auto add_up = [&](int begin, int end, float* to) CF_LAMBDA {
      for (int k = 0; k < most(first, linear); k += adder.columns()) {
        RowAdder::Sum pull{}, push{};
        adder.each_row(begin, end, [&](int i, float weight) CF_LAMBDA {
          pull = pull + weight * pull_of(i, k), push = push + weight * push_of(i, k);
        });
        adder.put_total(to + k, pull), adder.put_total(to + middle + k, push);
      }
    };
    const int groups = team.groups();
    const auto crowded = [&](int from, int to)
                             CF_LAMBDA { return groups > 1 && bounds[to] - bounds[from] > kCrowded; };
    each_group(team, kTile, [&](int e) CF_LAMBDA {
      if (!crowded(e, e + 1)) add_up(bounds[e], bounds[e + 1], out[e]);
    });
    for (int e = 0; crowded(e, kTile); ++e) {
      if (!crowded(e, e + 1)) continue;
      const int share = (bounds[e + 1] - bounds[e]) / groups + 1;
      each_group(team, groups, [&](int group) CF_LAMBDA {
        const int begin = bounds[e] + group * share;
        add_up(begin, least(begin + share, bounds[e + 1]), out[kTile + group]);
      });
      each_lanes(team, 2 * middle, [&](int k) CF_LAMBDA {
        Lanes total{};
        for (int group = 0; group < groups; ++group) total += load(out[kTile + group] + k);
        store(out[e] + k, total);
      });
    }
  }
};

}  // namespace cfrec::CFREC_LEVEL
