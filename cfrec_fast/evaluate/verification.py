"""The verdicts of one verification, and the metrics that follow from them."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data.notes import counted
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.results.columns import column
from cfrec_fast.results.explanations import Explanations

_SHARES = {"esp": "holds", "esp_pairwise": "passed", "displacement": "displaced", "placebo": "drifted"}
_CONFIDENCE_EDGES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_NOISY = 0.25  # With such a placebo, much of what holds or fails is chance.
_QUESTION = ("user", "top_n", "target", "history", "candidates")
_ANSWER = ("item", "removed", "replacement", "claim")


class Interval(NamedTuple):
    low: float
    high: float


class Reliability(NamedTuple):
    confidence: float
    holds: float
    sets: int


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
    """In the placebo's retraining the user's first item changed, or the one asked about left the top N."""
    gaps: np.ndarray = field(repr=False)
    """The lead of the user's first item over the second, before retraining."""
    history_lengths: np.ndarray = field(repr=False)
    explanations: Explanations = field(repr=False, kw_only=True)
    """Those that were checked."""
    fingerprint: str = field(kw_only=True)
    """Of the model that judged them."""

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

    @property
    def is_noisy(self) -> bool:
        """Whether retraining alone changes so much that the other figures say little."""
        return self.placebo >= _NOISY

    @property
    def found_hold(self) -> float:
        """The share of the `found` sets that hold; NaN if there is none."""
        return mean_or_nan(self.holds[self._found])

    @property
    def _found(self) -> np.ndarray:
        return pc.equal(self.explanations.table["status"], "found").to_numpy() & (self.sizes > 0)

    def reliability(self) -> list[Reliability]:
        """Stated confidence against the share that holds, for each range of confidence that occurs."""
        stated = self.explanations.table["confidence"].to_numpy()
        bins = np.where((self.sizes > 0) & ~np.isnan(stated), np.digitize(stated, _CONFIDENCE_EDGES), -1)
        masks = (bins == each for each in np.unique(bins[bins >= 0]))
        return [
            Reliability(mean_or_nan(stated[own]), mean_or_nan(self.holds[own]), int(own.sum()))
            for own in masks
        ]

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
        parts: dict[str, Any] = {name: array[own] for name, array in arrays.items()}
        return replace(self, explanations=self.explanations[own], **parts)

    def about(self, explanations: Explanations) -> Self:
        """The verdicts on `explanations`, whose positions become `indices`. They are matched by content."""
        table, checked = explanations.table, self.explanations.table
        near = np.flatnonzero(
            pc.is_in(table["user"].cast(pa.string()), column(checked, "user").cast(pa.string()))
        )
        table = table.take(near)
        places = dict(zip(zip(questions(table), _keys(table, _ANSWER), strict=True), near, strict=True))
        keys = list(zip(questions(checked), _keys(checked, _ANSWER), strict=True))
        asked = {question for question, _ in places}
        indices = np.array([places.get(key, -1) for key in keys])
        # The same question with another answer: the few that agree would be no fair sample.
        if (indices < 0).all() or any(key not in places and key[0] in asked for key in keys):
            raise InputError("This verification is of other explanations. Verify these ones.")
        return replace(self, indices=indices)[indices >= 0]

    def __str__(self) -> str:
        shared = f", {self.group} users per retraining" if self.group > 1 else ""
        size = f", mean size {self.aes:.1f}" if self.holds.any() else ""
        found = f" Of the found sets, {self.found_hold:.1%} hold." if self._found.any() else ""
        noisy = " Retraining alone changes so much that these figures say little." * self.is_noisy
        bins = [f"{one.confidence:.0%}: {one.holds:.0%} of {one.sets:,}" for one in self.reliability()]
        stated = f"\nSets that hold, by their stated confidence. {'; '.join(bins)}." * (len(bins) > 1)
        return (
            f"{self.holds.sum():,} of {counted(len(self.holds), 'explanation')} hold "
            f"(protocol {self.protocol}{shared}): ESP {self.esp:.1%}{size}. "
            f"With a set: {self.explained:.1%}. Pairwise ESP: {self.esp_pairwise:.1%}. Placebo: "
            f"{self.placebo:.1%}.{found}{noisy}{stated}"
        )

    __repr__ = __str__


def questions(table: pa.Table) -> list[tuple]:
    """What each row asks. Its item is part of that only where it was asked about."""
    items = pc.if_else(column(table, "top_n").is_valid(), column(table, "item"), None).cast(pa.string())
    return list(zip(_keys(table, _QUESTION), items.to_pylist(), strict=True))


def _keys(table: pa.Table, names: tuple[str, ...]) -> list[tuple]:
    """As text and sets, since a file may spell an ID either way and list a set in any order."""

    def key(value: Any) -> Any:
        return frozenset(map(str, value)) if isinstance(value, list) else value is None or str(value)

    return list(zip(*(map(key, column(table, name).to_pylist()) for name in names), strict=True))


def mean_or_nan(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else float("nan")
