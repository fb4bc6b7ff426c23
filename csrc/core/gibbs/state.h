// The Bayesian factorization machine. Each entity, a user or an item, has a vector θ = [factors, bias]:
//
//   rating ~ N(user bias + item bias + user factors · item factors, 1/noise)
//   θ[k]   ~ N(centre[k], 1/precision[side][k]),  centre[k] = level[side][k] + Σ_features loading·effect[k]
//
// Entities are numbered users first, each side padded to 32. Features are numbered in the same order.
#pragma once

#include "core/dense.h"
#include "core/random.h"

namespace cfrec::CFREC_LEVEL {

struct GibbsState {
  int size;  // of θ
  int users, items, first_item;
  Matrix draws, centre;     // [size][entities]
  Matrix level, precision;  // [2][size]
  float* noise;
  float* errors;  // by entity: the squared error of its ratings after its last draw
  Random random{};

  explicit GibbsState(const Arguments& args)
      : size(args.size("draws", 0)),
        users(args.number("users")),
        items(args.number("items")),
        first_item(round_up(users, 32)),
        draws{args.pointer<float>("draws"), int(args.size("draws", 1))},
        centre{args.pointer<float>("centre"), draws.stride},
        level{args.pointer<float>("level"), size},
        precision{args.pointer<float>("precision"), size},
        noise(args.pointer<float>("noise")),
        errors(args.pointer<float>("errors")) {}

  CF_ANYWHERE int first(int side) const { return side ? first_item : 0; }
  CF_ANYWHERE int count(int side) const { return side ? items : users; }
};

}  // namespace cfrec::CFREC_LEVEL
