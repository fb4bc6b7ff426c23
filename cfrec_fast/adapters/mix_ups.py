"""The ways in which a model's rows and the data's IDs come apart, each tested against the given numbering."""

import re
from typing import NamedTuple

import numpy as np
import scipy  # loads its parts when they are used

from cfrec_fast import tuning
from cfrec_fast.adapters.matching import Matching
from cfrec_fast.data.interactions import Interactions

_SHIFTS = np.array([0, 1, -1, 2, -2, 3, -3])


class Fault(NamedTuple):
    vagueness: int
    """A fault on one side blurs the other too, so the least vague one is reported."""
    text: str
    way_out: str = "If the data is right"


def no_better(side: str) -> Fault:
    text = f"The model fits this data no better than it does with other {side}s."
    return Fault(3, text, "For a model that has hardly been trained")


def find(matching: Matching, data: Interactions, side: str, *, beats_strangers: bool) -> Fault | None:
    ids, rows = data.user_ids if side == "user" else data.item_ids, matching.rows
    merits = _merits(matching.standings((rows + _SHIFTS[:, None]) % len(ids)))
    own = merits[:, 0]
    for name, order in _orders(data, ids, side).items():
        if (moved := order[rows] != rows).any():
            # Not by fit, which a popular item's row has with any item's users.
            gains = (_merits(matching.standings(order[None, rows]))[:, 0] - own)[::2, moved]
            if _standard_errors(gains).max() > tuning.EVIDENT:
                return Fault(0, f"The model fits this data better with its {side}s {name}.")
    evidence, first, last = _shifted_stretch(merits)
    if evidence > tuning.EVIDENT:
        first, last = ids[rows[[first, last]]].tolist()
        return Fault(
            1,
            f"The model fits the {side}s from about {first!r} to {last!r} better with the rows beside "
            f"theirs, as when {side}s have been filtered out or added since training.",
        )
    if len(misfits := _misfits(own, matching.counts)):
        named = ", ".join(map(repr, ids[rows[misfits[:3]]].tolist()))
        return Fault(
            2,
            f"The model fits most {side}s closely, but some, such as {named}, no better than it does with "
            f"the rows of other {side}s.",
        )
    leads = own - merits[:, 1:].mean(1)  # over the neighbours, who tend to be as popular
    if not beats_strangers:  # then the first IDs alone may be right, so each half must show it
        parts = np.array_split(leads, 2, axis=1)
    else:
        parts = [leads] * (len(rows) >= tuning.LEAST_BESIDE)
    is_known = all(_standard_errors(part).max() >= tuning.STANDARD_ERRORS for part in parts)
    return None if is_known else no_better(side)


def _merits(standings: np.ndarray) -> np.ndarray:
    """For a wrong row they are about standard normal, and for a right one higher."""
    return -scipy.special.ndtri(0.01 + 0.98 * standings)


def _standard_errors(gains: np.ndarray) -> np.ndarray:
    return gains.sum(-1) / (np.linalg.norm(gains, axis=-1) + 1e-12)


def _orders(data: Interactions, ids: np.ndarray, side: str) -> dict[str, np.ndarray]:
    """Each ID's row under the other usual numberings."""
    own, log = data.users if side == "user" else data.items, data.log
    events = own if log.repeats is None else own.repeat(log.repeats)
    first = np.full(len(ids), np.inf)
    np.minimum.at(first, events, np.arange(len(events), dtype=float) if log.rows is None else log.rows * 1.0)
    if ids.dtype.kind == "i":
        keys = {"sorted as text, where 10 comes before 9": ids.astype(str)}
    else:
        padded = [re.sub("[0-9]+", lambda digits: digits[0].zfill(20), one) for one in ids.tolist()]
        keys = {"sorted as numbers, where 9 comes before 10": np.array(padded, object)}
    keys["in the order of their first appearance, as pandas.factorize gives them"] = first
    keys["in the order of their frequency"] = -np.bincount(events, minlength=len(ids))
    return {name: key.argsort(kind="stable").argsort() for name, key in keys.items()}


def _shifted_stretch(merits: np.ndarray) -> tuple[float, int, int]:
    """The stretch of IDs in which one shift leads most clearly: its standard errors, and its ends.

    It must lead the other shifts too, since all of them win where a view happens to misjudge the own rows.
    """
    sums, others, stretches = np.pad(merits.cumsum(2), [(0, 0), (0, 0), (1, 0)]), len(_SHIFTS) - 2, []
    for length in np.geomspace(4, merits.shape[2], 12).astype(int):
        own, shifted = np.split((sums[..., length:] - sums[..., :-length]) / length**0.5, [1], 1)
        rest = (shifted.sum(1, keepdims=True) - shifted) / others
        leads = np.minimum((shifted - own) / 2**0.5, (shifted - rest) / (1 + 1 / others) ** 0.5).max((0, 1))
        stretches.append((float(leads.max()), int(leads.argmax()), int(leads.argmax() + length - 1)))
    return max(stretches)


def _misfits(merits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """IDs whose rows suit them as a stranger's would, worst first, if those of the others suit closely.

    A weakly trained model has such rows too. But they are the end of a slope there, and not a group apart.
    """
    busiest, (least, least_share) = np.argsort(-counts, kind="stable"), tuning.MISFIT_LEAST
    for size in len(counts) // 4, np.sum(counts >= 10):
        judged = busiest[: max(size, 100)]
        for summed, spread in zip(merits[:, judged].cumsum(0), tuning.MISFIT_SPREADS, strict=True):
            close, fair, poor, far = np.histogram(
                scipy.special.ndtr(-summed / spread), [0, 0.05, 0.25, 0.5, 1]
            )[0]
            excess = far - np.dot(tuning.MISFIT_SLOPE, [fair, poor])
            if close >= tuning.MISFIT_CLOSE * len(judged) and excess >= max(least, least_share * len(judged)):
                return judged[summed.argsort()[:far]]
    return busiest[:0]
