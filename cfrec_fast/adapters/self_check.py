"""Wrapping checks itself: our scores must be the model's, and the model must know the data."""

from collections.abc import Callable

import numpy as np
import scipy  # loads its parts when they are used

from cfrec_fast import tuning
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import Model

_SAMPLE = 20_000
_SCORED_PAIRS = 256
_TOLERANCE = 1e-4

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Of each pair of a user's and an item's row."""


def same_scores(model: Model, theirs: Score, *, probabilities: bool = False) -> None:
    """If `theirs` are the logits of `probabilities`, only the latter are precise enough to compare."""
    data, random = model.data, np.random.default_rng(0)
    users, items = (random.integers(count, size=_SCORED_PAIRS) for count in (data.n_users, data.n_items))
    expected = np.asarray(theirs(users, items), np.float64)
    # In another order, which shows up a model whose scores depend on their batch.
    ours = model.predict(data.user_ids[users[::-1]], data.item_ids[items[::-1]])[::-1]
    if probabilities:
        ours, expected = scipy.special.expit(ours), scipy.special.expit(expected)
    error = np.abs(ours - expected).max()
    if not error <= _TOLERANCE * max(1.0, np.abs(expected).max()):
        raise InputError(
            f"The wrapped model's scores differ from the model's own by up to {error:.3g}, so its "
            "explanations would be wrong. A score must depend on its user and item alone, and a subclass "
            "must not change the scoring."
        )


def knows_the_data(
    model: Model, *, rated: bool = False, sides: tuple[str, ...] = ("item", "user"), remedy: str = ""
) -> None:
    """A model fits its training pairs better than the same pairs with strangers in one side's place.

    With `rated`, better means closer to the rating, and otherwise higher.
    """
    data = model.data
    ids = {"user": data.user_ids, "item": data.item_ids}
    advice = f"Give the data that it was trained on, with the same IDs in the same order. {remedy}".strip()

    def score(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return model.predict(data.user_ids[users], data.item_ids[items])

    if len(_usable(data, rated)) < tuning.LEAST_EVIDENCE:
        return
    for side in sides:
        if not lead_over_strangers(score, data, side, rated=rated):
            raise InputError(
                f"The model fits this data no better than it does with other {side}s. {advice} "
                "For a model that has hardly been trained, pass check_data=False."
            )
    for side in sides:
        if len(misfits := _misfits(score, data, side, rated)):
            named = ", ".join(map(repr, ids[side][misfits[:3]].tolist()))
            raise InputError(
                f"The model fits most {side}s closely, but some, such as {named}, no better than it does "
                f"with the rows of other {side}s. {advice} If the data is right, pass check_data=False."
            )


def _usable(data: Interactions, rated: bool) -> np.ndarray:
    return np.arange(len(data)) if rated else np.flatnonzero(data.values > 0)


def lead_over_strangers(score: Score, data: Interactions, side: str, *, rated: bool) -> float:
    """The share of pairs that fit better than with a stranger on this side, less the share that fit worse.

    It is 0 unless it stands out from chance.
    """
    usable, random = _usable(data, rated), np.random.default_rng(0)
    if len(usable) < tuning.LEAST_EVIDENCE:
        return 0.0
    sample = random.choice(usable, min(_SAMPLE, len(usable)), replace=False)
    pairs = {"user": data.offsets.searchsorted(sample, "right") - 1, "item": data.items[sample]}
    strangers = random.integers(data.n_users if side == "user" else data.n_items, size=len(sample))
    own, other = (score(*one.values()).astype(np.float64) for one in (pairs, pairs | {side: strangers}))
    gain = np.abs(other - data.values[sample]) - np.abs(own - data.values[sample]) if rated else own - other
    # One popular ID moves all of its pairs together, so each ID counts as one piece of evidence.
    totals = np.bincount(pairs[side], gain - gain.mean())
    return (
        float(np.sign(gain).mean()) if gain.sum() > tuning.STANDARD_ERRORS * np.linalg.norm(totals) else 0.0
    )


def _misfits(score: Score, data: Interactions, side: str, rated: bool) -> np.ndarray:
    """Some rows of this side that fit their interactions as a stranger's row would, if the others do not.

    A weakly trained model has such rows too. But they are the end of a slope there, and not a group apart.
    """
    usable, random = _usable(data, rated), np.random.default_rng(0)
    own, partners = (data.users, data.items) if side == "user" else (data.items, data.users)
    counts = np.bincount(own[usable])
    rows = np.flatnonzero(counts >= tuning.MISFIT_ROWS[0])
    if not rated:  # the busiest have had nearly all that is popular, so none of it stands out for them
        rows = rows[counts[rows].argsort(kind="stable")[: len(rows) * 4 // 5]]
    rows = random.permutation(rows)[: tuning.MISFIT_JUDGED]
    if len(rows) <= tuning.MISFIT_STRANGERS:
        return rows[:0]
    taken = usable[np.isin(own[usable], rows, kind="table")]
    taken = taken[random.random(len(taken)) * counts[own[taken]] < tuning.MISFIT_ROWS[1]]
    rows, owners = np.unique(own[taken], return_inverse=True)
    places = np.repeat(random.permutation(len(rows))[: tuning.MISFIT_STRANGERS, None], len(taken), 1)
    places = np.vstack([owners, places])

    def block(places: np.ndarray, others: np.ndarray) -> np.ndarray:
        pairs = [one.ravel() for one in np.broadcast_arrays(rows[places], others)]
        return score(*(pairs if side == "user" else pairs[::-1])).reshape(len(places), -1).astype(np.float64)

    scores, least = block(places, partners[taken]), max(4, tuning.LEAST_MISFITS * len(rows))
    if rated:
        # The ratings bear out all that sets a trained row apart from the typical one, or more.
        apart, errors = scores[0] - scores[1:].mean(0), data.values[taken] - scores[0]
        support = np.bincount(owners, apart * errors) / (np.sqrt(np.bincount(owners, apart**2)) + 1e-12)
        far, near = support < -2 * errors.std(), support < -errors.std()
        if near.mean() < 0.5 and far.sum() >= max(least, 3 * np.sum(near & ~far)):
            return rows[far]
        merits = [-np.square(scores - data.values[taken])]
    else:  # A popular item or an eager user scores high throughout, so what counts is the excess over that.
        usual = block(np.arange(len(rows))[:, None], partners[random.choice(usable, tuning.MISFIT_BASELINE)])
        as_it_is, personal = (
            (scores, usual),
            (scores - scores[1:].mean(0), usual - usual[places[1:, 0]].mean(0)),
        )
        merits = [(s - u.mean(1)[places]) / (u.std(1)[places] + 1e-12) for s, u in (as_it_is, personal)]
    # A trained row beats nearly all strangers, and a wrong one takes any place among them.
    totals = np.array([[np.bincount(owners, one) for one in merit] for merit in merits])
    beaten = (totals[:, 1:] > totals[:, :1]).mean(1).min(0)
    first, near, far = np.sum(beaten == 0), np.sum((beaten > 0) & (beaten <= 0.25)), beaten > 0.5
    return rows[far & (first - near > 2 * np.sqrt(first + near)) & (far.sum() >= max(least, near / 4))]
