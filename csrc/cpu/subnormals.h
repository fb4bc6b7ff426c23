#pragma once

#include "cpu/lanes.h"

namespace cfrec::CFREC_LEVEL {

// Weight decay drives whole tables towards zero, and arithmetic on subnormals is slow.
class FlushSubnormals {
#if defined(__x86_64__)
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  const unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace cfrec::CFREC_LEVEL
