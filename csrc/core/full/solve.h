// Conjugate gradients on A·solution = b, preconditioned with the inverses M of A's diagonal blocks: one for
// each user and item, and a few for the dense parameters.
//
// Start with b in `residual` and zeros elsewhere. A right-hand side stands still once rᵀMr has fallen to
// tolerance² times its first value.
#pragma once

#include "core/full/product.h"

namespace cfrec::CFREC_LEVEL {

struct FullSolver : FullSystem {
  enum { kAlignment, kGoal, kLength, kTurn };  // rᵀMr, where to stop, and CG's α and β
  static constexpr int kDenseTile = 16;

  Panels solution, residual, scalars;
  Matrix inverses, dense_inverses;  // a block after the other
  float tolerance;

  explicit FullSolver(const Arguments& args)
      : FullSystem(args),
        solution(args, "solution"),
        residual(args, "residual"),
        scalars(args, "scalars"),
        inverses{args.pointer<float>("inverses"), int(args.size("inverses", 2))},
        dense_inverses{args.pointer<float>("dense_inverses"), int(args.size("dense_inverses", 2))},
        tolerance(args.number("tolerance")) {}

  CF_ANYWHERE int64_t units() const { return tiles + (dense + kDenseTile - 1) / kDenseTile; }

  CF_INLINE void advance(Place at, int64_t begin, int64_t end, Lanes length) const {
    const Strip x = solution[at], r = residual[at], p = direction[at], q = image[at];
    for (int64_t k = begin; k < end; ++k) x.put(k, x[k] + length * p[k]), r.put(k, r[k] - length * q[k]);
  }
};

// α, and with it the step of the dense parameters, whose blocks several units share.
struct StepLength : FullSolver {
  static constexpr Occupancy kOccupancy{.teams = 1, .groups = 16};

  CF_FUNCTION void operator()(LongSums long_sums, Place at, int64_t) const {
    const Strip own = scalars[at], p = dense_of(direction, at), q = dense_of(image, at);
    const auto add = [&](int64_t i, int64_t end) CF_LAMBDA {
      Lanes curvature = partial[at].from(i).total(least(end, tiles) - i);
      for (i = most(i, tiles); i < end; ++i) curvature += p[i - tiles] * q[i - tiles];
      return curvature;
    };
    long_sums.one(tiles + dense, add, [&](Lanes curvature) CF_LAMBDA {
      own.put(kLength, own[kAlignment] > own[kGoal] ? own[kAlignment] / curvature : Lanes{});
    });
    const int64_t start = entities * size;
    each_group(long_sums.team, dense,
               [&](int k) CF_LAMBDA { advance(at, start + k, start + k + 1, own[kLength]); });
  }
};

// The entities' step; then image ← M·residual.
struct Precondition : FullSolver {
  CF_FUNCTION void operator()(Place at, int64_t unit) const {
    const Strip r = residual[at], out = image[at];
    Lanes alignment{};
    // Rows `from` to `from + outputs` of the block that starts at parameter `start`.
    const auto apply = [&](const float* block, int stride, int64_t start, int inputs, int from, int outputs)
                           CF_LAMBDA {
                             product<Single>(block + from, stride, nullptr, inputs, outputs,
                                             r.from(start).rows(), [&](int m, Single z) CF_LAMBDA {
                                               out.put(start + from + m, z.at[0]);
                                               alignment += z.at[0] * r[start + from + m];
                                             });
                           };
    if (unit < tiles) {
      for (int64_t entity = unit * kTile; entity < end_of(unit); ++entity) {
        advance(at, entity * size, (entity + 1) * size, scalars[at][kLength]);
        apply(inverses.data + entity * size * inverses.stride, inverses.stride, entity * size, size, 0, size);
      }
    } else {
      const int width = dense_inverses.stride, k = (unit - tiles) * kDenseTile, start = k / width * width;
      apply(dense_inverses[start], width, entities * size + start, least(width, dense - start), k - start,
            least(int(kDenseTile), dense - k));
    }
    partial[at].put(unit, alignment);
  }
};

struct TurnFactor : FullSolver {
  static constexpr Occupancy kOccupancy{.teams = 1, .groups = 16};

  CF_FUNCTION void operator()(LongSums long_sums, Place at, int64_t) const {
    const Strip own = scalars[at];
    const auto add = [&](int64_t begin, int64_t end)
                         CF_LAMBDA { return partial[at].from(begin).total(end - begin); };
    long_sums.one(units(), add, [&](Lanes now) CF_LAMBDA {
      const Lanes previous = own[kAlignment];
      own.put(kTurn, previous > own[kGoal] ? now / previous : Lanes{});
      own.put(kGoal, own[kGoal] > 0.f ? own[kGoal] : tolerance * tolerance * now);
      own.put(kAlignment, now);
    });
  }
};

// direction ← M·residual + β·direction
struct Redirect : FullSolver {
  static constexpr int kStretch = 256;

  CF_FUNCTION void operator()(Place at, int64_t unit) const {
    const Strip p = direction[at], z = image[at];
    const Lanes turn = scalars[at][kTurn];
    for (int64_t k = unit * kStretch, end = least(k + kStretch, direction.rows); k < end; ++k)
      p.put(k, z[k] + turn * p[k]);
  }
};

template <class Runner>
void full_solve(Arguments& args, Runner& run) {
  const FullSolver solver(args);
  for (int step = 0; step < args.number("steps") && !args.interrupted(); ++step) {
    full_product(solver, run);
    each_unit(run, StepLength{solver}, 1);
    each_unit(run, Precondition{solver}, solver.units());
    each_unit(run, TurnFactor{solver}, 1);
    each_unit(run, Redirect{solver}, (solver.direction.rows + Redirect::kStretch - 1) / Redirect::kStretch);
  }
}

}  // namespace cfrec::CFREC_LEVEL
