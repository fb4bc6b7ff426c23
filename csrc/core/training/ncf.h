// Adam on NCF's objective: mean squared error over the batch, plus weight and embedding decay.
#pragma once

#include "core/training/entity_pass.h"
#include "core/training/row_pass.h"

namespace cfrec::CFREC_LEVEL {

// Adds up every shares-th partial gradient of the dense weights.
struct GatherGradients : TrainingState {
  static constexpr Occupancy kOccupancy{.teams = 2, .groups = 16};

  CF_ANYWHERE float* plan(Scratch& scratch, int) const { return scratch.take(parameters + kLanes); }

  CF_FUNCTION void run(Team team, float* gradient, int64_t task) const {
    const int64_t replica = task / shares;
    // Lanes read past the end of a part, and the next part overwrites what they wrote.
    const auto add_up = [&](float* to, int width, const float* partial, int count) CF_LAMBDA {
      each_lanes(team, width, [&](int k) CF_LAMBDA {
        Lanes total{};
        CF_UNROLL_16
        for (int i = task % shares; i < count; i += shares) total += load(partial + int64_t(i) * width + k);
        store(to + k, before(k, width, total));
      });
    };
    const int side = side_parameters();
    fill(team, gradient, parameters, 0.f);
    add_up(gradient, side, tile_sums + replica * tiles * side, user_tiles);
    add_up(gradient + side, side, tile_sums + (replica * tiles + user_tiles) * side, tiles - user_tiles);
    add_up(gradient + 2 * side, tail_parameters, chunk_sums + replica * chunks * tail_parameters, chunks);
    each_lanes(team, parameters,
               [&](int k) CF_LAMBDA { store(gradients + task * parameters + k, load(gradient + k)); });
  }
};

// Takes the dense weights' step.
struct UpdateDense : TrainingState {
  static constexpr Occupancy kOccupancy{.teams = 1, .groups = 32};

  const float* weight_decay;  // by parameter

  CF_ANYWHERE int plan(Scratch&, int) const { return 0; }

  CF_FUNCTION void run(Team team, int, int64_t replica) const {
    const int side = side_parameters();
    float* own = dense_of(replica);
    each_lanes(team, parameters, [&](int k) CF_LAMBDA {
      Lanes gradient{};
      CF_UNROLL_16
      for (int share = 0; share < shares; ++share)
        gradient += load(gradients + (replica * shares + share) * parameters + k);
      adam.step(own + k, int64_t(replicas) * parameters, gradient, load(weight_decay + k));
    });
    for (int layer = 1; layer < network.depth; ++layer) {
      const int inputs = network.width[layer - 1], outputs = network.width[layer];
      float* weights = own + 2 * side + 4 + network.first_weight[layer];
      float* transposed = weights + (inputs + 1) * outputs;
      each(team, inputs * outputs,
           [&](int i) CF_LAMBDA { transposed[i % outputs * inputs + i / outputs] = weights[i]; });
    }
  }
};

// Takes one step for each entry of the host tensors `rates` and `batches`.
template <class Runner>
void train_ncf(Arguments& args, Runner& run) {
  TrainingState state(args);
  const int64_t tiles = int64_t(state.replicas) * state.tiles;
  for (int64_t step = 0; step < args.size("rates", 0) && !args.interrupted(); ++step) {
    const double taken = args.number("steps_before") + step + 1;
    state.adam = {float(args.pointer<float>("rates")[step] / (1 - pow(0.9, taken))),
                  float(1 / (1 - pow(0.999, taken)))};
    state.choose_batch(args, args.pointer<int64_t>("batches")[step]);
    run(ProjectEntities{state}, Queue::again_and_again(tiles));
    run(RowPass{state}, Queue::again_and_again(int64_t(state.replicas) * state.chunks));
    run(UpdateEntities{state, float(args.number("embedding_decay"))}, Queue::again_and_again(tiles));
    run(GatherGradients{state}, Queue{int64_t(state.replicas) * state.shares});
    run(UpdateDense{state, args.pointer<float>("weight_decay")}, Queue{state.replicas});
  }
}

}  // namespace cfrec::CFREC_LEVEL
