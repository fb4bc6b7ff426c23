// Sums over many rows or columns, in the shapes that suit a warp. cpu/tiles.h documents the names.
#pragma once

#include "cuda/lanes.h"

namespace cfrec::CFREC_LEVEL {

struct OuterTile {
  static constexpr int kHigh = 16, kWide = 16;
  static constexpr float kRounding = 1.2e-6f;  // the split product has up to three times float32's error

  template <class Left, class Right>
  CF_INLINE static void add(float* out, int stride, int top, int first, int height, int width, int columns,
                            Left left, Right right) {
    if (has_tf32()) {
      add_on_tensor_cores(out, stride, top, first, height, width, columns, left, right);
    } else {
      add_plainly(out, stride, top, first, height, width, columns, left, right);
    }
  }

 private:
  // A lane owns two rows of the tile and four of its columns.
  template <class Left, class Right>
  CF_INLINE static void add_plainly(float* out, int stride, int top, int first, int height, int width,
                                    int columns, Left left, Right right) {
    const auto read = [](const float* at) { return quad(at); };
    top += own_lane() / 4, first += own_lane() % 4;
    float total[2][4] = {};
    CF_NO_UNROLL
    for (int start = 0; start < columns; start += 32) {
      float part[2][4] = {};  // short sums round less
      CF_NO_UNROLL
      for (int r = start; r < start + 32; r += 4) {
        const Quad a[2] = {left(read, min(top, height - 1), r), left(read, min(top + 8, height - 1), r)};
        CF_UNROLL
        for (int t = 0; t < 4; ++t) {
          const Quad b = right(read, min(first + 4 * t, width - 1), r);
          CF_UNROLL
          for (int n = 0; n < 8; ++n) part[n / 4][t] += a[n / 4][n % 4] * b[n % 4];
        }
      }
      CF_UNROLL
      for (int n = 0; n < 8; ++n) total[n / 4][n % 4] += part[n / 4][n % 4];
    }
    CF_UNROLL
    for (int n = 0; n < 8; ++n) {
      const int i = top + n / 4 * 8, j = first + n % 4 * 4;
      if (i < height && j < width) out[i * stride + j] += total[n / 4][n % 4];
    }
  }

  // The tensor cores keep 11 bits of a factor, so each is split in two, for nearly float32's precision.
  template <class Left, class Right>
  CF_INLINE static void add_on_tensor_cores(float* out, int stride, int top, int first, int height, int width,
                                            int columns, Left left, Right right) {
    const auto read = [](const float* at) { return quad(at); };
    // Four lanes share a row. Neighbouring fours take rows four apart, which lie in other banks.
    const int member = own_lane() % 4, row = own_lane() / 8 + (own_lane() & 4);
    const int upper = min(top + row, height - 1), lower = min(top + row + 8, height - 1);
    const int sides[2] = {min(first + row, width - 1), min(first + row + 8, width - 1)};
    float total[2][4] = {}, small[2][4] = {};
    CF_NO_UNROLL
    for (int start = 0; start < columns; start += 32) {
      // The tensor cores round towards zero, so they get only short sums.
      float large[2][4] = {};
      CF_UNROLL
      for (int half = 0; half < 32; half += 16) {
        const int r = start + half + 4 * member;
        const Quad a = left(read, upper, r), c = left(read, lower, r);
        const Quad b[2] = {right(read, sides[0], r), right(read, sides[1], r)};
        CF_UNROLL
        for (int k = 0; k < 4; k += 2) {
          const Split x[4] = {a[k], c[k], a[k + 1], c[k + 1]};
          CF_UNROLL
          for (int side = 0; side < 2; ++side) {
            const Split y[2] = {b[side][k], b[side][k + 1]};
            multiply<0, 0>(large[side], x, y), multiply<0, 1>(small[side], x, y),
                multiply<1, 0>(small[side], x, y);
          }
        }
      }
      CF_UNROLL
      for (int n = 0; n < 8; ++n) total[n / 4][n % 4] += large[n / 4][n % 4];
    }
    CF_UNROLL
    for (int n = 0; n < 8; ++n) {
      const int i = top + row + (n & 2) * 4, j = first + n / 4 * 8 + member + n % 2 * 4;
      if (i < height && j < width) out[i * stride + j] += total[n / 4][n % 4] + small[n / 4][n % 4];
    }
  }

  struct Split {
    uint32_t part[2];

    CF_INLINE Split(float x) {
      part[0] = (__float_as_uint(x) + 0x1000) & 0xffffe000;
      part[1] = __float_as_uint(x - __uint_as_float(part[0]));
    }
  };

  template <int kLeft, int kRight>
  CF_INLINE static void multiply(float (&sums)[4], const Split (&x)[4], const Split (&y)[2]) {
    multiply_fragments(sums, {x[0].part[kLeft], x[1].part[kLeft], x[2].part[kLeft], x[3].part[kLeft]},
                       {y[0].part[kRight], y[1].part[kRight]});
  }
};

// Four or eight lanes read a row, so that many rows are on their way at once.
struct RowAdder {
  using Sum = Quad;

  int lanes_per_row, rows_abreast, own_row, own_column;

  CF_INLINE explicit RowAdder(int width)
      : lanes_per_row(width > 16 ? 8 : 4),
        rows_abreast(width > 16 ? 4 : 8),
        own_row(own_lane() >> (width > 16 ? 3 : 2)),
        own_column(4 * (own_lane() & (lanes_per_row - 1))) {}

  CF_INLINE int columns() const { return 4 * lanes_per_row; }
  CF_INLINE Sum read(const float* row) const { return quad(row + own_column); }
  template <class Body>
  CF_INLINE void each_row(int begin, int end, Body body) const {
    CF_NO_UNROLL
    for (; begin < end; begin += 4 * rows_abreast) {
      CF_UNROLL
      for (int turn = 0; turn < 4; ++turn) {
        const int i = begin + turn * rows_abreast + own_row;
        body(min(i, end - 1), i < end ? 1.f : 0.f);
      }
    }
  }
  CF_INLINE void put_total(float* to, Sum sum) const {
    CF_NO_UNROLL
    for (int distance = lanes_per_row; distance < kLanes; distance *= 2) {
      CF_UNROLL
      for (int i = 0; i < 4; ++i) sum.at[i] += __shfl_xor_sync(kWholeWarp, sum[i], distance);
    }
    if (own_row == 0) *reinterpret_cast<float4*>(to + own_column) = {sum[0], sum[1], sum[2], sum[3]};
  }
};

}  // namespace cfrec::CFREC_LEVEL
