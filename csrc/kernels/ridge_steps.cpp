#include "core/training/ridge_steps.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(ridge_steps) { run(RidgeSteps(args)); }

}  // namespace cfrec::CFREC_LEVEL
