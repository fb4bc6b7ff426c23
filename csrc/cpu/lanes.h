// Lanes on the CPU: one SIMD register, as wide as the level that this file is compiled for.
// cuda/lanes.h offers the same names for a warp.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define CF_INLINE inline __attribute__((always_inline))
#define CF_FUNCTION inline
// Compiled once, not at each call. It takes copies, since a GPU would move a referenced struct to the stack.
#define CF_APART inline __attribute__((noinline))
#define CF_ANYWHERE inline
#define CF_LAMBDA __attribute__((always_inline))
#define CF_UNROLL _Pragma("GCC unroll 16")
#define CF_NO_UNROLL _Pragma("GCC unroll 1")
#define CF_OVERLAP_LOADS(rounds)  // a CPU does so by itself
#define CF_TEAM_LOOP
#define CF_UNROLL_4 _Pragma("GCC unroll 4")
#define CF_UNROLL_16 _Pragma("GCC unroll 16")

namespace cfrec::CFREC_LEVEL {

// kAccumulators: how many Lanes a loop can keep in registers. kPack: see core/pack.h.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kAccumulators = 24, kPack = 2;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kAccumulators = 12, kPack = 1;
#else
constexpr int kLanes = 4, kAccumulators = 12, kPack = 1;
#endif

using Lanes = float __attribute__((vector_size(4 * kLanes)));
using Mask = int32_t __attribute__((vector_size(4 * kLanes)));

// Clang ignores a lowered alignment in `using`, though not in `typedef`.
CF_INLINE Lanes load(const float* from) {
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
  return *reinterpret_cast<const Unaligned*>(from);
}
CF_INLINE void store(float* to, Lanes x) {
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = x;
}
CF_INLINE Lanes load_flags(const uint8_t* from) {
  Mask flags{};
  for (int lane = 0; lane < kLanes; ++lane) flags[lane] = from[lane];
  return __builtin_convertvector(flags, Lanes);
}
CF_INLINE Lanes splat(float x) { return x - Lanes{}; }

template <class Value>
CF_INLINE Lanes per_lane(Value value) {
  Lanes x{};
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = value(lane);
  return x;
}
CF_INLINE float lane_value(Lanes x, int lane) { return x[lane]; }
CF_INLINE void sync_lanes() {}
CF_INLINE void prefetch(const void* at) { __builtin_prefetch(at); }
// A store of one number that all lanes agree on.
template <class T>
CF_INLINE void put_once(T* to, T x) {
  *to = x;
}

// Whether an array lies in a team's fast memory, and its address in a form that tells the compiler so.
CF_INLINE bool is_fast(const void*) { return false; }
template <class T>
CF_INLINE T* as_fast(T* at) {
  return at;
}

// Four neighbouring numbers, each to be multiplied with all lanes. Aligned to 16 bytes.
CF_INLINE const float* quad(const float* from) { return from; }

#if defined(__AVX512F__)
CF_INLINE Lanes larger(Lanes a, Lanes b) { return _mm512_maskz_max_ps(0xffff, a, b); }
CF_INLINE Lanes smaller(Lanes a, Lanes b) { return _mm512_maskz_min_ps(0xffff, a, b); }
CF_INLINE Lanes rough_inverse_root(Lanes x) { return _mm512_maskz_rsqrt14_ps(0xffff, x); }
CF_INLINE Lanes inverse_root(Lanes x) {
  const Lanes rough = rough_inverse_root(x);
  return rough * (1.5f - 0.5f * x * rough * rough);
}
CF_INLINE Lanes root(Lanes x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
CF_INLINE uint32_t lanes_above(Lanes a, Lanes b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
#else
#if defined(__AVX2__)
CF_INLINE Lanes larger(Lanes a, Lanes b) { return _mm256_max_ps(a, b); }
CF_INLINE Lanes smaller(Lanes a, Lanes b) { return _mm256_min_ps(a, b); }
CF_INLINE Lanes root(Lanes x) { return _mm256_sqrt_ps(x); }
CF_INLINE Lanes rough_inverse_root(Lanes x) { return _mm256_rsqrt_ps(x); }  // good to 11 bits
CF_INLINE uint32_t lanes_above(Lanes a, Lanes b) { return _mm256_movemask_ps(Lanes(a > b)); }
#else
CF_INLINE Lanes larger(Lanes a, Lanes b) { return a > b ? a : b; }
CF_INLINE Lanes smaller(Lanes a, Lanes b) { return a < b ? a : b; }
CF_INLINE Lanes root(Lanes x) {
  return per_lane([&](int lane) { return __builtin_sqrtf(x[lane]); });
}
CF_INLINE Lanes rough_inverse_root(Lanes x) { return 1.f / root(x); }
CF_INLINE uint32_t lanes_above(Lanes a, Lanes b) {
  const Mask bits = (a > b) & Mask{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}
#endif
CF_INLINE Lanes inverse_root(Lanes x) { return 1.f / root(x); }
#endif

CF_INLINE Lanes positive_part(Lanes x) { return larger(x, Lanes{}); }
CF_INLINE float inverse_root(float x) { return 1.f / __builtin_sqrtf(x); }
CF_INLINE int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
CF_INLINE int lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }

// exp(x) for x ≤ 0, as 2ⁿ times a Taylor series of the remainder.
CF_INLINE Lanes decay(Lanes x) {
  x = larger(x, splat(-80.f));
  const Mask n = __builtin_convertvector(x * 1.44269504f - 0.5f, Mask);
  const Lanes rest = x - __builtin_convertvector(n, Lanes) * 0.69314718f;
  Lanes series = splat(1.f);
  CF_UNROLL
  for (int term = 6; term > 0; --term) series = 1.f + series * rest * (1.f / term);
  return series * Lanes((n + 127) << 23);
}

// The numbers of a followed by b, in the order that place(lane) gives.
template <class Place, int... kLane>
CF_INLINE Lanes shuffled(Lanes a, Lanes b, Place, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Place()(kLane)...);
#else
  return __builtin_shuffle(a, b, Mask{Place()(kLane)...});
#endif
}
template <class Place>
CF_INLINE Lanes shuffled(Lanes a, Lanes b, Place place) {
  return shuffled(a, b, place, std::make_integer_sequence<int, kLanes>());
}
CF_INLINE Lanes evens(Lanes a, Lanes b) {
  return shuffled(a, b, [](int lane) { return 2 * lane; });
}
CF_INLINE Lanes odds(Lanes a, Lanes b) {
  return shuffled(a, b, [](int lane) { return 2 * lane + 1; });
}

// Sums and transposes are rounds of this, as kSpan halves from kLanes to 2. Two rounds take every other
// number within each four, and the rest every other four, since those shuffles are the quickest.
template <int kSpan, int kFirst>
CF_INLINE Lanes alternate(Lanes a, Lanes b) {
  return shuffled(a, b, [](int lane) {
    const int four = lane / 4, within = lane % 4;
    return 4 * kSpan > kLanes ? within / 2 * kLanes + 4 * four + within % 2 * 2 + kFirst
                              : 4 * (2 * four + kFirst) + within;
  });
}

// load(from − 1), without waiting for recent stores of whole lanes at `from` and before it.
CF_INLINE Lanes load_one_back(const float* from) {
  return shuffled(load(from - kLanes), load(from), [](int lane) { return kLanes - 1 + lane; });
}

template <int kCount, int kSpan = kLanes>
CF_INLINE void add_neighbours(Lanes* x) {
  if constexpr (kSpan > 1) {
    constexpr int kHalf = (kCount + 1) / 2;
    CF_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      const Lanes a = x[2 * i], b = x[kCount > 1 ? 2 * i + 1 : 0];
      x[i] = alternate<kSpan, 0>(a, b) + alternate<kSpan, 1>(a, b);
    }
    add_neighbours<kHalf, kSpan / 2>(x);
  }
}

// Calls put(i, sum of the lanes of x[i]) once for each i, and spoils x. kCount is a power of two.
template <int kCount, class Put>
CF_INLINE void lane_sums(Lanes (&x)[kCount], Put put) {
  add_neighbours<kCount>(x);
  CF_UNROLL
  for (int i = 0; i < kCount; ++i) put(i, x[i / kLanes][i % kLanes]);
}
CF_INLINE float lane_sum(Lanes x) {
  add_neighbours<1>(&x);
  return x[0];
}
template <int kSpan = kLanes>
CF_INLINE float lane_max(Lanes x) {
  if constexpr (kSpan > 1)
    return lane_max<kSpan / 2>(larger(alternate<kSpan, 0>(x, x), alternate<kSpan, 1>(x, x)));
  return x[0];
}

template <int kSpan = kLanes>
CF_INLINE void transpose(Lanes (&x)[kLanes]) {
  if constexpr (kSpan > 1) {
    Lanes y[kLanes];
    CF_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      y[i] = alternate<kSpan, 0>(x[2 * i], x[2 * i + 1]);
      y[i + kLanes / 2] = alternate<kSpan, 1>(x[2 * i], x[2 * i + 1]);
    }
    CF_UNROLL
    for (int i = 0; i < kLanes; ++i) x[i] = y[i];
    transpose<kSpan / 2>(x);
  }
}

// Turns one table row per lane into one Lanes per column, and calls put(k, column k) for k < width.
// piece(read, lane, k) computes a stretch of the lane's row from k on, out of read(address) values.
// The width is a multiple of four.
template <class Piece, class Put>
CF_INLINE void read_columns(int width, Piece piece, Put put) {
  int k = 0;
  for (; k + kLanes <= width; k += kLanes) {
    Lanes x[kLanes];
    CF_UNROLL
    for (int lane = 0; lane < kLanes; ++lane)
      x[lane] = piece([](const float* at) CF_LAMBDA { return load(at); }, lane, k);
    transpose(x);
    CF_UNROLL
    for (int i = 0; i < kLanes; ++i) put(k + i, x[i]);
  }
  for (; k < width; k += 4) {
    typedef float Four __attribute__((vector_size(16), aligned(4)));
    Lanes x[4];
    CF_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto four =
          piece([](const float* at) CF_LAMBDA { return *reinterpret_cast<const Four*>(at); }, lane, k);
      std::memcpy(reinterpret_cast<float*>(x) + 4 * lane, &four, 16);
    }
    const Lanes a = evens(x[0], x[1]), b = evens(x[2], x[3]), c = odds(x[0], x[1]), d = odds(x[2], x[3]);
    put(k, evens(a, b)), put(k + 1, evens(c, d)), put(k + 2, odds(a, b)), put(k + 3, odds(c, d));
  }
}

// The sum of each lane's row, given as for read_columns.
template <class Piece>
CF_INLINE Lanes sum_rows(int width, Piece piece) {
  const int whole = width / kLanes * kLanes;
  Lanes x[kLanes] = {};
  for (int k = 0; k < whole; k += kLanes) {
    CF_UNROLL
    for (int lane = 0; lane < kLanes; ++lane)
      x[lane] += piece([](const float* at) CF_LAMBDA { return load(at); }, lane, k);
  }
  add_neighbours<kLanes>(x);
  read_columns(
      width % kLanes, [&](auto read, int lane, int k) CF_LAMBDA { return piece(read, lane, whole + k); },
      [&](int, Lanes column) CF_LAMBDA { x[0] += column; });
  return x[0];
}

// The reverse of read_columns: writes column(k) for k < width into consecutive table rows, one per lane.
template <class Column>
CF_INLINE void write_columns(int width, float* rows, int stride, Column column) {
  int k = 0;
  for (; k + kLanes <= width; k += kLanes) {
    Lanes x[kLanes];
    CF_UNROLL
    for (int i = 0; i < kLanes; ++i) x[i] = column(k + i);
    transpose(x);
    CF_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) store(rows + lane * stride + k, x[lane]);
  }
  for (; k < width; ++k) {
    const Lanes x = column(k);
    for (int lane = 0; lane < kLanes; ++lane) rows[lane * stride + k] = x[lane];
  }
}

}  // namespace cfrec::CFREC_LEVEL
