"""The paper's claim (5.4): more accurate recommenders are harder to explain."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats


class Trend(NamedTuple):
    """How a measure changes from the least accurate model to the most accurate, with a 95% interval."""

    change: float
    low: float
    high: float

    def verdict(self, harder: int) -> str:
        """`harder` is the sign of a change that the claim predicts."""
        if not (self.low > 0 or self.high < 0):
            return "undecided"
        return "harder" if harder * self.change > 0 else "easier"


def trend(errors: Sequence[float], measures: Sequence[float]) -> Trend:
    """Along a least-squares line with a point for each model.

    The interval comes from their scatter, so it covers the luck of training too, which Wilson's does not.
    """
    points = np.array([errors, measures], float)
    errors_known, measures_known = points[:, np.isfinite(points).all(0)]
    if len(errors_known) < 3 or np.ptp(errors_known) == 0:
        return Trend(math.nan, math.nan, math.nan)
    if np.ptp(measures_known) == 0:
        return Trend(0.0, 0.0, 0.0)
    line, span = stats.linregress(errors_known, measures_known), np.ptp(errors_known)
    change, reach = -line.slope * span, stats.t.ppf(0.975, len(errors_known) - 2) * line.stderr * span
    return Trend(float(change), float(change - reach), float(change + reach))
