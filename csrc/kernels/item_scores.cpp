#include "core/additive/look.h"
#include "core/additive/sums.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(item_gram) { run(ItemGram(args)); }
CF_KERNEL(item_sums) { run(ItemSums(args)); }
CF_KERNEL(item_look) { run(ItemLook(args)); }
CF_KERNEL(item_influence) { run(ItemInfluence(args)); }

}  // namespace cfrec::CFREC_LEVEL
