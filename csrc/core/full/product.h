// The Hessian-vector product image = (JᵀJ + penalties)·direction, without forming J.
//
// As in training, the first layer is applied once for each user and item, not once for each row.
#pragma once

#include "core/full/panels.h"

namespace cfrec::CFREC_LEVEL {

// heads ← how the direction changes each entity's share of the first layer, and its linear part.
struct ProjectDirection : FullSystem {
  CF_FUNCTION void operator()(Place at, int64_t tile) const {
    const Strip weights = dense_of(direction, at), bias = weights.from(bias_start());
    for (int64_t entity = tile * kTile; entity < end_of(tile); ++entity) {
      const Strip own = direction[at].from(entity * size), out = head_of(at, entity);
      const float* vector = vectors + entity * size;
      const bool is_user = entity < users;
      const int side = is_user ? 0 : embedded * first;
      product<Single>(lifts_transposed + side, first, nullptr, embedded, first, own.from(linear).rows(),
                      [&](int h, Single x) CF_LAMBDA { out.put(h, is_user ? x.at[0] + bias[h] : x.at[0]); });
      for (int h = 0; h < first; ++h) {
        const auto weight = [&](int m) CF_LAMBDA { return Single{weights[side + m * first + h]}; };
        out.put(h, out[h] + combine<Single>(vector + linear, embedded, weight).at[0]);
      }
      for (int k = 0; k < linear; ++k)
        out.put(first + k, is_user && first ? scale[k] * own[k] + vector[k] * bias[first + k] : own[k]);
    }
  }
};

// tangents ← J·direction for a chunk of rows, and tails ← the tail's part of Jᵀ·tangents.
struct RowTangents : FullSystem {
  CF_FUNCTION void operator()(Place at, int64_t chunk) const {
    const int64_t begin = chunk * chunk_rows;
    const int count = least(chunk_rows, rows - begin);
    const Strip out = tangents[at].from(begin), weights = dense_of(direction, at).from(head);
    for (int r = 0; r < count; ++r) {
      const int64_t row = begin + r, user = row_users[row], item = others[row];
      const Strip of_user = head_of(at, user), of_item = head_of(at, item);
      Lanes tangent = of_user.from(first).weighted(partners + item * linear, linear) +
                      of_item.from(first).weighted(partners + user * linear, linear);
      if (first) {
        const auto both = [&](int h) CF_LAMBDA { return Single{of_user[h] + of_item[h]}; };
        tangent +=
            combine<Single>(deltas + row * network.units, first, both).at[0] + through_tail(weights, row);
      }
      out.put(r, tangent);
    }
    if (first) back_through_tail(tails[at].from(chunk * tail), out, begin, count);
  }

 private:
  CF_INLINE Lanes through_tail(Strip weights, int64_t row) const {
    const float *active = activations + row * network.units, *delta = deltas + row * network.units;
    Lanes total{};
    for (int layer = 1; layer < network.depth; ++layer) {
      const int inputs = network.width[layer - 1], outputs = network.width[layer];
      const float* above = delta + network.first_unit[layer];
      for (int k = 0; k < inputs; ++k, weights = weights.from(outputs)) {
        total += active[network.first_unit[layer - 1] + k] * weights.weighted(above, outputs);
      }
      total += weights.weighted(above, outputs);
      weights = weights.from(outputs);
    }
    const int last = network.depth - 1, width = network.width[last];
    return total + weights.weighted(active + network.first_unit[last], width) + weights[width];
  }

  CF_INLINE void back_through_tail(Strip out, Strip own, int64_t begin, int count) const {
    const int units = network.units, last = network.depth - 1;
    const float *active = activations + begin * units, *delta = deltas + begin * units;
    const auto put = [&](int m, Single x) CF_LAMBDA { out.put(m, x.at[0]); };
    for (int layer = 1; layer < network.depth; ++layer) {
      const int inputs = network.width[layer - 1], outputs = network.width[layer];
      for (int k = 0; k <= inputs; ++k, out = out.from(outputs)) {
        const float* input = active + network.first_unit[layer - 1] + k;
        const auto seed = [&](int r) CF_LAMBDA {
          return Single{(k < inputs ? input[int64_t(r) * units] : 1.f) * own[r]};
        };
        product<Single>(delta + network.first_unit[layer], units, nullptr, count, outputs, seed, put);
      }
    }
    product<Single>(active + network.first_unit[last], units, nullptr, count, network.width[last], own.rows(),
                    put);
    for (int i = 0; i < 4; ++i) out.put(network.width[last] + i, i ? Lanes{} : own.total(count));
  }
};

// heads ← each entity's sum over its rows; from that, its part of the image and of direction·image.
struct GatherEntities : FullSystem {
  static constexpr Occupancy kOccupancy{.teams = 3, .groups = kTile};
  static constexpr int kCrowded = 1024;  // rows of an entity, beyond which the groups share them

  CF_FUNCTION void operator()(LongSums long_sums, Place at, int64_t tile) const {
    const Team team = long_sums.team;
    const auto rows_of = [&](int64_t entity) CF_LAMBDA { return offsets[entity + 1] - offsets[entity]; };
    const auto crowded = [&](int64_t entity)
                             CF_LAMBDA { return team.groups() > 1 && rows_of(entity) > kCrowded; };
    for (int64_t entity = tile * kTile; entity < end_of(tile); ++entity) {
      if (!crowded(entity)) continue;
      long_sums(
          rows_of(entity), first + linear,
          [&](int64_t begin, int64_t end, Strip out)
              CF_LAMBDA { add_up(at, offsets[entity] + begin, offsets[entity] + end, out); },
          [&](int k, Lanes total) CF_LAMBDA { head_of(at, entity).put(k, total); });
    }
    Lanes curvature{};
    each_group(team, end_of(tile) - tile * kTile, [&](int e) CF_LAMBDA {
      const int64_t entity = tile * kTile + e;
      const Strip sums = head_of(at, entity), own = direction[at].from(entity * size);
      const Strip out = image[at].from(entity * size);
      if (!crowded(entity)) add_up(at, offsets[entity], offsets[entity + 1], sums);
      const auto put = [&](int k, Lanes x) CF_LAMBDA {
        x += penalty * own[k];
        out.put(k, x);
        curvature += x * own[k];
      };
      const bool is_user = entity < users;
      for (int k = 0; k < linear; ++k) put(k, (is_user && first ? scale[k] : 1.f) * sums[first + k]);
      product<Single>(lifts + (is_user ? 0 : embedded * first), embedded, nullptr, first, embedded,
                      sums.rows(), [&](int m, Single x) CF_LAMBDA { put(linear + m, x.at[0]); });
    });
    long_sums.one(
        team.groups(), [&](int64_t, int64_t) CF_LAMBDA { return curvature; },
        [&](Lanes total) CF_LAMBDA { partial[at].put(tile, total); });
  }

 private:
  CF_INLINE void add_up(Place at, int64_t begin, int64_t end, Strip out) const {
    add_up(tangents[at], begin, end, out, first, deltas, members, network.units);
    add_up(tangents[at], begin, end, out.from(first), linear, partners, others, linear);
  }

  // out[k] ← Σ tangent · table[which][k] over a stretch of `members`.
  CF_APART void add_up(Strip all, int64_t begin, int64_t end, Strip out, int count, const float* table,
                       const int32_t* which, int64_t stride) const {
    each_tile<Single>(count, [&](int k, auto tile) CF_LAMBDA {
      Single sums[decltype(tile)::value] = {};
      for (int64_t i = begin; i < end; ++i)
        accumulate(sums, table + which[i] * stride + k, 0, 1, all.from(members[i]).rows());
      CF_UNROLL
      for (int t = 0; t < decltype(tile)::value; ++t) out.put(k + t, sums[t].at[0]);
    });
  }
};

// The dense part of the image. The units: each side's weights of one first-layer unit, each scale, the tail.
struct GatherDense : FullSystem {
  static constexpr Occupancy kOccupancy{.teams = 1, .groups = 16};

  int64_t units() const { return first ? 2 * first + linear + tail : 0; }

  CF_FUNCTION void operator()(LongSums long_sums, Place at, int64_t unit) const {
    const Strip own = dense_of(direction, at), out = dense_of(image, at);
    const auto put = [&](int k, Lanes x) CF_LAMBDA { out.put(k, x + dense_penalty * own[k]); };
    if (unit < 2 * first) {
      const int side = unit / first, h = unit % first;
      const auto add = [&](int64_t begin, int64_t end, Strip sums) CF_LAMBDA {
        const int64_t start = begin + (side ? users : 0);
        product<Single>(
            vectors + start * size + linear, size, nullptr, end - begin, embedded,
            [&](int e) CF_LAMBDA { return Single{head_of(at, start + e)[h]}; },
            [&](int m, Single x) CF_LAMBDA { sums.put(m, x.at[0]); });
        if (side == 0) sums.put(embedded, head_of(at, start).from(h).total(end - begin, first + linear));
      };
      long_sums(side ? entities - users : users, embedded + (side == 0), add, [&](int m, Lanes x) CF_LAMBDA {
        put(m < embedded ? (side * embedded + m) * first + h : bias_start() + h, x);
      });
    } else if (const int k = unit - 2 * first; k < linear) {
      const auto add = [&](int64_t user, int64_t end) CF_LAMBDA {
        Lanes total{};
        for (; user < end; ++user) total += vectors[user * size + k] * head_of(at, user)[first + k];
        return total;
      };
      long_sums.one(users, add, [&](Lanes x) CF_LAMBDA { put(bias_start() + first + k, x); });
    } else {
      const auto add = [&](int64_t begin, int64_t end) CF_LAMBDA {
        return tails[at].from(begin * tail + k - linear).total(end - begin, tail);
      };
      long_sums.one(chunks, add, [&](Lanes x) CF_LAMBDA { put(head + k - linear, x); });
    }
  }
};

template <class Runner>
void full_product(const FullSystem& system, Runner& run) {
  each_unit(run, ProjectDirection{system}, system.tiles);
  each_unit(run, RowTangents{system}, system.chunks);
  each_unit(run, GatherEntities{system}, system.tiles);
  each_unit(run, GatherDense{system}, GatherDense{system}.units());
}

}  // namespace cfrec::CFREC_LEVEL
