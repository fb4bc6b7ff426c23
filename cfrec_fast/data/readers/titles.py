"""Files that describe items or users: their IDs, and the items' titles."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data import ids
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers import names
from cfrec_fast.data.readers.cells import blank_ids, read_ids
from cfrec_fast.data.readers.roles import unclear
from cfrec_fast.data.readers.sources import open_table
from cfrec_fast.data.readers.table import NUMBER, Column, Table
from cfrec_fast.data.readers.times import holds_times
from cfrec_fast.errors import InputError


def find_ids(table: Table, known: np.ndarray, what: str) -> Column:
    """The column of user or item IDs: the one named so, or else the first."""
    header = table.header or [""] * table.width
    named = [at for at in names.best(header, what) if not names.best([header[at]], "title")]
    sure = [at for at in named if names.is_bookkeeping(header[at])]
    first = [at for at, name in enumerate(header) if name and not names.plain(name).startswith("unnamed")]
    places = sure + names.best(header, "id") or [*named, *first, *range(table.width)][:1]
    rivals = list(table.load(places).values())
    if all(column.is_empty for column in rivals):
        raise InputError(f"{table.name} holds no {what}s.")
    if len(rivals) == 1:
        return rivals[0]
    # A column of row numbers can cover the IDs by chance, so the name counts unless it fits far worse.
    covered = [len(np.setdiff1d(_rows(column, known, what), -1)) for column in rivals]
    best = rivals[np.argmax(covered)]
    if covered[0] >= 0.75 * max(covered):
        return rivals[0]
    labels = f"{table.label(best.index)} fits more {what}s than {table.label(rivals[0].index)}"
    if covered[0] and max(covered) < len(known):
        raise unclear(table, f"two columns could be the ID: {labels}", "Rename or remove the wrong one.")
    note(f"{table.name}: {labels}, so it is taken for the ID.")
    return best


def _rows(column: Column, known: np.ndarray, what: str) -> np.ndarray:
    kept = ~blank_ids(column)
    listed, places = read_ids(column, kept, what)
    rows = np.full(len(kept), -1)
    rows[kept] = ids.find(known, listed, what)[places]
    return rows


def rows_described(column: Column, known: np.ndarray, what: str) -> np.ndarray:
    """For each row of the file, the row of its ID in `known`, or -1."""
    rows = _rows(column, known, what)
    if rows.max(initial=-1) < 0:
        listed = read_ids(column, ~blank_ids(column), what)[0]
        raise InputError(
            f"{column.table.name} describes none of the {what}s: column {column.table.label(column.index)} "
            f"has IDs such as {listed[:3].tolist()}, and the interactions have {known[:3].tolist()}."
        )
    return rows


def titles_beside(
    column: Column, rows: np.ndarray | slice, items: np.ndarray, n_items: int
) -> pa.Array | None:
    """Titles that stand beside the interactions: each item's most frequent one."""
    titled = ~column.where("")[rows]
    texts, codes = column.texts.unique().sort(), column.coded[1][rows][titled]
    codes = pc.index_in(column.texts, texts).to_numpy()[codes]
    pairs, counts = np.unique(items[titled].astype(np.int64) << 32 | codes, return_counts=True)
    owners = pairs >> 32
    if 2 * np.sum(np.bincount(owners) > 1) > np.sum(np.bincount(owners, counts) > 1):
        note(f"{column.table.name}: the titles differ within an item, so they are not taken for the items'.")
        return None
    chosen, order = np.full(n_items, -1), counts.argsort(kind="stable")
    chosen[owners[order]] = pairs[order] & 0xFFFFFFFF
    return texts.take(pa.array(chosen, mask=chosen < 0)).fill_null("")


def add_titles(data: Interactions, source: Any) -> Interactions:
    """Take titles from a file, a frame or a mapping from item ID to title."""
    if hasattr(source, "iloc") and source.ndim == 1:
        source = source.to_dict()
    if isinstance(source, Mapping) and all(isinstance(title, str) for title in source.values()):
        source = pa.table({"item": ids.as_column(list(source), "item"), "title": list(source.values())})
    with open_table(source) as table:
        key = find_ids(table, data.item_ids, "item")
        title = _find_titles(table, key.index)
        rows = rows_described(key, data.item_ids, "item")
        texts = title.texts.take(title.coded[1]).to_pylist()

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


def _find_titles(table: Table, key: int) -> Column:
    others, header = [at for at in range(table.width) if at != key], table.header or []
    if named := [at for role in ("title", "name", "item") for at in names.best(header, role) if at != key]:
        return table.column(named[0])
    unnamed = [at for at in others if not names.known(header[at : at + 1])]
    if not names.best(table.header, "user"):  # such as the ratings, by mistake
        for column in table.load(unnamed).values():
            if not holds_times(column) and column.mostly("(?s).+") and not column.mostly(NUMBER):
                return column
    remedy = "items= takes a file of item IDs and titles. If this is one, name that column 'title'."
    raise unclear(table, "there is no column of titles", remedy)
