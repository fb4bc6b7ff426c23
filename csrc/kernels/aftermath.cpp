#include "core/aftermath.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(aftermath) { run(Aftermath(args)); }

}  // namespace cfrec::CFREC_LEVEL
