#include "core/gibbs/chain.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(gibbs_sweeps) { gibbs_sweeps(args, run); }

}  // namespace cfrec::CFREC_LEVEL
