"""How far a model's retraining departs from an estimate of it. docs/confidence.md gives the method."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.data.interactions import Interactions

_STORED = "calibration."


def relative_length(histories: np.ndarray) -> np.ndarray:
    return np.log(histories.clip(*tuning.HISTORY_RANGE) / tuning.USUAL_HISTORY)


@dataclass(frozen=True)
class Correction:
    """A retraining is expected to shift a score by gain·(the estimated shift) + drift_share·drift.

    The drift leads from the trained score to the product of `users` and `items`, which are the means of the
    retrained factors. It holds where more training leads, and undoes the trained model's own noise.
    """

    gain: float = 1.0
    gain_slope: float = 0.0
    """By the logarithm of the history's length over the usual one."""
    drift_share: float = 0.0
    factors: dict[str, Tensor] = field(default_factory=dict, repr=False, compare=False)

    def gains(self, histories: np.ndarray) -> np.ndarray:
        return (self.gain + self.gain_slope * relative_length(histories)).clip(*tuning.GAIN_RANGE)


@dataclass(frozen=True)
class Calibration:
    """An estimate overstates a set's lead by an error of about this scale, in units (see tuning/):

    base·h^base_power + (share + share_of_one/size)·h^share_power·change

    where h is the history's length over the usual one, and `change` is how far the set moves the gap.
    """

    base: float
    share: float
    share_of_one: float
    base_power: float
    share_power: float
    errors: tuple[float, ...] = field(repr=False)
    """The lead, in scales, at which sets hold as often as the first so many of `tuning.LEVELS` say."""
    sets: int = 0
    """How many sets of this very model were retrained for it. 0 for a prior."""
    doubt: float = 0.0
    """A set is `found` only with so many scales more, since `errors` may be too low."""
    correction: Correction | None = None
    """The errors are those of the estimate with this."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "errors", tuple(self.errors))  # a model file gives a list

    @classmethod
    def prior(cls, name: str, data: Interactions, *, sparse: str = "") -> "Calibration":
        """Measured on other data, of the same density if there is such a one, by this name or `sparse`."""
        lengths = np.sort(data.offsets[1:] - data.offsets[:-1])  # `np.median` takes five times as long
        is_sparse = lengths[len(lengths) // 2] + lengths[(len(lengths) - 1) // 2] < 2 * tuning.SHORT_HISTORY
        terms, errors = (
            tuning.PRIORS.get(f"{sparse or name}, sparse" if is_sparse else name) or tuning.PRIORS[name]
        )
        return cls(*terms[:5], errors, 0, *terms[5:])  # type: ignore[call-arg, arg-type]

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Its part of a model file."""
        if self.correction is None:
            return {}, dict(vars(self))
        numbers = dict(vars(self.correction))
        tensors = {_STORED + name: tensor for name, tensor in numbers.pop("factors").items()}
        return tensors, {**vars(self), "correction": numbers}

    @classmethod
    def from_stored(cls, tensors: dict[str, Tensor], description: dict[str, Any]) -> "Calibration":
        """Takes its own out of `tensors`."""
        factors = {n.removeprefix(_STORED): tensors.pop(n) for n in list(tensors) if n.startswith(_STORED)}
        numbers = description.get("correction")
        return replace(cls(**description), correction=numbers and Correction(**numbers, factors=factors))

    @property
    def levels(self) -> tuple[float, ...]:
        return tuning.LEVELS[: len(self.errors)]
