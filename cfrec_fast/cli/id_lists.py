"""Users and items as people name them on a command line: by ID, in a list, in a file or by title."""

import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from cfrec_fast.data import ids
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.readers.cells import blank_ids, read_ids
from cfrec_fast.data.readers.sources import open_table
from cfrec_fast.data.readers.titles import find_ids
from cfrec_fast.errors import InputError


def user_list(known: np.ndarray, given: Iterable[str], *, strangers: bool = False) -> Any:
    """With `strangers`, unknown users stay in the list, for a batch that gives them a row."""
    named = [user for text in given for user in _expand(known, text, "user")]
    if strangers and (ids.find(known, named, "user") < 0).any():
        return list(map(str, named))
    return known[ids.rows_of(known, named, "user")]


def item_list(data: Interactions, given: Iterable[str]) -> np.ndarray:
    named: list[Any] = []
    for text in given:
        titled = _by_title(data, text)
        named += _expand(data.item_ids, text, "item") if titled is None else [titled]
    return data.item_ids[data.item_rows(named)]


def removable_items(data: Interactions, given: list[str] | None, min_rating: float | None) -> Any:
    if given and min_rating is not None:
        raise InputError("Give --removable or --min-rating, not both.")
    if min_rating is not None:
        return lambda rating: rating >= min_rating
    return item_list(data, given) if given else None


def one_item(data: Interactions, text: str) -> Any:
    titled = _by_title(data, text)
    return data.item_ids[data.item_rows([text if titled is None else titled])[0]].item()


def _is_known(known: np.ndarray, text: str) -> bool:
    return ids.find(known, [text], "item")[0] >= 0


def _is_file(text: str) -> bool:
    return os.path.exists(text) and not os.path.isdir(text)  # noqa: PTH110, PTH112 (no error on a long text)


def _expand(known: np.ndarray, text: str, what: str) -> list[Any]:
    if _is_known(known, text):
        return [text]
    if not _is_file(text):
        return [part.strip() for part in text.split(",") if part.strip()] or [text]
    with open_table(text) as table:
        column = find_ids(table, known, what)
        distinct, rows = read_ids(column, ~blank_ids(column), what)
    return distinct[rows].tolist()


def _by_title(data: Interactions, text: str) -> Any:
    """The item with this title, or the only one whose title contains it. IDs and files come first."""
    numbers = re.fullmatch(r"[-\d, ]*", text)
    if data.titles is None or numbers or _is_known(data.item_ids, text) or _is_file(text):
        return None
    rows = np.flatnonzero(pc.equal(data.titles, text))
    if not len(rows):
        rows = np.flatnonzero(pc.match_substring(data.titles, text, ignore_case=True))
    if len(rows) > 1:
        some = "; ".join(f'{item} is "{data.title(item)}"' for item in data.item_ids[rows[:5]].tolist())
        raise InputError(f"{len(rows):,} titles match {text!r}. Give an ID: {some}.")
    if len(rows):
        return data.item_ids[rows[0]].item()
    if data.item_ids.dtype.kind == "i":
        raise InputError(f"{text!r} is no item ID, no part of a title and no file.")
    return None
