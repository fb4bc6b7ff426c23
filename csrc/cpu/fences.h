// All scratch arrays lie in one allocation, so AddressSanitizer sees an overrun only with a fence behind
// each.
#pragma once

#include <cstddef>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace cfrec::CFREC_LEVEL {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kFence = 256;
inline void put_fence(char* array, size_t bytes) {
  ASAN_UNPOISON_MEMORY_REGION(array, bytes);
  ASAN_POISON_MEMORY_REGION(array + bytes, kFence);
}
#else
constexpr size_t kFence = 0;
inline void put_fence(char*, size_t) {}
#endif
inline void check_fences() {}

}  // namespace cfrec::CFREC_LEVEL
