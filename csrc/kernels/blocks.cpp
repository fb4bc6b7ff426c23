#include "core/blocks.h"
#include "core/full/setup.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(jacobians) { run(Jacobians(args)); }
CF_KERNEL(grams) { run(Grams(args)); }
CF_KERNEL(leverage) { run(Leverage(args)); }
CF_KERNEL(newton_step) { run(NewtonStep(args)); }
CF_KERNEL(activations) { run(Activations(args)); }
CF_KERNEL(block_inverses) { run(BlockInverses(args)); }

}  // namespace cfrec::CFREC_LEVEL
