"""Files that describe items or users: their IDs, and the items' titles."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from cfrec_fast.data import ids
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers import names
from cfrec_fast.data.readers.cells import blank_ids, read_ids
from cfrec_fast.data.readers.roles import unclear
from cfrec_fast.data.readers.sources import open_table
from cfrec_fast.data.readers.table import Column, Table, is_number
from cfrec_fast.errors import InputError


def id_position(table: Table, what: str) -> int:
    """The column of user or item IDs: the one named so, or else the first."""
    if not any(table.sample):
        raise InputError(f"{table.name} holds no {what}s.")
    header = table.header or [""]
    named = [at for at in names.best(header, what) if not names.best([header[at]], "title")]
    sure = [at for at in named if names.is_bookkeeping(header[at])]
    first = [at for at, name in enumerate(header) if name and not names.plain(name).startswith("unnamed")]
    return (sure or names.best(header, "id") or named or first or [0])[0]


def rows_described(column: Column, known: np.ndarray, what: str) -> np.ndarray:
    """For each row of the file, the row of its ID in `known`, or -1."""
    kept = ~blank_ids(column)
    listed, places = read_ids(column, kept, what)
    rows = np.full(len(kept), -1)
    rows[kept] = ids.find(known, listed, what)[places]
    if rows.max(initial=-1) < 0:
        raise InputError(
            f"{column.table.name} describes none of the {what}s: column {column.table.label(column.index)} "
            f"has IDs such as {listed[:3].tolist()}, and the interactions have {known[:3].tolist()}."
        )
    return rows


def add_titles(data: Interactions, source: Any) -> Interactions:
    """Take titles from a file, a frame or a mapping from item ID to title."""
    if hasattr(source, "iloc") and source.ndim == 1:
        source = source.to_dict()
    if isinstance(source, Mapping) and all(isinstance(title, str) for title in source.values()):
        source = pa.table({"item": ids.as_column(list(source), "item"), "title": list(source.values())})
    with open_table(source) as table:
        key = id_position(table, "item")
        title = _title_position(table, key)
        columns = table.load({key: "VARCHAR", title: "VARCHAR"})
        rows = rows_described(columns[key], data.item_ids, "item")
        texts = columns[title].texts.take(columns[title].coded[1]).to_pylist()

    given: dict[int, dict[str, None]] = {}
    for row, text in zip(rows.tolist(), texts, strict=True):
        if row >= 0 and text:
            given.setdefault(row, {})[text] = None
    items = data.item_ids[list(given)].tolist()
    titles = [next(iter(texts)) for texts in given.values()]
    repeated = sum(len(texts) > 1 for texts in given.values())
    if 2 * repeated > len(given):  # a list of categories, which alone would not tell the items apart
        titles = [
            f"{item} ({', '.join(list(texts)[:3])})"
            for item, texts in zip(items, given.values(), strict=True)
        ]
    elif repeated:
        note(f"{table.name}: {counted(repeated, 'item')} with several titles; the first is kept.")
    if untitled := data.n_items - len(given):
        note(f"{table.name} has no title for {counted(untitled, 'item')}; the ID stands in.")
    return data.with_titles(dict(zip(items, titles, strict=True)))


def _title_position(table: Table, key: int) -> int:
    others = [at for at in range(len(table.sample)) if at != key]
    named = [at for role in ("title", "name", "item") for at in names.best(table.header, role) if at != key]
    worded = [at for at in others if not all(map(is_number, table.sample[at]))]
    if not named and (not worded or names.best(table.header, "user")):  # such as the ratings, by mistake
        remedy = "items= takes a file of item IDs and titles. If this is one, name that column 'title'."
        raise unclear(table, "there is no column of titles", remedy)
    return (named or worded)[0]
