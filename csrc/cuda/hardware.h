// All that only nvcc can compile. tests/stand_in has a file of the same name.
#pragma once

#include <cstddef>
#include <cstdint>

#define CF_APART inline __device__ __noinline__

namespace cfrec::CFREC_LEVEL {

extern __shared__ __align__(128) char fast_memory[];

__device__ constexpr bool has_tf32() {
#if __CUDA_ARCH__ >= 800
  return true;
#else
  return false;
#endif
}

// sums += a·b, for 16 × 8 and 8 × 8 matrices spread over the warp. Volatile, or the compiler could move it to
// where only some lanes arrive.
__device__ __forceinline__ void multiply_fragments(float (&sums)[4], const uint32_t (&a)[4],
                                                   const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

// What the runtime knows a kernel by.
template <int kMostThreads, class... Parameters>
const void* address_of(void (*kernel)(Parameters...)) {
  return reinterpret_cast<const void*>(kernel);
}

// Guards behind the scratch arrays, which only the stand-in has.
constexpr size_t kFence = 0;
__host__ __device__ inline void put_fence(char*, size_t) {}
__device__ inline void check_fences() {}

}  // namespace cfrec::CFREC_LEVEL
