// Matrix products. Every inner dimension here is a multiple of four; cfrec_fast/ops pads with zeros.
#pragma once

#include <type_traits>

#include "core/pack.h"
#include "core/task.h"

namespace cfrec::CFREC_LEVEL {

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Covers `count` outputs with the largest tiles that fit the registers: body(first, tile size).
template <class X, class Body>
CF_INLINE void each_tile(int count, Body body) {
  int first = 0;
  if constexpr (16 * X::kSize <= kAccumulators) {
    for (; first + 16 <= count; first += 16) body(first, Constant<16>());
  }
  for (; first + 8 <= count; first += 8) body(first, Constant<8>());
  if (first < count) body(first, Constant<4>());
}

// body(r, Pack) covers `count` columns. A CPU takes several groups of lanes at a time, which share each
// weight that is loaded. On a GPU they go to different warps.
template <class Body>
CF_INLINE void each_pack(Team team, int count, Body body) {
  constexpr int kWide = Team::kSerial ? kPack : 1;
  int done = 0;
  if constexpr (kWide > 1) {
    for (; done + (kWide - 1) * kLanes < count; done += kWide * kLanes) body(done, Pack<kWide>());
  }
  each_lanes(team, count - done, [&](int r) CF_LAMBDA { body(done + r, Single()); });
}

// sums[t] += Σₖ weights[k][t] · input(k)
template <class X, int kTile, class Input>
CF_INLINE void accumulate(X (&sums)[kTile], const float* weights, int stride, int count, Input input) {
  const auto step = [&](int k) CF_LAMBDA {
    const X x = input(k);
    CF_UNROLL
    for (int t = 0; t < kTile; t += 4) {
      const auto w = quad(weights + t);
      CF_UNROLL
      for (int i = 0; i < 4; ++i) sums[t + i].add(w[i], x);
    }
    weights += stride;
  };
  constexpr bool kUnrolled =
      2 * kTile * X::kSize <= kAccumulators || kAccumulators > 16;  // or sums would spill
  int k = 0;
  CF_OVERLAP_LOADS(kTile * X::kSize > 4 ? 1 : 2)
  for (; kUnrolled && k + 4 <= count; k += 4) step(k), step(k + 1), step(k + 2), step(k + 3);
  CF_NO_UNROLL
  for (; k < count; ++k) step(k);
}

// put(m, bias[m] + Σₖ weights[k][m] · input(k)) for m < outputs. `bias` may be null.
template <class X, class Input, class Put>
CF_INLINE void product(const float* weights, int stride, const float* bias, int inputs, int outputs,
                       Input input, Put put) {
  each_tile<X>(outputs, [&](int first, auto tile) CF_LAMBDA {
    constexpr int kTile = decltype(tile)::value;
    X sums[kTile];
    CF_UNROLL
    for (int t = 0; t < kTile; ++t) sums[t] = X::all(bias ? bias[first + t] : 0.f);
    accumulate(sums, weights + first, stride, inputs, input);
    CF_UNROLL
    for (int t = 0; t < kTile; ++t) put(first + t, sums[t]);
  });
}

// `product` between two matrices' rows, for one group's lanes.
CF_APART void multiply(Matrix weights, const float* bias, int inputs, int outputs, Matrix in, Matrix out) {
  product<Single>(
      weights.data, weights.stride, bias, inputs, outputs,
      [&](int k) CF_LAMBDA { return Single::read(in[k]); },
      [&](int m, Single x) CF_LAMBDA { x.write(out[m]); });
}

// Σₖ vector[k] · input(k)
template <class X, class Input>
CF_INLINE X combine(const float* vector, int count, Input input) {
  X sums[4] = {};
  CF_OVERLAP_LOADS(4 / X::kSize)
  for (int k = 0; k < count; k += 4) {
    const auto w = quad(vector + k);
    CF_UNROLL
    for (int i = 0; i < 4; ++i) sums[i].add(w[i], input(k + i));
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
// Σₖ vector[k] · matrix[k][r...]
CF_INLINE Lanes combine(const float* vector, int count, Matrix matrix, int r) {
  return combine<Single>(vector, count, [&](int k) CF_LAMBDA { return Single::read(matrix[k] + r); }).at[0];
}

// put(k, Σᵣ term(k, r)) for k < count, over whole lanes of columns.
template <class Term, class Put>
CF_INLINE void row_sums(Team team, int count, int columns, Term term, Put put) {
  const auto tile = [&](int first, auto size) CF_LAMBDA {
    Lanes sums[decltype(size)::value] = {};
    for (int r = 0; r < columns; r += kLanes) {
      CF_UNROLL
      for (int t = 0; t < decltype(size)::value; ++t) sums[t] += term(first + t, r);
    }
    lane_sums(sums, [&](int t, float total) CF_LAMBDA { put(first + t, total); });
  };
  each_group(team, (count + 7) / 8, [&](int i) CF_LAMBDA {
    if (8 * i + 8 <= count) {
      tile(8 * i, Constant<8>());
    } else {
      tile(8 * i, Constant<4>());
    }
  });
}

// out[k] ← Σᵣ x[k][r] · weight[r], or with `add`, out[k] += that.
CF_APART void weigh_rows(Team team, Matrix x, int count, int columns, const float* weight, float* out,
                         bool add = false) {
  row_sums(
      team, count, columns, [&](int k, int r) CF_LAMBDA { return load(x[k] + r) * load(weight + r); },
      [&](int k, float total) CF_LAMBDA { out[k] = add ? out[k] + total : total; });
}

enum class Part { kWhole, kUpper };

// out[i][j] += Σᵣ left(read, i, r) · right(read, j, r), over whole lanes of columns; see OuterTile.
template <class Left, class Right>
CF_INLINE void add_outer(Team team, Matrix out, int height, int width, Part part, int columns, Left left,
                         Right right) {
  team.sync();
  int turn = 0;
  for (int i = 0; i < height; i += OuterTile::kHigh) {
    for (int j = part == Part::kUpper ? i : 0; j < width; j += OuterTile::kWide) {
      if (turn == team.group())
        OuterTile::add(out.data, out.stride, i, j, height, width, columns, left, right);
      if (++turn == team.groups()) turn = 0;
    }
  }
  team.sync();
}

// A matrix as one side of add_outer.
CF_INLINE auto rows_of(Matrix x) {
  return [x](auto read, int i, int r) CF_LAMBDA { return read(x[i] + r); };
}

// The upper triangle of gram += X · diag(weight) · Xᵀ.
CF_APART void add_gram(Team team, Matrix gram, Matrix x, int size, const float* weight, int columns) {
  if constexpr (Team::kSerial) {
    // A CPU keeps a stretch of X in cache, and weighs each band of its rows once rather than for each tile.
    constexpr int kStretch = 256, kHigh = OuterTile::kHigh;
    alignas(64) float room[kHigh * kStretch];
    const Matrix band{room, kStretch};
    for (int first = 0, count; first < columns; first += count) {
      count = least(kStretch, columns - first);
      for (int top = 0; top < size; top += kHigh) {
        for (int r = 0; r < count; r += kLanes) {
          CF_UNROLL
          for (int i = 0; i < kHigh; ++i)
            store(band[i] + r, load(x[top + i] + first + r) * load(weight + first + r));
        }
        add_outer(team, gram.from(top, top), kHigh, size - top, Part::kWhole, count, rows_of(band),
                  rows_of(x.from(top, first)));
      }
    }
  } else {
    add_outer(
        team, gram, size, size, Part::kUpper, columns,
        [&](auto read, int i, int r) CF_LAMBDA { return read(x[i] + r) * read(weight + r); }, rows_of(x));
  }
}

}  // namespace cfrec::CFREC_LEVEL
