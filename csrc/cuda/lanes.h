// Lanes on CUDA: the threads of a warp, each holding one number. cpu/lanes.h documents the names.
#pragma once

#include <cmath>
#include <cstdint>

#include <hardware.h>  // by the include path, not the neighbour

#define CF_INLINE __device__ __forceinline__
#define CF_FUNCTION CF_INLINE  // a call would move the caller's arrays from registers to the stack
#define CF_ANYWHERE __host__ __device__ __forceinline__
#define CF_LAMBDA __attribute__((always_inline))
#define CF_UNROLL _Pragma("unroll")
#define CF_NO_UNROLL _Pragma("unroll 1")
#define CF_PRAGMA(text) _Pragma(#text)
#define CF_OVERLAP_LOADS(rounds) CF_PRAGMA(unroll(rounds))
#define CF_TEAM_LOOP _Pragma("unroll 1")  // unrolling would first divide by the team's size
#define CF_UNROLL_4 _Pragma("unroll 4")
#define CF_UNROLL_16 _Pragma("unroll 16")

namespace cfrec::CFREC_LEVEL {

constexpr int kLanes = 32, kAccumulators = 64, kPack = 4;
constexpr uint32_t kWholeWarp = 0xffffffff;

using Lanes = float;
using WideLanes = double;

CF_INLINE int own_lane() { return threadIdx.x % kLanes; }
CF_INLINE Lanes load(const float* from) { return from[own_lane()]; }
CF_INLINE void store(float* to, Lanes x) { to[own_lane()] = x; }
CF_INLINE Lanes load_one_back(const float* from) { return load(from - 1); }
CF_INLINE Lanes load_flags(const uint8_t* from) { return from[own_lane()]; }
CF_INLINE WideLanes load(const double* from) { return from[own_lane()]; }
CF_INLINE void store(double* to, WideLanes x) { to[own_lane()] = x; }
CF_INLINE Lanes splat(float x) { return x; }
CF_INLINE WideLanes widen(Lanes x) { return x; }
CF_INLINE Lanes narrow(WideLanes x) { return x; }

template <class Value>
CF_INLINE Lanes per_lane(Value value) {
  return value(own_lane());
}
CF_INLINE float lane_value(Lanes x, int lane) { return __shfl_sync(kWholeWarp, x, lane); }
CF_INLINE void sync_lanes() { __syncwarp(); }
CF_INLINE void prefetch(const void*) {}
template <class T>
CF_INLINE void put_once(T* to, T x) {
  if (own_lane() == 0) *to = x;
}

CF_INLINE bool is_fast(const void* at) { return __isShared(at); }
template <class T>
CF_INLINE T* as_fast(T* at) {
  return reinterpret_cast<T*>(fast_memory +
                              unsigned(__cvta_generic_to_shared(at) - __cvta_generic_to_shared(fast_memory)));
}

struct alignas(16) Quad {
  float at[4];
  CF_INLINE float operator[](int i) const { return at[i]; }
};
CF_INLINE Quad quad(const float* from) {
  const float4 x = *reinterpret_cast<const float4*>(from);
  return {x.x, x.y, x.z, x.w};
}
CF_INLINE Quad operator+(Quad a, Quad b) { return {a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]}; }
CF_INLINE Quad operator-(Quad a, Quad b) { return {a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]}; }
CF_INLINE Quad operator*(Quad a, Quad b) { return {a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]}; }
CF_INLINE Quad operator*(float a, Quad b) { return {a * b[0], a * b[1], a * b[2], a * b[3]}; }
CF_INLINE Quad positive_part(Quad x) {
  return {fmaxf(x[0], 0.f), fmaxf(x[1], 0.f), fmaxf(x[2], 0.f), fmaxf(x[3], 0.f)};
}

CF_INLINE Lanes positive_part(Lanes x) { return fmaxf(x, 0.f); }
CF_INLINE Lanes larger(Lanes a, Lanes b) { return fmaxf(a, b); }
CF_INLINE Lanes smaller(Lanes a, Lanes b) { return fminf(a, b); }
CF_INLINE Lanes root(Lanes x) { return sqrtf(x); }
CF_INLINE Lanes inverse_root(Lanes x) { return rsqrtf(x); }
CF_INLINE Lanes rough_inverse_root(Lanes x) { return rsqrtf(x); }
CF_INLINE Lanes decay(Lanes x) { return __expf(x); }
CF_INLINE uint32_t lanes_above(Lanes a, Lanes b) { return __ballot_sync(kWholeWarp, a > b); }
CF_INLINE int count_bits(uint32_t bits) { return __popc(bits); }
CF_INLINE int lowest_bit(uint32_t bits) { return __ffs(bits) - 1; }

template <class T>
CF_INLINE T lane_sum(T x) {
  CF_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) x += __shfl_xor_sync(kWholeWarp, x, distance);
  return x;
}
CF_INLINE float lane_max(Lanes x) {
  CF_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    x = fmaxf(x, __shfl_xor_sync(kWholeWarp, x, distance));
  return x;
}

// In each round a lane gives away half of its sums and takes over its partner's share of the rest.
template <int kCount, int kDistance = kLanes / 2>
CF_INLINE void share_sums(Lanes* x) {
  if constexpr (kDistance > 0) {
    if constexpr (kCount > 1) {
      const bool upper = own_lane() & kDistance;
      CF_UNROLL
      for (int i = 0; i < kCount / 2; ++i) {
        const float low = x[i], high = x[i + kCount / 2];
        x[i] = (upper ? high : low) + __shfl_xor_sync(kWholeWarp, upper ? low : high, kDistance);
      }
    } else {
      x[0] += __shfl_xor_sync(kWholeWarp, x[0], kDistance);
    }
    share_sums<(kCount + 1) / 2, kDistance / 2>(x);
  }
}
template <int kCount, class Put>
CF_INLINE void lane_sums(Lanes (&x)[kCount], Put put) {
  share_sums<kCount>(x);
  if (own_lane() % (kLanes / kCount) == 0) put(own_lane() / (kLanes / kCount), x[0]);
}

template <class Piece, class Put>
CF_INLINE void read_columns(int width, Piece piece, Put put) {
  const auto read = [&](int k) { return piece([](const float* at) { return quad(at); }, own_lane(), k); };
  const auto put_four = [&](int k, Quad x) {
    CF_UNROLL
    for (int i = 0; i < 4; ++i) put(k + i, x[i]);
  };
  int k = 0;
  for (; k + 16 <= width; k += 16) {  // four loads in flight, which the stores would otherwise order
    const Quad a = read(k), b = read(k + 4), c = read(k + 8), d = read(k + 12);
    put_four(k, a), put_four(k + 4, b), put_four(k + 8, c), put_four(k + 12, d);
  }
  for (; k < width; k += 4) put_four(k, read(k));
}

template <class Piece>
CF_INLINE Lanes sum_rows(int width, Piece piece) {
  Lanes total = 0.f;
  read_columns(width, piece, [&](int, Lanes column) { total += column; });
  return total;
}

template <class Column>
CF_INLINE void write_columns(int width, float* rows, int stride, Column column) {
  for (int k = 0; k < width; k += 4) {
    *reinterpret_cast<float4*>(rows + own_lane() * stride + k) = {column(k), column(k + 1), column(k + 2),
                                                                  column(k + 3)};
  }
}

}  // namespace cfrec::CFREC_LEVEL
