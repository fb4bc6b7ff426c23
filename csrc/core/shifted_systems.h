// (A + shift·I)·x = b for one small matrix A, with another shift and another b in each lane.
//
// Each lane factors its own system as LLᵀ. That wastes the lanes that have none, but a Cholesky of this size
// would spend longer in waiting for its pivots.
#pragma once

#include "core/task.h"

namespace cfrec::CFREC_LEVEL {

struct ShiftedSystems {
  static constexpr int kLargest = 28;  // whose factors still fit a CPU's first cache

  int size;
  float* cells;  // for each group: L by rows, with the inverses on its diagonal, and then a row for x

  CF_ANYWHERE ShiftedSystems(Scratch& scratch, int size, int systems)
      : size(least(size, int(kLargest))),
        cells(scratch.take(least(scratch.groups(), whole_lanes(systems) / kLanes) * start(this->size + 1))) {}

  CF_INLINE Matrix solution(int group) const { return row(group, size); }

  // One group's lanes. Reads the upper triangle of `a`, and b, which may be the solution's own rows.
  // Returns what Cholesky::factor does, for each lane.
  CF_INLINE Lanes solve(int group, Matrix a, Lanes shift, Matrix b) const {
    return solve(*this, group, a, shift, b);
  }

 private:
  using Block = Lanes[4][4];  // of L's diagonal

  CF_ANYWHERE static int start(int row) { return row * (row + 1) / 2 * kLanes; }
  CF_INLINE Matrix row(int group, int i) const {
    return {cells + group * start(size + 1) + start(i), kLanes};
  }

  CF_APART static Lanes solve(ShiftedSystems self, int group, Matrix a, Lanes shift, Matrix b) {
    Lanes trace{}, largest_scale{}, all_scales{};
    for (int k = 0; k < self.size; k += 4) {
      const Matrix panel[4] = {self.row(group, k), self.row(group, k + 1), self.row(group, k + 2),
                               self.row(group, k + 3)};
      Block block;
      factor_block(block, panel, a, k, shift);
      CF_UNROLL
      for (int t = 0; t < 4; ++t) {
        trace += a[k + t][k + t] + shift;
        largest_scale = larger(largest_scale, block[t][t]), all_scales += block[t][t];
      }
      for (int i = k + 4; i <= self.size; ++i) {
        const Matrix own = self.row(group, i);
        Lanes z[4];
        CF_UNROLL
        for (int t = 0; t < 4; ++t) z[t] = i < self.size ? splat(a[k + t][i]) : load(b[k + t]);
        for (int m = 0; m < k; m += 4) {
          CF_UNROLL
          for (int step = 0; step < 16; ++step)
            z[step % 4] -= load(own[m + step / 4]) * load(panel[step % 4][m + step / 4]);
        }
        CF_UNROLL
        for (int t = 0; t < 4; ++t) {
          CF_UNROLL
          for (int s = 0; s < t; ++s) z[t] -= block[t][s] * z[s];
          store(own[k + t], z[t] *= block[t][t]);
        }
      }
    }
    self.substitute_back(group);
    return all_scales - all_scales == 0.f ? trace * largest_scale * largest_scale : splat(kInfinity);
  }

  CF_INLINE static void factor_block(Block& block, const Matrix (&panel)[4], Matrix a, int k, Lanes shift) {
    const auto each_cell = [](auto body) CF_LAMBDA {
      CF_UNROLL
      for (int cell = 0; cell < 16; ++cell)
        if (cell % 4 <= cell / 4) body(cell / 4, cell % 4);
    };
    each_cell([&](int t, int s) CF_LAMBDA { block[t][s] = splat(a[k + s][k + t]); });
    for (int m = 0; m < k; ++m)
      each_cell([&](int t, int s) CF_LAMBDA { block[t][s] -= load(panel[t][m]) * load(panel[s][m]); });
    each_cell([&](int t, int s) CF_LAMBDA {
      Lanes rest = block[t][s];
      // A shift below the matrix's rounding would not keep the pivot positive.
      if (s == t) rest += larger(shift, splat(OuterTile::kRounding * a[k + t][k + t]));
      CF_UNROLL
      for (int m = 0; m < s; ++m) rest -= block[t][m] * block[s][m];
      store(panel[t][k + s], block[t][s] = s == t ? inverse_root(rest) : rest * block[s][s]);
    });
  }

  CF_INLINE void substitute_back(int group) const {
    const Matrix x = solution(group);
    for (int k = size - 4; k >= 0; k -= 4) {
      Lanes z[4];
      CF_UNROLL
      for (int t = 0; t < 4; ++t) z[t] = load(x[k + t]);
      for (int i = size - 1; i >= k + 4; --i) {
        CF_UNROLL
        for (int t = 0; t < 4; ++t) z[t] -= load(row(group, i)[k + t]) * load(x[i]);
      }
      CF_UNROLL
      for (int t = 3; t >= 0; --t) {
        const Matrix own = row(group, k + t);
        store(x[k + t], z[t] *= load(own[k + t]));
        CF_UNROLL
        for (int s = 0; s < t; ++s) z[s] -= load(own[k + s]) * z[t];
      }
    }
  }
};

}  // namespace cfrec::CFREC_LEVEL
