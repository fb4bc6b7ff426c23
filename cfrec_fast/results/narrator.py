"""The words for a data set's items and values, a column at a time or for one row."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data import ids
from cfrec_fast.results.text import printable

if TYPE_CHECKING:
    from cfrec_fast.data.interactions import Interactions

Id = int | str

_LONGEST_TITLE = 100
_CUT, _TITLED, _UNTITLED, _WITH_AMOUNT = "{}…", '"{}"', "item {}", "{} ({})"


class Scale(NamedTuple):
    verb: str
    disliked_below: float = -np.inf
    liked_above: float = 0.0


_scales: WeakKeyDictionary[Interactions, Scale] = WeakKeyDictionary()


def noun_for(verb: str) -> str:
    return {"rated": "ratings", "disliked": "ratings", "had": "interactions"}.get(verb, f"{verb} items")


def joined(*parts: pa.Array | str) -> pa.Array:
    """Each row's parts end to end, or null if one is."""
    return pc.binary_join_element_wise(*parts, "")


def formatted(form: str, *columns: pa.Array) -> pa.Array:
    """`form.format` of each row, or null if a part is."""
    first, *rest = form.split("{}")
    return joined(first, *chain(*zip(columns, rest, strict=True)))


def each_distinct(values: pa.Array, function: Callable[[Any], str | None]) -> pa.Array:
    """`function` of each value, called once for each that differs. Null stays null."""
    coded = values.dictionary_encode()
    return pa.array(list(map(function, coded.dictionary.to_pylist())), pa.string()).take(coded.indices)


class Narrator:
    """`data` supplies titles and values; without it, IDs stand alone."""

    def __init__(self, data: Interactions | None) -> None:
        self.data = data

    @property
    def scale(self) -> Scale:
        if self.data is None:
            return Scale("had")
        if self.data not in _scales:
            _scales[self.data] = _scale_of(self.data)
        return _scales[self.data]

    def titles(self, items: pa.Array) -> pa.Array:
        """Each item's title as it is, or null."""
        if self.data is None or self.data.titles is None:
            return pa.nulls(len(items), pa.string())
        rows = rows_among(self.data.item_ids, items)
        titles = self.data.titles.take(pa.array(rows, mask=rows < 0)).cast(pa.string())
        return pc.if_else(pc.equal(titles, ""), None, titles)

    def names(self, items: pa.Array) -> pa.Array:
        """For a sentence: each item's title in quotes, or else its ID. Both are printable."""
        coded = items.dictionary_encode()
        titles = self.titles(coded.dictionary)
        cut = formatted(_CUT, pc.utf8_slice_codeunits(titles, 0, _LONGEST_TITLE - 1))
        titles = pc.if_else(pc.greater(pc.utf8_length(titles), _LONGEST_TITLE), cut, titles)
        names = pc.coalesce(
            formatted(_TITLED, titles), formatted(_UNTITLED, coded.dictionary.cast(pa.string()))
        )
        if not pc.all(pc.utf8_is_printable(names), min_count=0).as_py():
            names = each_distinct(names, printable)
        return names.take(coded.indices)

    def name(self, item: Id) -> str:
        """One of `names`."""
        title = None
        if self.data is not None and self.data.titles is not None:
            row = ids.find(self.data.item_ids, [item], "given")[0]
            title = self.data.titles[row].as_py() if row >= 0 else None
        if title and len(title) > _LONGEST_TITLE:
            title = _CUT.format(title[: _LONGEST_TITLE - 1])
        return printable(_TITLED.format(title) if title else _UNTITLED.format(item))

    def amount(self, value: float) -> str | None:
        """A rating or a count in words, unless it says nothing."""
        if np.isnan(value) or self.scale.verb == "clicked":
            return None
        if self.scale.verb == "played" and value == int(value):
            return "once" if value == 1 else f"{value:,.0f} times"
        return f"{value:g}"

    def phrases(self, items: pa.Array, values: np.ndarray) -> pa.Array:
        """Each item's name with its amount, such as `"Alien" (5)`."""
        names, amounts = self.names(items), each_distinct(pa.array(values), self.amount)
        return pc.coalesce(formatted(_WITH_AMOUNT, names, amounts), names)

    def phrase(self, item: Id, value: float) -> str:
        """One of `phrases`."""
        name, amount = self.name(item), self.amount(value)
        return name if amount is None else _WITH_AMOUNT.format(name, amount)

    def values_of(self, row: Mapping[str, Any], items: list[Id]) -> np.ndarray:
        """One row of `values`."""
        given = {}
        if (history := row.get("history")) is not None:
            given = dict(zip(history[::-1], (row.get("history_values") or [])[::-1], strict=False))
        elif self.data is not None and items:
            user, data = ids.find(self.data.user_ids, [row["user"]], "given")[0], self.data
            own = slice(*data.offsets[user : user + 2]) if user >= 0 else slice(0)
            if len(had := data.items[own]):
                rows = ids.find(data.item_ids, items, "given")
                places = had.searchsorted(rows).clip(max=len(had) - 1)
                return np.where(had[places] == rows, data.values[own][places], np.float32("nan"))
        return np.array([given.get(item) for item in items], np.float32)

    def values(self, table: pa.Table, lists: str) -> np.ndarray:
        """What each row's user gave to the items in its column `lists`, end to end. NaN where unknown."""
        members = table[lists].combine_chunks()
        items, owners = members.flatten(), members.value_parent_indices().to_numpy()
        values = np.full(len(items), np.nan, np.float32)
        if self.data is not None and len(self.data):
            users = rows_among(self.data.user_ids, table["user"].combine_chunks())
            places = _places(self.data, users[owners], rows_among(self.data.item_ids, items))
            values[places >= 0] = self.data.values[places[places >= 0]]
        if "history" in table.column_names:
            history = table["history"].combine_chunks()
            coded = pa.concat_arrays([items, history.flatten()]).dictionary_encode()
            keys = np.append(owners, history.value_parent_indices()) * len(coded) + coded.indices.to_numpy()
            places = pc.index_in(keys[: len(items)], pa.array(keys[len(items) :]))
            given = pa.nulls(len(keys), pa.float32())
            if "history_values" in table.column_names:
                given = table["history_values"].combine_chunks().flatten()
            has_history = history.is_valid().to_numpy(zero_copy_only=False)[owners]
            values = np.where(has_history, given.take(places).to_numpy(zero_copy_only=False), values)
        return values


def rows_among(known: np.ndarray, given: pa.Array) -> np.ndarray:
    """The row of each ID, or −1 where it is null or unknown."""
    coded = given.dictionary_encode()
    return np.append(ids.find(known, coded.dictionary, "given"), -1)[coded.indices.fill_null(-1).to_numpy()]


def _places(data: Interactions, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Where each pair stands among the interactions, or −1, by one bisection of all histories at once."""
    low, end = data.offsets[users], np.where(users < 0, 0, data.offsets[users + 1])
    high = end
    while (searching := low < high).any():
        middle = (low + high) // 2
        further = searching & (data.items.take(middle, mode="clip") < items)
        low, high = np.where(further, middle + 1, low), np.where(further, high, middle)
    return np.where((low < end) & (data.items.take(low, mode="clip") == items), low, -1)


def _scale_of(data: Interactions) -> Scale:
    highest = data.values.max(initial=0)
    if data.kind != "ratings":
        return Scale("played" if highest > 1 else "clicked")
    # A dislike is in the lower half of the scale, and also below what people usually give.
    # A like is in the top two fifths: more than three stars of five.
    lowest = float(data.values.min(initial=0))
    lower_half = 0.0 if lowest < 0 else np.nextafter(np.float32(highest / 2), highest)
    usual = np.median(data.values[:: len(data) // 10_000 + 1]) if len(data) else 0.0
    return Scale("rated", float(min(lower_half, usual)), lowest + 3 * (float(highest) - lowest) / 5)
