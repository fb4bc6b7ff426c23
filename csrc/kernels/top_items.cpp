#include "core/catalogue.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(top_items) { run(TopItems(args)); }

}  // namespace cfrec::CFREC_LEVEL
