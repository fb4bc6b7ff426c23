"""The order of events and their repeats, which a matrix of users by items would lose."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cfrec_fast.errors import InputError


class Events(NamedTuple):
    """Every user's events, oldest first, with repeats."""

    offsets: np.ndarray
    """int64. The events of user row u are `positions[offsets[u]:offsets[u + 1]]`."""
    positions: np.ndarray
    """int64. Each event's interaction, so that `data.items[positions]` are the item rows."""


@dataclass(frozen=True, eq=False)
class EventLog:
    """What it takes to order the events, left unsorted until a model asks.

    Events stand in the order of their interactions. An array is None where it would tell nothing new.
    """

    repeats: np.ndarray | None = None
    """int32. How many events each interaction stands for."""
    rows: np.ndarray | None = None
    """int32. Each event's row in the source."""
    times: np.ndarray | None = None
    """int64. Each event's time, where pairs repeat or the times are finer than the timestamps."""
    fault: str | None = None
    """Why the source's times do not give the order."""

    def take(self, interactions: np.ndarray) -> Self:
        repeats, events = None, interactions
        if self.repeats is not None:
            repeats = self.repeats[interactions]
            events = spans(self.repeats.cumsum()[interactions] - repeats, repeats)
        rows, times = (None if column is None else column[events] for column in (self.rows, self.times))
        return replace(self, repeats=repeats, rows=rows, times=times)

    def ordered(self, offsets: np.ndarray, timestamps: np.ndarray | None) -> Events:
        if self.fault:
            raise InputError(
                f"The order of the events is unknown, since their times could not be read: {self.fault} "
                "To go by the order of the rows, read the data with timestamp=False."
            )
        positions = np.arange(offsets[-1])
        if self.repeats is not None:
            positions, offsets = positions.repeat(self.repeats), np.append(0, self.repeats.cumsum())[offsets]
        times = self.times if self.times is not None or timestamps is None else timestamps[positions]
        if keys := [key for key in (self.rows, times) if key is not None]:
            users = np.arange(len(offsets) - 1, dtype=np.int32).repeat(np.diff(offsets))
            positions = positions[np.lexsort((*keys, users))]
        return Events(offsets, positions)


def in_ticks(times: np.ndarray) -> tuple[np.ndarray, int]:
    """Fractional times as whole floats, and the ticks to a unit: as many as a float holds exactly."""
    highest = np.abs(times[np.isfinite(times)]).max(initial=0)
    ticks = 10**6 if highest < 9e9 else 10**3 if highest < 9e12 else 1
    return np.round(times.astype(np.float64) * ticks), ticks


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges of these starts and lengths, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
