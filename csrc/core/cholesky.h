// A + shift·I = UᵀU, four rows at a time, and the solves that U allows.
#pragma once

#include "core/dense.h"

namespace cfrec::CFREC_LEVEL {

// One 4 × 4 block of U's diagonal, small enough for every thread to hold.
struct alignas(16) DiagonalBlock {
  float u01, u02, u03, u12, u13, u23, scale[4];

  // x ← U⁻ᵀx
  template <class T>
  CF_INLINE void forward(T (&x)[4]) const {
    x[0] = scale[0] * x[0];
    x[1] = scale[1] * (x[1] - u01 * x[0]);
    x[2] = scale[2] * (x[2] - u02 * x[0] - u12 * x[1]);
    x[3] = scale[3] * (x[3] - u03 * x[0] - u13 * x[1] - u23 * x[2]);
  }
  // x ← U⁻¹x
  CF_INLINE void backward(float (&x)[4]) const {
    x[3] = x[3] * scale[3];
    x[2] = (x[2] - u23 * x[3]) * scale[2];
    x[1] = (x[1] - u13 * x[3] - u12 * x[2]) * scale[1];
    x[0] = (x[0] - u03 * x[3] - u02 * x[2] - u01 * x[1]) * scale[0];
  }
};

struct Cholesky {
  int size;
  Matrix u;  // above the diagonal; the rest is undefined
  DiagonalBlock* blocks;

  CF_ANYWHERE Cholesky(Scratch& scratch, int size)
      : size(size),
        u(scratch.matrix(size, size)),
        blocks(reinterpret_cast<DiagonalBlock*>(
            scratch.take(size / 4 * sizeof(DiagonalBlock) / sizeof(float)))) {}

  // Reads the upper triangle of `a`, which may be `u` itself. Returns the trace over the smallest pivot,
  // a rough condition number, which is not finite if the factorisation broke down.
  CF_INLINE float factor(Team team, Matrix a, float shift) const { return factor(*this, team, a, shift); }

  // out ← U⁻ᵀx, where A is the identity, and put(r, the squared lengths of the columns from r on).
  template <class Put>
  CF_INLINE void whiten(Team team, Matrix x, Matrix out, int columns, Put put) const {
    each_pack(team, columns, [&](int r, auto zero) CF_LAMBDA {
      const auto lengths = whiten(*this, x.from(0, r), out.from(0, r), zero);
      CF_UNROLL
      for (int i = 0; i < zero.kSize; ++i) put(r + i * kLanes, lengths.at[i]);
    });
  }

  // x ← U⁻ᵀx
  CF_INLINE void forward(Team team, float* x) const {
    for (int k = 0; k < size; k += 4) {
      float z[4] = {x[k], x[k + 1], x[k + 2], x[k + 3]};
      blocks[k / 4].forward(z);
      const int first = k / kLanes * kLanes;
      each_lanes(team, size - first, [&](int r) CF_LAMBDA {
        const Lanes old = load(x + first + r), place = positions(first + r - k);
        Lanes value = old;
        CF_UNROLL
        for (int t = 0; t < 4; ++t) value -= z[t] * load(u[k + t] + first + r);
        CF_UNROLL
        for (int t = 0; t < 4; ++t) value = place == float(t) ? splat(z[t]) : value;
        store(x + first + r, place < 0.f ? old : value);
      });
    }
  }

  // x ← U⁻¹x
  CF_INLINE void backward(Team team, float* x) const {
    for (int k = size - 4; k >= 0; k -= 4) {
      float z[4] = {x[k], x[k + 1], x[k + 2], x[k + 3]};
      blocks[k / 4].backward(z);
      each(team, k + 1, [&](int i) CF_LAMBDA {
        if (i < k) {
          const auto row = quad(u[i] + k);
          x[i] -= row[0] * z[0] + row[1] * z[1] + row[2] * z[2] + row[3] * z[3];
        } else {
          x[k] = z[0], x[k + 1] = z[1], x[k + 2] = z[2], x[k + 3] = z[3];
        }
      });
    }
  }

  // x ← A⁻¹x
  CF_INLINE void solve(Team team, float* x) const { solve(*this, team, x); }

  // out ← A⁻¹, through `spare` of the same size.
  CF_INLINE void invert(Team team, Matrix out, Matrix spare) const {
    each_lanes(team, size, [&](int r) CF_LAMBDA {
      for (int k = 0; k < size; ++k) store(spare[k] + r, positions(r) == float(k) ? splat(1.f) : Lanes{});
      whiten(*this, spare.from(0, r), spare.from(0, r), Single());
    });
    each_lanes(team, size, [&](int r) CF_LAMBDA {
      multiply(spare, nullptr, size, size, spare.from(0, r), out.from(0, r));
    });
  }

 private:
  CF_APART static float factor(Cholesky self, Team team, Matrix a, float shift) {
    return self.lies_fast() ? self.fast().factor_panels(team, a, shift) : self.factor_panels(team, a, shift);
  }

  CF_APART static void solve(Cholesky self, Team team, float* x) {
    if (self.lies_fast() && is_fast(x)) {
      self.fast().forward(team, as_fast(x)), self.fast().backward(team, as_fast(x));
    } else {
      self.forward(team, x), self.backward(team, x);
    }
  }

  template <class X>
  CF_APART static X whiten(Cholesky self, Matrix x, Matrix out, X length) {
    const Matrix u = self.u;
    each_tile<X>(self.size, [&](int k, auto tile) CF_LAMBDA {
      constexpr int kTile = decltype(tile)::value;
      X known[kTile] = {};
      accumulate(known, u[0] + k, u.stride, k, [&](int i) CF_LAMBDA { return X::read(out[i]); });
      CF_UNROLL
      for (int b = 0; b < kTile; b += 4) {
        X z[4];
        CF_UNROLL
        for (int t = 0; t < 4; ++t) z[t] = X::read(x[k + b + t]) - known[b + t];
        self.blocks[(k + b) / 4].forward(z);
        CF_UNROLL
        for (int t = 0; t < 4; ++t) {
          z[t].write(out[k + b + t]);
          length = length + z[t] * z[t];
          CF_UNROLL
          for (int later = b + 4; later < kTile; ++later) known[later].add(u[k + b + t][k + later], z[t]);
        }
      }
    });
    return length;
  }

  // A GPU spends half of these loops on addresses, unless it knows that they are in shared memory.
  CF_INLINE bool lies_fast() const { return is_fast(u.data) && is_fast(blocks); }
  CF_INLINE Cholesky fast() const {
    Cholesky same = *this;
    same.u.data = as_fast(u.data), same.blocks = as_fast(blocks);
    return same;
  }

  CF_INLINE float factor_panels(Team team, Matrix a, float shift) const {
    float trace = 0.f, largest_scale = 0.f, all_scales = 0.f;
    for (int k = 0; k < size; k += 4) {
      const float diagonal[4] = {a[k][k], a[k + 1][k + 1], a[k + 2][k + 2], a[k + 3][k + 3]};
      const int first = k / kLanes * kLanes;
      each_lanes(team, size - first, [&](int r) CF_LAMBDA {
        Lanes given[4];
        CF_UNROLL
        for (int t = 0; t < 4; ++t) given[t] = load(a[k + t] + first + r);
        Single known[4] = {};
        accumulate(known, u[0] + k, u.stride, k,
                   [&](int i) CF_LAMBDA { return Single::read(u[i] + first + r); });
        CF_UNROLL
        for (int t = 0; t < 4; ++t) store(u[k + t] + first + r, given[t] - known[t].at[0]);
      });
      float lift[4];
      CF_UNROLL
      for (int t = 0; t < 4; ++t) {
        trace += diagonal[t] + shift;
        // A shift below the matrix's rounding would not keep the pivot positive.
        lift[t] = most(shift, OuterTile::kRounding * diagonal[t]);
      }
      const DiagonalBlock block = factor_block(u.from(k, k), lift);
      each_lanes(team, size - first, [&](int r) CF_LAMBDA {
        Lanes x[4];
        CF_UNROLL
        for (int t = 0; t < 4; ++t) x[t] = load(u[k + t] + first + r);
        block.forward(x);
        CF_UNROLL
        for (int t = 0; t < 4; ++t) store(u[k + t] + first + r, x[t]);
      });
      if (team.thread() == 0) blocks[k / 4] = block;
      CF_UNROLL
      for (int t = 0; t < 4; ++t)
        largest_scale = most(largest_scale, block.scale[t]), all_scales += block.scale[t];
    }
    team.sync();
    return is_finite(all_scales) ? trace * largest_scale * largest_scale : kInfinity;
  }

  CF_INLINE static DiagonalBlock factor_block(Matrix a, const float (&lift)[4]) {
    DiagonalBlock b;
    b.scale[0] = inverse_root(a[0][0] + lift[0]);
    b.u01 = a[0][1] * b.scale[0], b.u02 = a[0][2] * b.scale[0], b.u03 = a[0][3] * b.scale[0];
    b.scale[1] = inverse_root(a[1][1] + lift[1] - b.u01 * b.u01);
    b.u12 = (a[1][2] - b.u01 * b.u02) * b.scale[1], b.u13 = (a[1][3] - b.u01 * b.u03) * b.scale[1];
    b.scale[2] = inverse_root(a[2][2] + lift[2] - b.u02 * b.u02 - b.u12 * b.u12);
    b.u23 = (a[2][3] - b.u02 * b.u03 - b.u12 * b.u13) * b.scale[2];
    b.scale[3] = inverse_root(a[3][3] + lift[3] - b.u03 * b.u03 - b.u13 * b.u13 - b.u23 * b.u23);
    return b;
  }
};

}  // namespace cfrec::CFREC_LEVEL
