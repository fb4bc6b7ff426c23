#include "core/refit/posterior.h"
#include "core/refit/search.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

void posterior_vector(Arguments& args, const Runner& run) { run(PosteriorVector(args)); }
void posterior_search(Arguments& args, const Runner& run) { run(RefitSearch<PosteriorEstimate>(args)); }

}  // namespace cfrec::CFREC_LEVEL
