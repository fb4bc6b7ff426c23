"""Ratings of any scale as one to five stars, the scale that the defaults of training are made for."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from cfrec_fast import tuning
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.factor.health import rating_spread

_GRID = 2**12


class Scale(NamedTuple):
    """The values that count as one star and as five. They move with any rescaling or shift of the ratings."""

    low: float = 1.0
    high: float = 5.0

    @classmethod
    def of(cls, data: Interactions) -> Self:
        """Five stars span the ratings from a step below the lowest: stars and half stars stay as they are."""
        spread, levels = rating_spread(data), np.unique(data.values).astype(np.float64)
        high, star = float(levels[-1]), float(levels[-1] - levels[0] + np.diff(levels).min()) / 5
        if (
            spread < tuning.LEAST_RATING_SPREAD * star
        ):  # a long tail sets the range, which says little about most ratings
            star = spread / tuning.RATING_SPREAD
            high = float(data.values.mean(dtype="float64")) + 2 * star
        return cls(high - 4 * star, high)

    @property
    def star(self) -> float:
        return (self.high - self.low) / 4

    @property
    def zero(self) -> float:
        return self.low - self.star

    def in_stars(self, data: Interactions) -> Interactions:
        """On a grid, so that every scale gives the same bits: training magnifies the least difference."""
        if self == Scale():
            return data
        stars = np.round((data.values.astype(np.float64) - self.zero) * (_GRID / self.star)) / _GRID
        return replace(data, values=stars.astype(np.float32))
