"""How good a recommender is: on its training data, which is all the paper reports, and on held-out data."""

from typing import NamedTuple

import numpy as np

from cfrec_fast import limits
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import CPU, Model, trained
from cfrec_fast.models.rows import as_tensor


class Accuracy(NamedTuple):
    """The two errors are NaN for counts, which a model ranks and does not predict."""

    training_mse: float
    rmse: float
    ndcg: float
    recall: float


def accuracy(model: Model, test: Interactions, n: int = 10, *, relevant: float | None = None) -> Accuracy:
    """Errors, and the quality of the top `n` among all items that the user has not had in training.

    A held-out item is a hit if its value is at least `relevant`; by default, each one is. NDCG and recall
    are means over the users who have such an item.
    """
    data, test, n = trained(model).data, checks.interactions(test), limits.check("n", n)
    held = test.compact()
    users, items = data.user_rows(held.user_ids)[held.users], data.item_rows(held.item_ids)[held.items]
    pairs = users * data.n_items + items
    if leaked := int(np.isin(pairs, data.users.astype(np.int64) * data.n_items + data.items).sum()):
        raise InputError(
            f"The model was trained on {leaked:,} of these interactions. Fit it on the first part of "
            "random_split or temporal_split, and give the second here."
        )
    wanted = np.ones(len(held), bool) if relevant is None else held.values >= relevant
    if not wanted.any():
        raise InputError(f"No held-out value reaches relevant={relevant!r}.")
    everyone = model.users(CPU)

    def mse(owners: np.ndarray, rows: np.ndarray, values: np.ndarray) -> float:
        if data.kind != "ratings":
            return np.nan
        scores = everyone.pair_scores(as_tensor(owners, CPU).long(), as_tensor(rows, CPU)).numpy()
        return float(np.square(scores - values, dtype=np.float64).mean())

    asked, counts = np.unique(users[wanted], return_counts=True)
    top = everyone[as_tensor(asked, CPU)].top(n)[0].numpy()
    hits = np.isin(asked[:, None] * data.n_items + top, pairs[wanted]) & (top >= 0)
    discounts = 1 / np.log2(np.arange(n) + 2)
    return Accuracy(
        mse(data.users, data.items, data.values),
        mse(users, items, held.values) ** 0.5,
        float((hits @ discounts / discounts.cumsum()[np.minimum(counts, n) - 1]).mean()),
        float((hits.sum(1) / counts).mean()),
    )
