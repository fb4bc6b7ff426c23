#include "core/sampled_rows.h"

#include "runner.h"

namespace cfrec::CFREC_LEVEL {

CF_KERNEL(sample_rows) { run(SampleRows(args)); }
CF_KERNEL(spread_leverage) { run(SpreadLeverage(args)); }

}  // namespace cfrec::CFREC_LEVEL
