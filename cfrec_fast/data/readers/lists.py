"""A line for each user: the user's ID and then their items, oldest first."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data.notes import note
from cfrec_fast.data.readers import decoding, names
from cfrec_fast.data.readers.table import Table, matches

_BETWEEN = r"""[\s,;:|"'\[\]]+"""
_ID = r"[a-z_]*\d\w*"
_WIDEST_ROW = 4  # user, item, rating, time


class ListTable(Table):
    """The same events with a row for each."""

    def __init__(self, name: str, lists: pa.Array, first_line: int) -> None:
        super().__init__(name, ["user", "item"], 2)
        self._cells, self._first_line = lists.flatten(), first_line
        self._starts = lists.offsets.to_numpy()
        self._items = np.delete(np.arange(len(self._cells)), self._starts[:-1])
        self._lines = pc.list_parent_indices(lists).to_numpy()[self._items]

    def _load(self, positions: list[int]) -> list[pa.ChunkedArray]:
        rows = self._starts[self._lines], self._items
        return [pa.chunked_array([self._cells.take(rows[at])]) for at in positions]

    def is_typed(self, index: int) -> bool:
        return False

    def place(self, row: int) -> str:
        return f"line {self._first_line + self._lines[row]}"


def read_lists(path: Path, name: str, *, sure: bool) -> ListTable | None:
    """Unless the caller is `sure`, only if all cells are IDs, no user repeats, and lines differ in length."""
    head = decoding.first_lines(path)
    start = next((at for at, line in enumerate(head) if re.match(rf"(?i)[\s\"]*{_ID}", line)), 0)
    above = re.split(r"[\s,;|]+", " ".join(head[:start]))
    if not sure and (
        any(names.best(above[1:], role) for role in ("ratings", "counts", "timestamp"))
        or not _are_lists(_split(head[start:]), whole=False)
    ):
        return None
    lists = _split(path.read_text("utf-8").split("\n")[start:])
    if not sure:
        if not _are_lists(lists, whole=True):
            return None
        note(f"{name}: each line is read as a user and their items. If not, give layout='rows'.")
    return ListTable(name, lists, start + 1)


def _split(lines: list[str]) -> pa.Array:
    spaced = pc.replace_substring_regex(pa.array(lines, pa.large_string()), _BETWEEN, " ")
    return pc.split_pattern(pc.utf8_trim_whitespace(spaced), " ")


def _are_lists(lists: pa.Array, *, whole: bool) -> bool:
    """The first lines of a file that is sorted by length may all be alike."""
    lists = lists.filter(pc.not_equal(pc.list_element(lists, 0), ""))
    lengths = set(pc.list_value_length(lists).to_pylist())
    return (
        len(lengths) + (max(lengths, default=0) > _WIDEST_ROW) * (1 if whole else 2) > 2
        and len(pc.list_element(lists, 0).unique()) == len(lists)
        and bool(matches(lists.flatten().unique(), _ID).all())
    )
