// CUDA's language and intrinsics for the host's compiler, in place of csrc/cuda/hardware.h.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "device.h"

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __forceinline__ inline
#define CF_APART inline __attribute__((noinline))

namespace cfrec::CFREC_LEVEL {

using stand_in::fault, stand_in::kFence, stand_in::meet, stand_in::Meeting, stand_in::Table;

constexpr char* fast_memory = stand_in::shared_memory;

inline bool __isShared(const void* at) {
  return uintptr_t(at) - uintptr_t(fast_memory) < sizeof stand_in::shared_memory;
}
inline size_t __cvta_generic_to_shared(const void* at) {
  if (!__isShared(at)) fault("an address was taken for one in shared memory");
  return static_cast<const char*>(at) - fast_memory;
}

struct __attribute__((may_alias)) float4 {
  float x, y, z, w;

  float4(float x, float y, float z, float w) : x(x), y(y), z(z), w(w) {}
  float4(const float4& from) : float4(from.x, from.y, from.z, from.w) { check(&from); }
  void operator=(const float4& from) { check(this), x = from.x, y = from.y, z = from.z, w = from.w; }

  static void check(const void* at) {
    if (uintptr_t(at) % 16) fault("misaligned address");
  }
};

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a < b ? b : a; }
inline float fmaxf(float a, float b) { return a < b || a != a ? b : a; }
inline float rsqrtf(float x) { return 1.f / sqrtf(x); }
inline float __expf(float x) { return expf(x); }
inline int __popc(uint32_t bits) { return __builtin_popcount(bits); }
inline int __ffs(uint32_t bits) { return __builtin_ffs(bits); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
template <class T>
T atomicAdd(T* to, std::type_identity_t<T> x) {
  return std::exchange(*to, *to + x);
}
inline uint32_t atomicOr(uint32_t* to, uint32_t bits) { return std::exchange(*to, *to | bits); }
inline int32_t atomicCAS(int32_t* to, int32_t old, int32_t x) {
  return std::exchange(*to, *to == old ? x : *to);
}

inline void __syncthreads() { meet(Meeting::kBarrier); }
inline void __syncwarp() { meet(Meeting::kWarpBarrier); }

template <class T>
const Table& show(Meeting meeting, uint32_t mask, T x) {
  if (mask != 0xffffffff) fault("a lane mask leaves out part of the warp");
  Table& table = stand_in::tables[stand_in::table_to_write];
  std::memcpy(table.words + threadIdx.x % 32, &x, sizeof x);
  meet(meeting);
  return table;
}
template <class T>
T __shfl_sync(uint32_t mask, T x, int lane) {
  std::memcpy(&x, show(Meeting::kShuffle, mask, x).words + (lane & 31), sizeof x);
  return x;
}
template <class T>
T __shfl_xor_sync(uint32_t mask, T x, int distance) {
  return __shfl_sync(mask, x, threadIdx.x ^ distance);
}
inline uint32_t __ballot_sync(uint32_t mask, bool vote) {
  const Table& table = show(Meeting::kBallot, mask, uint64_t(vote));
  uint32_t votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= table.words[lane] << lane;
  return votes;
}

inline bool has_tf32() { return stand_in::device.tf32; }

// PTX's mma.m16n8k8 on tf32: it ignores the last 13 bits of a factor, and rounds the sum towards zero.
inline void multiply_fragments(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  if (!has_tf32()) fault("this card has no TF32");
  const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  Table& table = stand_in::tables[stand_in::table_to_write];
  for (int i = 0; i < 4; ++i)
    table.left[group + i % 2 * 8][member + i / 2 * 4] = __uint_as_float(a[i] & ~0x1fff);
  for (int i = 0; i < 2; ++i) table.right[group][member + i * 4] = __uint_as_float(b[i] & ~0x1fff);
  meet(Meeting::kProduct);
  for (int i = 0; i < 4; ++i) {
    double total = sums[i];
    for (int k = 0; k < 8; ++k)
      total += table.left[group + i / 2 * 8][k] * table.right[2 * member + i % 2][k];
    sums[i] = std::bit_cast<double>(std::bit_cast<uint64_t>(total) >> 29 << 29);
  }
}

template <int kMostThreads, class Task, class Queue, class Launch>
const void* address_of(void (*function)(Task, Queue, Launch)) {
  static_assert(kMostThreads <= 1024 && sizeof(Task) + sizeof(Queue) + sizeof(Launch) <= 4096);
  static const stand_in::Kernel kernel{reinterpret_cast<void (*)()>(function),
                                       [](const stand_in::Kernel& self, void** given) {
                                         reinterpret_cast<void (*)(Task, Queue, Launch)>(self.function)(
                                             *static_cast<Task*>(given[0]), *static_cast<Queue*>(given[1]),
                                             *static_cast<Launch*>(given[2]));
                                       },
                                       kMostThreads};
  return &kernel;
}

inline void put_fence(char* array, size_t bytes) {
  if (threadIdx.x == 0 || stand_in::leads()) stand_in::put_fence(array, bytes);
}
inline void check_fences() {
  if (stand_in::leads()) stand_in::check_fences();
}

}  // namespace cfrec::CFREC_LEVEL
