"""Genres, categories and other attributes of items or users, for the factorization machine."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads its parts when they are used

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers import names
from cfrec_fast.data.readers.roles import position, unclear
from cfrec_fast.data.readers.sources import open_table
from cfrec_fast.data.readers.table import Column, Table
from cfrec_fast.data.readers.titles import find_ids, rows_described

_NO_FEATURE = ("", "(no genres listed)")
_LISTED = re.compile(r"""'([^']*)'|"([^"]*)"|None|null|([^,\s\[\]][^,\[\]]*)""")
_FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}


class Features(NamedTuple):
    matrix: "scipy.sparse.csr_array"
    """float32 zeros and ones, with a row for each ID of the interactions, in their order."""
    names: list[str]
    """One per column."""


def read_item_features(
    source: Any, data: Interactions, *, columns: Sequence[str | int] | None = None
) -> Features:
    """Read a file or table of item IDs with lists ("Comedy|Drama"), one category per row, or 0/1 columns.

    `columns` chooses the columns, by name or by position from 0. Each distinct value becomes a feature.
    """
    return _read(source, data.item_ids, "item", columns)


def read_user_features(
    source: Any, data: Interactions, *, columns: Sequence[str | int] | None = None
) -> Features:
    """Like `read_item_features`, for a file or table of user IDs."""
    return _read(source, data.user_ids, "user", columns)


def _read(source: Any, known: np.ndarray, what: str, chosen: Sequence[str | int] | None) -> Features:
    chosen = [chosen] if isinstance(chosen, str | int) else chosen or []
    with open_table(source, chosen) as table:
        key = find_ids(table, known, what)
        wanted = [at for one in chosen if (at := position(table, one, "columns")) is not None]
        columns = table.load(wanted or _feature_positions(table, key.index))
        rows = rows_described(key, known, what).tolist()
        pairs = {
            (name, row)
            for column in columns.values()
            for row, features in zip(rows, _features_by_row(column, len(columns) > 1), strict=True)
            if row >= 0
            for name in features
        }
    if not pairs:
        raise unclear(table, f"none of the {what}s has a feature", "Choose the features with columns=.")
    labels, owners = zip(*pairs, strict=True)
    places = {name: place for place, name in enumerate(sorted(set(labels)))}
    if without := len(known) - len(set(owners)):
        note(f"{table.name} has no features for {counted(without, what)}.")
    entries = np.ones(len(pairs), np.float32), (owners, [places[name] for name in labels])
    return Features(scipy.sparse.csr_array(entries, shape=(len(known), len(places))), list(places))


def _feature_positions(table: Table, key: int) -> list[int]:
    if named := names.best(table.header, "features"):
        return named
    others = table.load(at for at in range(table.width) if at != key)
    filled = [at for at, column in others.items() if not column.is_empty]
    # MovieLens's files without a header are ID, title, genres. Titles alone are no features.
    last = filled[-1:] if len(filled) == 1 or (len(filled) == 2 and not table.header) else []
    if found := [at for at in filled if _holds_flags(others[at])] or [
        at for at in last if _repeats(others[at])
    ]:
        return found
    raise unclear(table, "cannot tell which columns are features", "Choose them with columns=.")


def _holds_flags(column: Column) -> bool:
    return all(text.lower() in _FLAGS for text in column.texts.to_pylist() if text)


def _repeats(column: Column) -> bool:
    values = [value for features in _features_by_row(column, False) for value in features]
    return len(set(values)) < len(values)


def _features_by_row(column: Column, prefixed: bool) -> Iterator[list[str]]:
    name = column.table.header[column.index] if column.table.header else f"column {column.index}"
    texts, codes = column.texts.to_pylist(), column.coded[1].tolist()
    if _holds_flags(column):
        return ([name] * _FLAGS.get(texts[code].lower(), False) for code in codes)
    if column.mostly(r"\[.*\]"):
        lists = [["".join(value).strip() for value in _LISTED.findall(text)] for text in texts]
    else:
        separator = r"\|" if any("|" in text for text in texts) else "[,;]"
        lists = [[value.strip() for value in re.split(separator, text)] for text in texts]
    lists = [
        [f"{name}=" * prefixed + value for value in values if value not in _NO_FEATURE] for values in lists
    ]
    return (lists[code] for code in codes)
