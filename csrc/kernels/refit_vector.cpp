#include "core/refit/solve.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

void posterior_vector(Arguments& args, const Runner& run);

CF_KERNEL(refit_vector) {
  args.pointer<float>("samples") ? posterior_vector(args, run) : run(RefitVector(args));
}

}  // namespace cfrec::CFREC_LEVEL
