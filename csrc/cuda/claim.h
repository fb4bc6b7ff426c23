#pragma once

#include "cuda/lanes.h"

namespace cfrec::CFREC_LEVEL {

CF_INLINE bool claim(int32_t* slot, int32_t key) {
  const int32_t found = atomicCAS(slot, -1, key);
  return found < 0 || found == key;
}

}  // namespace cfrec::CFREC_LEVEL
