#include "core/aftermath.h"
#include "core/ranks.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(top_items) { run(TopItems(args)); }
CF_KERNEL(ranks) { run(Ranks(args)); }
CF_KERNEL(review) { run(TopItems(args)), run(NamedScores(args)); }

}  // namespace cfrec::CFREC_LEVEL
