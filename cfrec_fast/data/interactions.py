"""Who interacted with what, under the user's own IDs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cfrec_fast import limits
from cfrec_fast.data import ids, stored
from cfrec_fast.data.events import EventLog, Events, in_ticks, spans
from cfrec_fast.data.notes import counted
from cfrec_fast.data.pairs import sort_and_merge
from cfrec_fast.errors import InputError, ModelFileError

KINDS = ("ratings", "counts")


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Ratings or counts, one per pair of user and item, as a CSR matrix by user.

    Get one from `read_interactions` or `from_arrays`. Models share the arrays, so never write to them.
    """

    user_ids: np.ndarray
    """Sorted, int64 or text. Like `item_ids`, it gives the row order of all weights."""
    item_ids: np.ndarray
    offsets: np.ndarray
    """int64. The history of user row u is `offsets[u]:offsets[u + 1]` of the next three arrays."""
    items: np.ndarray
    """int32 item rows, ascending within a history."""
    values: np.ndarray
    """float32."""
    timestamps: np.ndarray | None = None
    """int64."""
    kind: str = "ratings"
    titles: pa.Array | None = None
    """One per item row, empty where there is none."""
    log: EventLog = field(default_factory=EventLog)

    @classmethod
    def from_arrays(
        cls,
        users: Any,
        items: Any,
        values: Any = None,
        *,
        timestamps: Any = None,
        kind: str | None = None,
        titles: Mapping[Any, str] | None = None,
        user_ids: Any = None,
        item_ids: Any = None,
    ) -> Self:
        """Build from one entry per event. Without `timestamps`, the entries count as oldest first.

        Without `values`, events are counted. Of a repeated pair the latest rating is kept, and counts add up.
        `user_ids` and `item_ids` list all IDs, where some have no interaction.
        """
        kind = kind or ("counts" if values is None else "ratings")
        user_ids, users = _rows(users, user_ids, "user")
        item_ids, items = _rows(items, item_ids, "item")
        size = len(users)
        if len(items) != size:
            raise InputError(f"There are {size:,} users but {len(items):,} items. Give one of each per row.")
        values = np.ones(size, np.float32) if values is None else _numbers(values, np.float32, size, "values")
        if kind == "counts" and size and values.min() < 0:
            raise InputError(f"Counts cannot be negative, but one is {values.min():g}. Use kind='ratings'.")
        ticks = 1
        if timestamps is not None:
            timestamps = np.asarray(timestamps)
            if timestamps.dtype.kind == "M":
                timestamps = (timestamps - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            if timestamps.dtype.kind == "f":
                timestamps, ticks = in_ticks(timestamps)
            timestamps = _numbers(timestamps, np.int64, size, "timestamps")
        data = cls.from_rows(user_ids, item_ids, users, items, values, timestamps, kind=kind, ticks=ticks)
        return data if titles is None else data.with_titles(titles)

    @classmethod
    def from_rows(
        cls,
        user_ids: np.ndarray,
        item_ids: np.ndarray,
        users: np.ndarray,
        items: np.ndarray,
        values: np.ndarray,
        timestamps: np.ndarray | None = None,
        *,
        kind: str,
        ticks: int = 1,
    ) -> Self:
        """For readers: like `from_arrays` on sorted IDs and valid int32 rows, and keeps the arrays.

        The timestamps count in `ticks` to a unit, so that fractions of one still order the events.
        """
        if kind not in KINDS:
            raise InputError(f"kind must be 'ratings' or 'counts', not {kind!r}.")
        limits.check("users", len(user_ids), least=0)
        limits.check("items", len(item_ids), least=0)
        users, items, values, timestamps, log = sort_and_merge(users, items, values, timestamps, kind)
        offsets = users.searchsorted(np.arange(len(user_ids) + 1, dtype=np.int32)).astype(np.int64)
        limits.check("history", np.diff(offsets).max(initial=0), least=0)
        if timestamps is not None and ticks > 1:
            if log.times is None and (timestamps % ticks).any():
                log = replace(log, times=timestamps)
            timestamps = timestamps // ticks
        # Arrow lends its memory read-only, which torch warns about.
        values = np.require(values, requirements=["C", "W"])
        return cls(user_ids, item_ids, offsets, items, values, timestamps, kind, log=log)

    def with_titles(self, titles: Mapping[Any, str]) -> Self:
        """The same interactions with these titles by item ID. Titles of other items are ignored."""
        aligned = [""] * self.n_items
        for row, title in zip(ids.find(self.item_ids, list(titles), "item"), titles.values(), strict=True):
            if row >= 0 and title is not None:
                aligned[row] = str(title)
        return replace(self, titles=pa.array(aligned, pa.large_string()))

    def select(self, mask: Any) -> Self:
        """The rows where `mask`, in CSR order, is true. All users and items keep their place."""
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise InputError(
                f"The mask must hold {len(self):,} bools, not {mask.dtype} of shape {mask.shape}."
            )
        kept = np.flatnonzero(mask)
        return self._take(kept, offsets=kept.searchsorted(self.offsets).astype(np.int64))

    def without(self, user: Any, items: Any) -> Self:
        """The same data with these interactions of one user deleted. Users and items stay."""
        (row,), kept = self.user_rows([user]), np.ones(len(self), bool)
        own = slice(*self.offsets[row : row + 2])
        kept[own] = ~np.isin(self.items[own], self.item_rows(items))
        return self.select(kept)

    def of_users(self, users: Any) -> Self:
        """These users alone, with all items."""
        rows = np.unique(self.user_rows(users))
        starts, lengths = self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows]
        offsets = np.append(0, lengths.cumsum())
        return self._take(spans(starts, lengths), offsets=offsets, user_ids=self.user_ids[rows])

    def with_items_of(self, other: "Interactions") -> Self:
        """The same histories in the item rows of `other`, which must know each item that they hold."""
        used, places = ids.encode(self.items, "item")
        rows = other.item_rows(self.item_ids[used]).astype(np.int32)
        moved = replace(self, item_ids=other.item_ids, items=rows[places], titles=other.titles)
        return moved if (rows[1:] > rows[:-1]).all() else moved._take(np.lexsort((moved.items, self.users)))

    def _take(self, kept: np.ndarray, **changes: Any) -> Self:
        return replace(
            self,
            items=self.items[kept],
            values=self.values[kept],
            timestamps=None if self.timestamps is None else self.timestamps[kept],
            log=self.log.take(kept),
            **changes,
        )

    def compact(self) -> Self:
        """The same interactions without the users and items that have none."""
        users = np.flatnonzero(np.diff(self.offsets))
        items, rows = ids.encode(self.items, "item")
        return replace(
            self,
            user_ids=self.user_ids[users],
            item_ids=self.item_ids[items],
            offsets=np.append(self.offsets[users], len(self)),
            items=rows,
            titles=None if self.titles is None else self.titles.take(items),
        )

    @property
    def n_users(self) -> int:
        return len(self.user_ids)

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    @property
    def users(self) -> np.ndarray:
        """The int32 user row of each interaction, computed on each use."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def events(self) -> Events:
        """Every user's events with their repeats, by time and then by row of the source. Sorted on first use.

        Raises InputError if the source had times that could not be read.
        """
        return self.log.ordered(self.offsets, self.timestamps)

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        sizes = (
            counted(len(self), self.kind[:-1]),
            counted(self.n_users, "user"),
            counted(self.n_items, "item"),
        )
        return f"Interactions({', '.join(sizes)})"

    def user_rows(self, users: Any) -> np.ndarray:
        """The int64 rows of these user IDs. An unknown ID is an error."""
        return ids.rows_of(self.user_ids, users, "user")

    def item_rows(self, items: Any) -> np.ndarray:
        """The int64 rows of these item IDs. An unknown ID is an error."""
        return ids.rows_of(self.item_ids, items, "item")

    def history(self, user: Any) -> np.ndarray:
        """The IDs of this user's items, ascending."""
        row = self.user_rows([user])[0]
        return self.item_ids[self.items[self.offsets[row] : self.offsets[row + 1]]]

    def title(self, item: Any) -> str:
        """The item's title, or else its ID as text."""
        row = -1 if self.titles is None else ids.find(self.item_ids, [item], "item")[0]
        return (self.titles is not None and row >= 0 and self.titles[row].as_py()) or str(item)

    def to_arrow(self) -> pa.Table:
        """The columns `user`, `item` and `rating`, in CSR order."""
        users, items = pa.array(self.user_ids).take(self.users), pa.array(self.item_ids).take(self.items)
        return pa.table({"user": users, "item": items, "rating": self.values})

    def to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Numeric arrays and JSON metadata, for a model file."""
        fault = {"time_fault": self.log.fault} if self.log.fault else {}
        return stored.pack(vars(self)), {"kind": self.kind, **fault}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]) -> Self:
        """Undo `to_arrays`, checking everything and copying none of the large arrays."""
        try:
            if metadata["kind"] not in KINDS:
                raise ValueError(f"the kind {metadata['kind']!r} is unknown")
            return cls(**stored.unpack(arrays, metadata.get("time_fault")), kind=metadata["kind"])
        except KeyError as error:
            raise ModelFileError(f"The stored interactions are damaged: {error} is missing.") from error
        except (ValueError, TypeError) as error:
            raise ModelFileError(f"The stored interactions are damaged: {error}.") from error


def _rows(given: Any, every_id: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    """All IDs, sorted, and the row of each one given."""
    known, rows = ids.encode(given, what)
    if isinstance(every_id, range):
        limits.check(f"{what}s", len(every_id), least=0)
    if every_id is not None:
        used, known = known, ids.encode(every_id, what)[0]
        rows = ids.rows_of(known, used, what).astype(np.int32)[rows]
    return known, rows


def _numbers(given: Any, dtype: type[np.number], size: int, what: str) -> np.ndarray:
    """A checked copy, which later changes to the caller's array do not reach."""
    try:
        source = np.asarray(given)
        with np.errstate(over="ignore", invalid="ignore"):
            numbers = source.astype(dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The {what} must be numbers: {error}.") from error
    if numbers.shape != (size,):
        raise InputError(f"There are {size:,} rows, but the {what} have the shape {numbers.shape}.")
    checked = numbers if dtype is np.float32 else source
    if checked.dtype.kind == "f" and not (finite := np.isfinite(checked)).all():
        first = finite.argmin()
        raise InputError(f"The {what} must be finite, but the one at position {first} is {source[first]}.")
    return numbers
