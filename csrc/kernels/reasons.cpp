#include "core/additive/reasons.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(strongest) { run(Strongest(args)); }
CF_KERNEL(refit_reasons) { run(RefitReasons(args)); }
CF_KERNEL(item_reasons) { run(ItemReasons(args)); }

}  // namespace cfrec::CFREC_LEVEL
