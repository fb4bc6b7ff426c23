#include "core/influence.h"
#include "core/item_term.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(influence) { run(Influence(args)); }
CF_KERNEL(item_term) { run(ItemTerm(args)); }

}  // namespace cfrec::CFREC_LEVEL
