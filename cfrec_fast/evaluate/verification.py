"""The verdicts of one verification, and the metrics that follow from them."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cfrec_fast.data.notes import counted
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks

_SHARES = {"esp": "holds", "esp_pairwise": "passed", "displacement": "displaced", "placebo": "drifted"}


class Interval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Verification:
    """The arrays have an entry for each explanation checked. Shares run from 0 to 1."""

    protocol: str
    group: int
    """How many users shared a retraining."""
    indices: np.ndarray = field(repr=False)
    """The positions of the explanations that were checked."""
    users: np.ndarray = field(repr=False)
    sizes: np.ndarray = field(repr=False)
    holds: np.ndarray = field(repr=False)
    passed: np.ndarray = field(repr=False)
    """The replacement ended above the old item."""
    displaced: np.ndarray = field(repr=False)
    """The old item lost its place, to whichever other."""
    drifted: np.ndarray = field(repr=False)
    """The user's first item changed in the placebo's retraining."""
    gaps: np.ndarray = field(repr=False)
    """The lead of the user's first item over the second, before retraining."""
    history_lengths: np.ndarray = field(repr=False)

    @property
    def esp(self) -> float:
        """Explanation success percentage, over all users asked: one without a set is a miss."""
        return float(self.holds.mean())

    @property
    def esp_pairwise(self) -> float:
        """The lenient count of the original ACCENT code."""
        return float(self.passed.mean())

    @property
    def aes(self) -> float:
        """Average explanation size, over those that hold; NaN if none does."""
        return mean_or_nan(self.sizes[self.holds])

    @property
    def displacement(self) -> float:
        return float(self.displaced.mean())

    @property
    def placebo(self) -> float:
        return float(self.drifted.mean())

    @property
    def explained(self) -> float:
        """The share of users with a set."""
        return float((self.sizes > 0).mean())

    def interval(self, metric: str = "esp", confidence: float = 0.95) -> Interval:
        """For the sampling of users: Wilson's interval of a share, or a bootstrap interval of `aes`."""
        from scipy import stats

        if metric not in (*_SHARES, "aes"):
            raise InputError(f"Unknown metric {metric!r}. Use one of: {', '.join(_SHARES)}, aes.")
        if checks.positive("confidence", confidence) >= 1:
            raise InputError(f"confidence must lie between 0 and 1, not {confidence!r}.")
        if metric in _SHARES:
            hits = getattr(self, _SHARES[metric])
            bounds = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(confidence, "wilson")
        elif len(sizes := self.sizes[self.holds]) < 2:
            bounds = np.nan, np.nan
        else:
            options = {"n_resamples": 2000, "batch": 50, "method": "percentile", "random_state": 0}
            bounds = stats.bootstrap(
                [sizes], np.mean, confidence_level=confidence, **options
            ).confidence_interval
        return Interval(*map(float, bounds))

    def by_gap(self, parts: int = 4) -> dict[Interval, Self]:
        """The users split by quantiles of their score gap, each part under its least and largest gap."""
        return self._split(self.gaps, parts)

    def by_history(self, parts: int = 4) -> dict[Interval, Self]:
        """The same by the length of the history."""
        return self._split(self.history_lengths, parts)

    def _split(self, values: np.ndarray, parts: int) -> dict[Interval, Self]:
        # Equal values stay together, so there can be fewer parts.
        part = (
            np.sort(values).searchsorted(values)
            * min(checks.whole("parts", parts), len(values))
            // len(values)
        )
        masks = (part == each for each in np.unique(part))
        return {Interval(values[own].min().item(), values[own].max().item()): self[own] for own in masks}

    def __getitem__(self, which: Any) -> Self:
        """Some of the verdicts, by a slice, positions or a mask."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        own = np.atleast_1d(np.arange(len(self.holds))[which])
        if len(own) == 0:
            raise InputError("That selection holds no verdicts.")
        return replace(self, **{name: array[own] for name, array in arrays.items()})

    def __str__(self) -> str:
        shared = f", {self.group} users per retraining" if self.group > 1 else ""
        size = f", mean size {self.aes:.1f}" if self.holds.any() else ""
        return (
            f"{self.holds.sum():,} of {counted(len(self.holds), 'explanation')} hold "
            f"(protocol {self.protocol}{shared}): ESP {self.esp:.1%}{size}. "
            f"With a set: {self.explained:.1%}. Pairwise ESP: {self.esp_pairwise:.1%}. Placebo: "
            f"{self.placebo:.1%}."
        )

    __repr__ = __str__


def mean_or_nan(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else float("nan")
