#include "core/additive/search.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(item_search) { run(ItemSearch(args)); }

}  // namespace cfrec::CFREC_LEVEL
