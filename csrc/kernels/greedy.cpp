#include "core/greedy.h"
#include "core/next_items.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(greedy_search) { run(GreedySearch(args)); }
CF_KERNEL(next_items) { run(NextItems(args)); }

}  // namespace cfrec::CFREC_LEVEL
