#include "core/full/solve.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(full_product) { full_product(FullSystem(args), run); }
CF_KERNEL(full_solve) { full_solve(args, run); }

}  // namespace cfrec::CFREC_LEVEL
