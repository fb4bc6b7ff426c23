"""How readily the items' GMF factors turn after a user who moves; see csrc/core/refit/descent.h."""

from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.base import Weights
from cfrec_fast.models.rows import Rows


def item_feedback(weights: Weights, rows: Rows, penalty: float) -> Tensor | None:
    """The mean of the diagonal of each item's inverse block, as if its users were typical ones."""
    factors = weights["user_gmf"].double()
    if factors.shape[1] == 0 or penalty == 0:
        return None
    gain = weights["out.weight"][0, -factors.shape[1] :].double().square()
    typical = gain * (rows.by_user.spans.length[:, None] * factors.square()).sum(0) / len(rows.by_user.others)
    counts = rows.by_user.others.bincount(minlength=rows.shape[1])
    return (tuning.NCF_FEEDBACK * (gain / (counts[:, None] * typical + penalty)).mean(1)).float()
