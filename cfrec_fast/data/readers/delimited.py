"""CSV and its relatives. Arrow reads the cells as text; this file finds the separator and the first row."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from cfrec_fast import limits
from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers import decoding, names, quotes
from cfrec_fast.data.readers.table import MISSING, Column, Table, is_number
from cfrec_fast.errors import InputError

_MOST_TITLE_ROWS = 30
_SHORT_CELL = 7  # characters. Longer cells, such as times, seldom repeat enough to gain from a dictionary.
_BLOCK = limits.LIMITS["line length"] + 2  # Arrow needs a line end in each


class DelimitedTable(Table):
    def __init__(self, path: Path, name: str, expected: Iterable[str] = ()) -> None:
        """`expected` are column names that the caller chose, by which a header can be told."""
        self.name, self._path, self.separator = name, path, _find_separator(decoding.first_lines(path))
        self._mark = self.separator.replace("::", "\x1f")  # Arrow takes one character
        self._has_quotes, self._row_per_line = decoding.mapped(path).find(b'"') >= 0, True
        self._make_regular()
        head = list(islice(self._records(decoding.mapped(self._path)), decoding.HEAD))
        rows = [[cell.strip() for cell in row] for _, row in head]
        start, has_header = _find_start(rows, set(map(names.plain, expected)))
        if above := sum(map(any, rows[:start])):
            note(f"{name}: skipped {counted(above, 'line')} above the table.")
        self._skip = start + has_header
        self._body, self._offset = rows[self._skip :], head[self._skip - 1][0] if self._skip else 0
        header = rows[start] if has_header else None
        super().__init__(
            name, header, _usual(len(row) for row in ([header] if header else self._body) if any(row))
        )
        if self.width and not header:
            if _could_be_names(self._body):
                note(f"{name}: the first row, {rows[start][:5]}, is read as data and not as a header.")
            self.loaded = {at: Column(self, at, cells) for at, cells in enumerate(self._load(None))}

    def is_typed(self, index: int) -> bool:
        return False

    def place(self, row: int) -> str:
        if self._row_per_line:
            return f"line {self._skip + row + 1}"
        above = islice(self._records(decoding.mapped(self._path)), self._skip + row)
        return "line " + str(1 + sum(1 + "".join(cells).count("\n") for _, cells in above))

    def _make_regular(self) -> None:
        """Continue with a copy, if the separator or the quotes need one."""
        if self.separator in ("::", " "):
            content = self._path.read_bytes().replace(self.separator.encode(), self._mark.encode())
            if self.separator == " ":
                while b"  " in content:
                    content = content.replace(b"  ", b" ")
                content = content.replace(b"\n ", b"\n").replace(b" \n", b"\n").replace(b" \r", b"\r")
            self._path = self._path.with_name("separated")
            self._path.write_bytes(content.strip(b" "))
        if not self._has_quotes:
            return
        # Often only the header is quoted, so the check ends with the last line that is.
        whole = decoding.mapped(self._path)
        end = whole.find(b"\n", whole.rfind(b'"')) + 1
        if not quotes.are_plain(decoding.as_one_cell(self._path, end or None), self._mark):
            text = quotes.mended(self._path.read_text("utf-8"), self._mark, self.name)
            self._path, self._row_per_line = self._path.with_name("mended"), False
            self._path.write_text(text, "utf-8")

    def _records(self, content: Any) -> Iterator[tuple[int, list[str]]]:
        """Where each record ends, and its cells. For the first rows and for those that Arrow hands back."""
        cells = []
        pattern = rf"(?:({quotes.QUOTED})|([^{self._mark}\r\n]*))(?:([{self._mark}])|\r?\n|\r|\Z)"
        for cell in re.finditer(pattern.encode(), content):
            cells.append((cell[1][1:-1].replace(b'""', b'"') if cell[1] else cell[2]).decode())
            if not cell[3]:
                yield cell.end(), cells
                cells = []

    def _load(self, positions: list[int] | None) -> list[pa.ChunkedArray]:
        """Short rows are filled up with empty cells. None asks for as many columns as most rows have."""
        wanted = list(range(self.width)) if positions is None else positions
        if self._offset == self._path.stat().st_size:
            return [pa.chunked_array([], pa.string()) for _ in wanted]
        long = {at for row in self._body for at, cell in enumerate(row) if len(cell) > _SHORT_CELL}
        with suppress(pa.ArrowInvalid):
            coded = pa.dictionary(pa.int32(), pa.string())
            return self._parse({at: pa.string() if at in long else coded for at in wanted}).columns

        rows: dict[int, list[str]] = {}

        def set_aside(row: Any) -> str:
            rows[row.number - 1] = next(self._records(row.text.encode()))[1]
            return "skip"

        even = self._parse(dict.fromkeys(wanted, pa.string()), set_aside)
        if positions is None:
            usual = _usual([len(row) for row in rows.values() if len(row) > 1] + [self.width] * len(even))
            if usual > 1 and usual != self.width:
                self.width = usual
                return self._load(list(range(usual)))
        for at, row in rows.items():
            if "".join(row[self.width :]).strip():
                raise InputError(
                    f"{self.name}, {self.place(at)} has {len(row)} fields, not {self.width}. "
                    f"Put double quotes around cells that contain {self.separator!r}."
                )
        is_uneven = np.zeros(len(even) + len(rows), bool)
        is_uneven[list(rows)] = True
        order = np.where(is_uneven, len(even) + is_uneven.cumsum(), (~is_uneven).cumsum()) - 1
        filled = ([row[at] if at < len(row) else "" for row in rows.values()] for at in wanted)
        return [
            pa.chunked_array([*cells.chunks, more], pa.string()).take(order)
            for cells, more in zip(even.columns, filled, strict=True)
        ]

    def _parse(self, types: dict[int, pa.DataType], on_uneven: Any = None) -> pa.Table:
        """Arrow tells the numbers of uneven rows on one thread only."""
        labels = list(map(str, range(self.width)))
        return csv.read_csv(
            pa.memory_map(str(self._path)).read_buffer()[self._offset :],
            csv.ReadOptions(column_names=labels, use_threads=on_uneven is None, block_size=_BLOCK),
            csv.ParseOptions(
                delimiter=self._mark,
                quote_char=self._has_quotes and '"',
                newlines_in_values=not self._row_per_line,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            csv.ConvertOptions(
                column_types={labels[at]: kind for at, kind in types.items()},
                include_columns=[labels[at] for at in types],
                check_utf8=False,
            ),
        )


def _usual(numbers: Iterable[int]) -> int:
    counts = Counter(numbers)
    return max(counts, key=lambda number: (counts[number], number), default=0)


def _find_separator(lines: list[str]) -> str:
    """The mark that most lines hold equally often, and of two such the one that comes first in them."""
    text = "\n".join(line for line in lines if not line.startswith("#"))
    text = re.sub(rf"(?<![^,;|\t\n :]){quotes.QUOTED}(?![^,;|\t\n :])", "_", text)
    lines = [line.strip(" ") for line in text.split("\n") if line.strip()] or [""]
    spaced = [line for line in lines if re.match(r"\d+ +\d+ |[^,;|\t]* [^,;|\t]*$", line)]
    firsts = Counter(mark for line in lines for mark in re.findall(r"::|[,;|\t]", line)[:1])
    if 2 * (len(spaced) - firsts["::"]) > len(lines):
        return " "

    def evenness(mark: str) -> tuple[int, int]:
        counts = Counter(line.count(mark) for line in lines if mark in line)
        return max(counts.values(), default=0) + firsts[mark], counts.total()

    return max((",", "\t", ";", "|", "::"), key=evenness)


def _could_be_names(rows: list[list[str]]) -> bool:
    """Whether the first row is pandas' column numbers, or only words that never come back."""
    if len(rows) < 2 or len(first := rows[0]) < 2:
        return False
    below = {cell for row in rows[1:] for cell in row}
    return first == list(map(str, range(len(first)))) or not any(is_number(c) or c in below for c in first)


def _find_start(rows: list[list[str]], expected: set[str]) -> tuple[int, bool]:
    """The record where the table starts, below any title, and whether that is a header."""
    width = _usual(len(row) for row in rows if any(row))
    least = 2 if 2 * sum(any(row[1:]) for row in rows) >= sum(map(any, rows)) else 1  # 1 in a list of IDs
    wide = [at for at, row in enumerate(rows) if sum(map(bool, row)) >= least][:_MOST_TITLE_ROWS]
    if not wide:
        return 0, False

    def familiar(at: int) -> int:
        named = sum(names.plain(cell) in expected for cell in rows[at])
        return 0 if is_number(rows[at][0]) else max(names.known(rows[at]), named)

    full = [at for at in wide if len(rows[at]) >= width and not rows[at][0].startswith("#")] or wide
    numeric = [at for at in full if sum(map(is_number, rows[at])) >= max(1, min(least, width - 1))]
    above = [at for at in wide if not numeric or at < numeric[0]]
    if above and familiar(header := max(above, key=familiar)) >= least:
        if rows[header][0] == "#" and len(rows[header]) > width:
            del rows[header][0]
        return header, True
    first, below = rows[full[0]], [rows[at] for at in full[1:]]
    over_numbers = any(
        not re.fullmatch(MISSING, cell.lower()) and all(at < len(r) and is_number(r[at]) for r in below[:3])
        for at, cell in enumerate(first if below else ())
    )
    if not any(map(is_number, first)) and (over_numbers or familiar(full[0])):
        return full[0], True
    # A short row of data is no title.
    return next((at for at in range(full[0]) if is_number(rows[at][0].rstrip(":"))), full[0]), False
