"""The Cosine, TF-IDF and BM25 recommenders of the library implicit.

Their weighting goes into `similarity` alone. A score is the user's row, as it is, times that matrix.
"""

from typing import Any

import numpy as np
import scipy.sparse

from cfrec_fast.adapters import self_check
from cfrec_fast.adapters.implicit import as_interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models.history.item_item import ItemItem

_CHECKED_USERS = 32


def wrap_neighbours(model: Any, data: Any, *, check_data: bool = True) -> ItemItem:
    if model.similarity is None:
        raise InputError(f"This {type(model).__name__} has not been trained. Call its fit first.")
    data, similarity = as_interactions(data), model.similarity
    if (count := similarity.shape[0]) != data.n_items:
        raise InputError(
            f"The model has {count:,} items, but the data has {data.n_items:,}. "
            + ("The matrix is transposed: give" if count == data.n_users else "Give")
            + " the matrix that you pass to recommend, as users by items."
        )
    wrapped = ItemItem.from_weights(data, similarity)

    def theirs(user: int) -> tuple[np.ndarray, np.ndarray]:
        own = slice(*data.offsets[user : user + 2])
        arrays = data.values[own].astype(float), data.items[own], [0, own.stop - own.start]
        return model.recommend(
            user, scipy.sparse.csr_matrix(arrays, (1, count)), filter_already_liked_items=False
        )

    for user in np.random.default_rng(0).integers(data.n_users, size=_CHECKED_USERS).tolist():
        items, scores = theirs(user)
        ours = wrapped.predict(data.user_ids[user], data.item_ids[items])
        if not np.allclose(ours, scores, rtol=0, atol=1e-4 * np.abs(scores).max(initial=0)):
            raise InputError(
                "The wrapped model's scores differ from those of its recommend, so its explanations would be "
                "wrong. A subclass must not change the scoring."
            )
    if check_data:  # Each item is its own nearest neighbour, which would make any data look familiar.
        others = ItemItem.from_weights(data, similarity - scipy.sparse.diags(similarity.diagonal()))
        self_check.knows_the_data(others, sides=("item",), remedy="A matrix must be users by items.")
    return wrapped
