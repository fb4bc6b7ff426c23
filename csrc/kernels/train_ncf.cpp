#include "core/training/ncf.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(train_ncf) { train_ncf(args, run); }

}  // namespace cfrec::CFREC_LEVEL
