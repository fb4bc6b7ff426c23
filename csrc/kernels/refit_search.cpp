#include "core/refit/search.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

void posterior_search(Arguments& args, const Runner& run);

CF_KERNEL(refit_search) {
  if (args.pointer<float>("samples")) return posterior_search(args, run);
  Problem(args).is_quadratic() ? run(RefitSearch<Estimate<true>>(args))
                               : run(RefitSearch<Estimate<false>>(args));
}

}  // namespace cfrec::CFREC_LEVEL
