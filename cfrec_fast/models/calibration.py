"""How far a model's retraining departs from an estimate of it. docs/confidence.md gives the method."""

from dataclasses import dataclass, field

import numpy as np

from cfrec_fast import tuning
from cfrec_fast.data.interactions import Interactions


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
    """The quantiles of error/scale at the first so many of `tuning.LEVELS`."""
    sets: int = 0
    """How many sets of this very model were retrained for it. 0 for a prior."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "errors", tuple(self.errors))  # a model file gives a list

    @classmethod
    def prior(cls, name: str, data: Interactions) -> "Calibration":
        """Measured on other data, of the same density if there is such a one."""
        lengths = np.sort(data.offsets[1:] - data.offsets[:-1])  # `np.median` takes five times as long
        is_sparse = lengths[len(lengths) // 2] + lengths[(len(lengths) - 1) // 2] < 2 * tuning.SHORT_HISTORY
        terms, errors = tuning.PRIORS.get(f"{name}, sparse" if is_sparse else name) or tuning.PRIORS[name]
        return cls(*terms, errors)

    @property
    def levels(self) -> tuple[float, ...]:
        return tuning.LEVELS[: len(self.errors)]
