// NCF while it trains, for several replicas at once. Users and items are both "entities": users first,
// each side padded to whole tiles.
//
//   tables  [replicas][tiles][size][kTile]     the vectors [linear | embedded], an entity per column
//   dense   [replicas][parameters]             per side W[embedded][first], bias[first], scale[linear];
//                                              then the output bias, 3 unused, and the Network's weights
//   heads   [replicas][entities][first+linear] [Wᵀ·embedded + bias | scale ∘ linear], as the rows need them
//
// The items' bias stays 0 and their scale 1. Every sum has one owner and a fixed order, so the result does
// not depend on the number of threads.
#pragma once

#include "core/network.h"

namespace cfrec::CFREC_LEVEL {

struct Adam {
  float step_size, second_correction;

  // One step on lanes of a parameter, whose two moments lie `apart` and 2·apart further on.
  CF_INLINE Lanes step(float* parameter, int64_t apart, Lanes gradient, Lanes decay_rate) const {
    const Lanes value = load(parameter);
    gradient += decay_rate * value;
    const Lanes first = 0.9f * load(parameter + apart) + 0.1f * gradient;
    const Lanes second = 0.999f * load(parameter + 2 * apart) + 0.001f * gradient * gradient;
    const Lanes moved = value - step_size * first / (root(second * second_correction) + 1e-8f);
    store(parameter + apart, first), store(parameter + 2 * apart, second), store(parameter, moved);
    return moved;
  }
};

struct TrainingState {
  static constexpr int kTile = 128;

  Network network;
  float *tables, *dense, *heads;  // tables and dense are followed by Adam's two moments, in the same shape
  float *pulls, *errors;          // by row of the batch: error·∂score/∂first, and the error
  float *tile_sums, *chunk_sums;  // gradients of `dense` from each tile of entities and each chunk of rows
  float* gradients;               // [replicas][shares][parameters]: those, added up in a few shares
  int replicas, shares, tiles, user_tiles, chunks, chunk_rows, batch_capacity;
  int first, size, linear, embedded, parameters, tail_parameters;

  // The batch: rows sorted by user, and each entity's rows in it. Lanes may read 32 rows past its end.
  const int32_t *users, *items;  // as entities
  const float* targets;
  const uint8_t* dropped;
  const int32_t *offsets, *members, *partners;
  int rows;
  int64_t all_rows;
  Adam adam;

  explicit TrainingState(const Arguments& args)
      : network(args),
        tables(args.pointer<float>("tables")),
        dense(args.pointer<float>("dense")),
        heads(args.pointer<float>("heads")),
        pulls(args.pointer<float>("pulls")),
        errors(args.pointer<float>("errors")),
        tile_sums(args.pointer<float>("tile_sums")),
        chunk_sums(args.pointer<float>("chunk_sums")),
        gradients(args.pointer<float>("gradients")),
        replicas(args.size("tables", 1)),
        shares(args.size("gradients", 1)),
        tiles(args.size("tables", 2)),
        user_tiles(args.number("user_tiles")),
        chunks(args.size("chunk_sums", 1)),
        chunk_rows(args.number("chunk_rows")),
        batch_capacity(args.size("errors", 1)),
        first(network.width[0]),
        size(args.size("tables", 3)),
        linear(size / 2),
        embedded(size / 2),
        parameters(args.size("dense", 2)),
        tail_parameters(4 + network.output_weights + network.width[network.depth - 1]),
        all_rows(args.size("users", 0)) {}

  void choose_batch(const Arguments& args, int64_t batch) {
    const int64_t* bounds = args.pointer<int64_t>("bounds");
    const uint8_t* mask = args.pointer<uint8_t>("dropped");
    const int64_t start = bounds[batch];
    rows = bounds[batch + 1] - start;
    users = args.pointer<int32_t>("users") + start;
    items = args.pointer<int32_t>("items") + start;
    targets = args.pointer<float>("targets") + start;
    dropped = mask ? mask + start : nullptr;
    offsets = args.pointer<int32_t>("offsets") + batch * (entities() + 1);
    members = args.pointer<int32_t>("members") + 2 * start;
    partners = args.pointer<int32_t>("partners") + 2 * start;
  }

  CF_ANYWHERE int64_t entities() const { return int64_t(tiles) * kTile; }
  CF_ANYWHERE int head_width() const { return first + linear; }
  CF_ANYWHERE int side_parameters() const { return (embedded + 1) * first + linear; }

  // Backwards, since popular items take longest and should not come last.
  CF_INLINE int64_t tile_in_turn(int64_t turn) const { return int64_t(replicas) * tiles - 1 - turn; }
  CF_INLINE float* dense_of(int replica) const { return dense + int64_t(replica) * parameters; }
  CF_INLINE float* side_of(int replica, int tile) const {
    return dense_of(replica) + (tile < user_tiles ? 0 : side_parameters());
  }
  CF_INLINE float* heads_of(int replica) const { return heads + replica * entities() * head_width(); }
  CF_INLINE Matrix table_of(int64_t replica_tile) const {
    return {tables + replica_tile * size * kTile, kTile};
  }
};

}  // namespace cfrec::CFREC_LEVEL
