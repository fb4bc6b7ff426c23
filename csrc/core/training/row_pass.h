// Forward and backward through the network for a chunk of the batch's rows. The first layer is not here:
// it splits into a user part and an item part, which entity_pass.h computes once each.
#pragma once

#include "core/training/state.h"

namespace cfrec::CFREC_LEVEL {

struct RowPass : TrainingState {
  static constexpr Occupancy kOccupancy{.teams = 20, .groups = 1};

  struct Work {
    int stretch;
    float* error;
    Matrix hidden, delta;
    float* sums;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    const int stretch = scratch.stretch();
    return {stretch, scratch.take(stretch), scratch.matrix(network.units, stretch),
            scratch.matrix(network.units, stretch), scratch.take(tail_parameters)};
  }

  CF_INLINE void run(Team team, const Work& work, int64_t task) const {
    const int replica = task / chunks, begin = task % chunks * chunk_rows;
    const int end = least<int64_t>(rows, int64_t(begin) + chunk_rows);
    fill(team, work.sums, tail_parameters, 0.f);
    for (int start = begin; start < end; start += work.stretch) {
      const int count = least(work.stretch, end - start);
      each_lanes(team, count, [&](int r) CF_LAMBDA { through_network(work, replica, start + r, r); });
      add_weight_gradients(team, work, count);
    }
    copy(team, chunk_sums + task * tail_parameters, work.sums, tail_parameters);
  }

 private:
  CF_INLINE void through_network(const Work& work, int replica, int row, int r) const {
    const float* tail = dense_of(replica) + 2 * side_parameters();
    const Matrix hidden = work.hidden.from(0, r), delta = work.delta.from(0, r);
    const float* own_heads = heads_of(replica);
    const int64_t width = head_width();
    const int32_t *own_users = users + row, *own_items = items + row;
    const auto user = [&](int lane) CF_LAMBDA { return own_heads + own_users[lane] * width; };
    const auto item = [&](int lane) CF_LAMBDA { return own_heads + own_items[lane] * width; };

    Lanes score = splat(tail[0]);
    read_columns(
        first,
        [&](auto read, int lane, int k) CF_LAMBDA { return read(user(lane) + k) + read(item(lane) + k); },
        [&](int k, Lanes z) CF_LAMBDA { store(hidden[k], z); });
    score += sum_rows(linear, [&](auto read, int lane, int k) CF_LAMBDA {
      return read(user(lane) + first + k) * read(item(lane) + first + k);
    });
    const auto first_layer = [&](int k) CF_LAMBDA { return Single::read(hidden[k]); };
    score += network.forward<Single, true>(tail + 4, first_layer, hidden).at[0];

    Lanes error = before(row, rows, (score - load(targets + row)) * (2.f / rows));
    if (dropped) error = load_flags(dropped + replica * all_rows + row) > 0.f ? Lanes{} : error;
    network.backward(tail + 4, hidden, nullptr, hidden, delta, error,
                     [](Lanes z, int) CF_LAMBDA { return z > 0.f ? splat(1.f) : Lanes{}; });
    const int64_t at = int64_t(replica) * batch_capacity + row;
    store(work.error + r, error);
    store(errors + at, error);
    write_columns(first, pulls + at * first, first, [&](int k) CF_LAMBDA { return load(delta[k]); });
  }

  CF_INLINE void add_weight_gradients(Team team, const Work& work, int count) const {
    float* sums = work.sums + 4;
    for (int layer = 1; layer < network.depth; ++layer) {
      const int inputs = network.width[layer - 1], outputs = network.width[layer];
      const Matrix weights{sums + network.first_weight[layer], outputs};
      const Matrix below = work.hidden.from(network.first_unit[layer - 1]),
                   delta = work.delta.from(network.first_unit[layer]);
      add_outer(
          team, weights, inputs, outputs, Part::kWhole, count,
          [&](auto read, int k, int r) CF_LAMBDA { return positive_part(read(below[k] + r)); },
          rows_of(delta));
      row_sums(
          team, outputs, count, [&](int m, int r) CF_LAMBDA { return load(delta[m] + r); },
          [&](int m, float total) CF_LAMBDA { weights[inputs][m] += total; });
    }
    const Matrix last = work.hidden.from(network.first_unit[network.depth - 1]);
    row_sums(
        team, network.width[network.depth - 1], count,
        [&](int k, int r) CF_LAMBDA { return positive_part(load(last[k] + r)) * load(work.error + r); },
        [&](int k, float total) CF_LAMBDA { sums[network.output_weights + k] += total; });
    const float total = sum(team, count, [&](int r) CF_LAMBDA { return load(work.error + r); });
    once(team, [&]() CF_LAMBDA { work.sums[0] += total; });
  }
};

}  // namespace cfrec::CFREC_LEVEL
