// On CUDA a team is a block, and each of its warps is a group of lanes.
#pragma once

#include "cuda/lanes.h"
#include "cuda/tiles.h"

namespace cfrec::CFREC_LEVEL {

struct Team {
  static constexpr bool kSerial = false;
  static constexpr int kMostGroups = 32;
  static constexpr int kScanUsers = 16;

  bool alone = false;

  CF_INLINE int groups() const { return threads() / kLanes; }
  CF_INLINE int group() const { return thread() / kLanes; }
  CF_INLINE int threads() const { return alone ? kLanes : blockDim.x; }
  CF_INLINE int thread() const { return alone ? own_lane() : threadIdx.x; }
  CF_INLINE void sync() const { alone ? __syncwarp() : __syncthreads(); }
  CF_INLINE Team own_group() const { return {true}; }
  CF_INLINE float* exchange() const {
    __shared__ float shared[2 * kMostGroups];
    return shared;
  }
  CF_INLINE void set_bits(uint32_t* word, uint32_t bits) const { atomicOr(word, bits); }
};

}  // namespace cfrec::CFREC_LEVEL
