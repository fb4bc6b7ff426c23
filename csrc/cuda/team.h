// On CUDA a team is a block, and each of its warps is a group of lanes.
#pragma once

#include "cuda/lanes.h"

namespace cfrec::CFREC_LEVEL {

struct Team {
  static constexpr int kGroups = 4;
  static constexpr int kThreads = kGroups * kLanes;
  static constexpr int kScanUsers = 16;

  CF_INLINE int group() const { return threadIdx.x / kLanes; }
  CF_INLINE int thread() const { return threadIdx.x; }
  CF_INLINE void sync() const { __syncthreads(); }
  CF_INLINE float* exchange() const {
    __shared__ float shared[2 * kGroups];
    return shared;
  }
  CF_INLINE void set_bits(uint32_t* word, uint32_t bits) const { atomicOr(word, bits); }
};

}  // namespace cfrec::CFREC_LEVEL
