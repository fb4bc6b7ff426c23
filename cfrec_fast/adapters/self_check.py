"""Wrapping checks itself: our scores must be the model's, and the model must know the data."""

from collections.abc import Callable

import numpy as np
import scipy  # loads its parts when they are used

from cfrec_fast import tuning
from cfrec_fast.adapters import mix_ups
from cfrec_fast.adapters.matching import Matching
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import Model
from cfrec_fast.models.factor.lookups import OTHER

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
    """A model fits its training pairs better than with strangers in one side's place, and throughout.

    With `rated`, better means closer to the rating, and otherwise higher.
    """
    data, usable = model.data, _usable(model.data, rated)
    if len(usable) < tuning.LEAST_EVIDENCE:
        return
    rows = {"user": data.users[usable], "item": data.items[usable]}

    def score(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = model.predict(
            *map(np.ravel, np.broadcast_arrays(data.user_ids[users], data.item_ids[items]))
        )
        return scores.reshape(np.broadcast(users, items).shape).astype(np.float64)

    faults: list[mix_ups.Fault] = []
    for side in sides:
        beats_strangers = bool(lead_over_strangers(score, data, side, rated=rated))
        if np.count_nonzero(np.bincount(rows[side])) >= tuning.LEAST_MATCHED_IDS:
            own_first = score if side == "user" else lambda items, users: score(users, items)
            matching = Matching(own_first, rows[side], rows[OTHER[side]], data.values if rated else None)
            faults += filter(None, [mix_ups.find(matching, data, side, beats_strangers=beats_strangers)])
        elif not beats_strangers:
            faults.append(mix_ups.no_better(side))
    if faults:
        _, text, way_out = min(faults, key=lambda fault: fault.vagueness)
        advice = f"Give the data that it was trained on, with the same IDs in the same order. {remedy}"
        raise InputError(f"{text} {advice.strip()} {way_out}, pass check_data=False.")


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
