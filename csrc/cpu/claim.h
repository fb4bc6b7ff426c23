#pragma once

#include "cpu/lanes.h"

namespace cfrec::CFREC_LEVEL {

// Puts `key` into the slot if that holds −1, and tells whether the slot now holds `key`.
CF_INLINE bool claim(int32_t* slot, int32_t key) {
  *slot = *slot < 0 ? key : *slot;
  return *slot == key;
}

}  // namespace cfrec::CFREC_LEVEL
