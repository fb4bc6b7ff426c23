// Sums over many rows or columns, in the shapes that suit a CPU. cuda/tiles.h offers the same names.
#pragma once

#include "cpu/lanes.h"

namespace cfrec::CFREC_LEVEL {

struct OuterTile {
  static constexpr int kHigh = 4, kWide = kAccumulators >= 16 ? 4 : 2;
  static constexpr float kRounding = 4e-7f;  // of a sum, relative to its size

  // out[i][j] += Σᵣ left(read, i, r) · right(read, j, r) for the tile whose corner is (top, first), as far as
  // it lies within height × width. Both functions compute their numbers out of read(address) values.
  template <class Left, class Right>
  CF_INLINE static void add(float* out, int stride, int top, int first, int, int, int columns, Left left,
                            Right right) {
    const auto read = [](const float* at) CF_LAMBDA { return load(at); };
    Lanes sums[kHigh * kWide] = {};
    for (int r = 0; r < columns; r += kLanes) {
      Lanes b[kWide];
      CF_UNROLL
      for (int t = 0; t < kWide; ++t) b[t] = right(read, first + t, r);
      CF_UNROLL
      for (int s = 0; s < kHigh; ++s) {
        const Lanes a = left(read, top + s, r);
        CF_UNROLL
        for (int t = 0; t < kWide; ++t) sums[s * kWide + t] += a * b[t];
      }
    }
    add_neighbours<kHigh * kWide>(sums);
    typedef float Row __attribute__((vector_size(4 * kWide)));
    out += int64_t(top) * stride + first;
    CF_UNROLL
    for (int s = 0; s < kHigh; ++s, out += stride) {
      Row row, added;
      std::memcpy(&row, out, sizeof row);
      std::memcpy(&added, reinterpret_cast<const float*>(sums) + s * kWide, sizeof added);
      row += added;
      std::memcpy(out, &row, sizeof row);
    }
  }
};

// One group adds up scattered table rows of a given width, columns() of their numbers in each pass.
struct RowAdder {
  using Sum = Lanes;

  CF_INLINE explicit RowAdder(int) {}
  CF_INLINE int columns() const { return kLanes; }
  CF_INLINE Sum read(const float* row) const { return load(row); }
  // body(i, weight) for begin ≤ i < end. A row may come again, then with weight 0.
  template <class Body>
  CF_INLINE void each_row(int begin, int end, Body body) const {
    for (int i = begin; i < end; ++i) body(i, 1.f);
  }
  CF_INLINE void put_total(float* to, Sum sum) const { store(to, sum); }
};

}  // namespace cfrec::CFREC_LEVEL
