"""Genres, categories and other attributes of items or users, for the factorization machine."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers import names
from cfrec_fast.data.readers.roles import position, unclear
from cfrec_fast.data.readers.sources import open_table
from cfrec_fast.data.readers.table import Column, Table
from cfrec_fast.data.readers.titles import id_position, rows_described

_NO_FEATURE = ("", "(no genres listed)")
_FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}


class Features(NamedTuple):
    matrix: csr_array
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
        key = id_position(table, what)
        wanted = [at for one in chosen if (at := position(table, one, "columns")) is not None]
        wanted = wanted or _feature_positions(table, key)
        columns = table.load(dict.fromkeys([key, *wanted], "VARCHAR"))
        rows = rows_described(columns[key], known, what).tolist()
        pairs = {
            (name, row)
            for at in wanted
            for row, features in zip(rows, _features_by_row(columns[at], len(wanted) > 1), strict=True)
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
    return Features(csr_array(entries, shape=(len(known), len(places))), list(places))


def _feature_positions(table: Table, key: int) -> list[int]:
    others = [at for at in range(len(table.sample)) if at != key]
    flags = [
        at for at in others if table.sample[at] and all(cell.lower() in _FLAGS for cell in table.sample[at])
    ]
    # MovieLens's files without a header are ID, title, genres. Titles alone are no features.
    last = others[-1:] if len(others) == 1 or (len(others) == 2 and not table.header) else []
    last = [at for at in last if _repeats(table.sample[at])]
    if found := names.best(table.header, "features") or flags or last:
        return found
    raise unclear(table, "cannot tell which columns are features", "Choose them with columns=.")


def _repeats(cells: list[str]) -> bool:
    values = [value for cell in cells for value in cell.split("|")]
    return len(set(values)) < len(values)


def _features_by_row(column: Column, prefixed: bool) -> Iterator[list[str]]:
    table = column.table
    name = table.header[column.index] if table.header else f"column {column.index}"
    if pa.types.is_list(column.cells.type) or pa.types.is_large_list(column.cells.type):
        lists = [
            [str(value) for value in cell or () if value is not None] for cell in column.cells.to_pylist()
        ]
        codes: Any = range(len(lists))
    else:
        texts, codes = column.texts.to_pylist(), column.coded[1].tolist()
        if all(text.lower() in _FLAGS for text in texts if text):
            return ([name] * _FLAGS.get(texts[code].lower(), False) for code in codes)
        separator = r"\|" if any("|" in text for text in texts) else "[,;]"
        lists = [[value.strip() for value in re.split(separator, text)] for text in texts]
    lists = [
        [f"{name}=" * prefixed + value for value in values if value not in _NO_FEATURE] for values in lists
    ]
    return (lists[code] for code in codes)
