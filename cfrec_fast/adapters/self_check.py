"""Wrapping checks itself: our scores must be the model's, and the model must know the data."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from cfrec_fast.errors import InputError
from cfrec_fast.models.base import Model

_SAMPLE = 20_000
_SCORED_PAIRS = 256
_TOLERANCE = 1e-4
# Below this many interactions, even the right data may not stand out from chance.
_LEAST_EVIDENCE = 300
_STANDARD_ERRORS = 3.0


def same_scores(
    model: Model, theirs: Callable[[np.ndarray, np.ndarray], np.ndarray], *, probabilities: bool = False
) -> None:
    """`theirs` gives the library's own score for each pair of a user's and an item's row.

    If those are the logits of its `probabilities`, only the probabilities are precise enough to compare.
    """
    data, random = model.data, np.random.default_rng(0)
    users, items = (random.integers(count, size=_SCORED_PAIRS) for count in (data.n_users, data.n_items))
    expected = np.asarray(theirs(users, items), np.float64)
    # In another order, which shows up a model whose scores depend on their batch.
    ours = model.predict(data.user_ids[users[::-1]], data.item_ids[items[::-1]])[::-1]
    if probabilities:
        ours, expected = expit(ours), expit(expected)
    error = np.abs(ours - expected).max()
    if not error <= _TOLERANCE * max(1.0, np.abs(expected).max()):
        raise InputError(
            f"The wrapped model's scores differ from the model's own by up to {error:.3g}, so its "
            "explanations would be wrong. A score must depend on its user and item alone, and a subclass "
            "must not change the scoring."
        )


def knows_the_data(model: Model, *, rated: bool = False, sides: tuple[str, ...] = ("item", "user")) -> None:
    """A model scores its training pairs better than the same pairs with strangers in one side's place.

    With `rated`, better means closer to the rating, and otherwise higher.
    """
    data, random = model.data, np.random.default_rng(0)
    usable = np.arange(len(data)) if rated else np.flatnonzero(data.values > 0)
    if len(usable) < _LEAST_EVIDENCE:
        return
    sample = random.choice(usable, min(_SAMPLE, len(usable)), replace=False)
    ids = {"user": data.user_ids, "item": data.item_ids}
    pairs = {"user": data.user_ids[data.users[sample]], "item": data.item_ids[data.items[sample]]}

    def merit(user: np.ndarray, item: np.ndarray) -> np.ndarray:
        scores = model.predict(user, item).astype(np.float64)
        return -np.abs(scores - data.values[sample]) if rated else scores

    own = merit(**pairs)
    for side in sides:
        strangers = random.choice(ids[side], len(sample))
        gain = own - merit(**{**pairs, side: strangers})
        # One popular ID moves all of its pairs together, so each ID counts as one piece of evidence.
        totals = np.bincount(np.unique(pairs[side], return_inverse=True)[1], gain - gain.mean())
        if not gain.sum() > _STANDARD_ERRORS * np.linalg.norm(totals):
            raise InputError(
                f"The model fits this data no better than it does with other {side}s. Give the data that it "
                "was trained on, with the same IDs in the same order, and a matrix as users by items. "
                "For a model that has hardly been trained, pass check_data=False."
            )
