#include "core/own_sum.h"
#include "core/propagation.h"
#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(propagate_change) { run(Propagation(args)); }
CF_KERNEL(own_sum) { run(OwnSum(args)); }

}  // namespace cfrec::CFREC_LEVEL
