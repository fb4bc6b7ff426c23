// The work of a training step that is done once per user and item, a tile of them at a time.
#pragma once

#include "core/training/state.h"

namespace cfrec::CFREC_LEVEL {

// heads ← the tables through their side's part of the first layer.
struct ProjectEntities : TrainingState {
  static constexpr int kTeamsPerProcessor = 8;

  CF_ANYWHERE Matrix plan(Scratch& scratch, int) const { return scratch.matrix(first, kTile); }

  CF_INLINE void run(Team team, Matrix lifted, int64_t task) const {
    const Matrix table = table_of(task);
    const float* weights = side_of(task / tiles, task % tiles);
    const float *bias = weights + embedded * first, *scale = bias + first;
    each_lanes(team, kTile, [&](int e) CF_LAMBDA {
      product<Single>(
          weights, first, bias, embedded, first,
          [&](int m) CF_LAMBDA { return Single::read(table[linear + m] + e); },
          [&](int h, Single x) CF_LAMBDA { x.write(lifted[h] + e); });
      float* out = heads + (task * kTile + e) * head_width();
      write_columns(first, out, head_width(), [&](int h) CF_LAMBDA { return load(lifted[h] + e); });
      write_columns(linear, out + first, head_width(),
                    [&](int k) CF_LAMBDA { return scale[k] * load(table[k] + e); });
    });
  }
};

// Adds up each entity's rows, takes Adam's step on its vector, and leaves the first layer's gradient.
struct UpdateEntities : TrainingState {
  static constexpr int kTeamsPerProcessor = 8;

  float embedding_decay;

  struct Work {
    Matrix by_entity;  // [kTile][pulls | errors·partner], each half in whole lanes
    Matrix by_unit;    // the same, an entity per column
  };
  CF_ANYWHERE int half() const { return whole_lanes(most(first, linear)); }
  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    const Matrix by_unit = scratch.matrix(head_width(), kTile);
    return {scratch.matrix(kTile, 2 * half()), by_unit};
  }

  CF_INLINE void run(Team team, const Work& work, int64_t task) const {
    const int replica = task / tiles, tile = task % tiles;
    const Matrix table = table_of(task), pull = work.by_unit, push = work.by_unit.from(first);
    add_up_rows(team, work.by_entity, replica, tile);
    const Matrix sums{tile_sums + task * side_parameters(), first};
    each(team, side_parameters(), [&](int i) CF_LAMBDA { sums.data[i] = 0.f; });
    each_lanes(team, kTile, [&](int e) CF_LAMBDA {
      const auto turn = [&](int from, int count, Matrix to) CF_LAMBDA {
        read_columns(
            count,
            [&](auto read, int lane, int k) CF_LAMBDA { return read(work.by_entity[e + lane] + from + k); },
            [&](int k, Lanes x) CF_LAMBDA { store(to[k] + e, x); });
      };
      turn(0, first, pull);
      turn(half(), linear, push);
    });

    const auto pulled = [&](int h, int e) CF_LAMBDA { return load(pull[h] + e); };
    add_outer(
        team, sums, embedded, first, Part::kWhole, kTile,
        [&](int m, int e) CF_LAMBDA { return load(table[linear + m] + e); }, pulled);
    if (tile < user_tiles) {
      row_sums(team, first, kTile, pulled, [&](int h, float total) CF_LAMBDA { sums[embedded][h] = total; });
      row_sums(
          team, linear, kTile, [&](int k, int e) CF_LAMBDA { return load(table[k] + e) * load(push[k] + e); },
          [&](int k, float total) CF_LAMBDA { sums[embedded + 1][k] = total; });
    }

    const float* weights = side_of(replica, tile);
    const float* scale = weights + (embedded + 1) * first;
    const int64_t apart = replicas * entities() * size;
    each_lanes(team, kTile, [&](int e) CF_LAMBDA {
      for (int k = 0; k < linear; ++k) {
        adam.step(table[k] + e, apart, scale[k] * load(push[k] + e), splat(embedding_decay));
        adam.step(table[linear + k] + e, apart, combine(weights + k * first, first, pull, e),
                  splat(embedding_decay));
      }
    });
  }

 private:
  // Lanes lie across features here, and read past a short row into the next one or into slack.
  CF_INLINE void add_up_rows(Team team, Matrix out, int replica, int tile) const {
    const float* own_pulls = pulls + int64_t(replica) * batch_capacity * first;
    const float* own_errors = errors + int64_t(replica) * batch_capacity;
    const float* others = heads_of(replica) + first;
    const int32_t* bounds = offsets + tile * kTile;
    const int64_t pull_width = first, other_width = head_width();
    each_group(team, kTile, [&](int e) CF_LAMBDA {
      const int begin = bounds[e], end = bounds[e + 1];
      for (int k = 0; k < half(); k += kLanes) {
        Lanes pull{}, push{};
        CF_UNROLL_4
        for (int i = begin; i < end; ++i) {
          const int row = members[i];
          pull += load(own_pulls + row * pull_width + k);
          push += own_errors[row] * load(others + partners[i] * other_width + k);
        }
        store(out[e] + k, pull), store(out[e] + half() + k, push);
      }
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
