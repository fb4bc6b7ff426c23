"""Every tuned constant, with how it was chosen. Sizes of batches and of caches stand beside their code."""

from cfrec_fast.tuning.explaining import *  # noqa: F403
from cfrec_fast.tuning.training import *  # noqa: F403
from cfrec_fast.tuning.wrapping import *  # noqa: F403
