"""CSV and its relatives. DuckDB finds the separator and parses; this file finds where the table starts."""

import csv
import re
import shutil
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, compress, count, islice
from mmap import ACCESS_READ, mmap
from pathlib import Path

import pyarrow as pa

from cfrec_fast import limits
from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers import names
from cfrec_fast.data.readers.database import QueryError, query
from cfrec_fast.data.readers.plain_numbers import parse_plain_numbers
from cfrec_fast.data.readers.table import SAMPLE_ROWS, Table, is_number
from cfrec_fast.errors import InputError

_LINE_LIMIT = limits.LIMITS["line length"]
_MOST_TITLE_ROWS = 30
_LONG_CELL = re.compile(r'([^\x1f"\n]{1000})[^\x1f"\n]+')


class DelimitedTable(Table):
    def __init__(self, path: Path, name: str, expected: Iterable[str] = ()) -> None:
        """`expected` are column names that the caller chose, by which a header can be told."""
        self._path, self.name, self._quoted = path, name, True
        self.separator = self._find_separator()
        if self.separator == " ":
            self._rewrite()
        rows = [row for _, row in islice(self._records(), SAMPLE_ROWS)]
        rows = [[cell.strip() for cell in row] for row in rows]
        start, has_header = _find_start(rows, set(map(names.plain, expected)))
        if above := sum(map(any, rows[:start])):
            note(f"{name}: skipped {counted(above, 'line')} above the table.")
        self.header = rows[start] if has_header else None
        if not has_header and _could_be_names(rows[start:]):
            note(f"{name}: the first row, {rows[start][:5]}, is read as data and not as a header.")
        self._skip = start + has_header
        body = [row for row in rows[self._skip :] if any(row)]
        self._width = len(self.header) if self.header else _usual_width(body)
        self.sample = [[row[at] for row in body if at < len(row) and row[at]] for at in range(self._width)]
        while not self.header and self.sample and not self.sample[-1]:
            self.sample.pop()

    def is_typed(self, index: int) -> bool:
        return False

    def place(self, row: int) -> str:
        with self._path.open(encoding="utf-8-sig") as file:
            lines: Iterator[int]
            if self._has_quotes():
                lines = (line for line, cells in islice(self._records(), self._skip, None) if cells)
            else:  # a record is a line, and lines are counted much faster
                lines = compress(count(self._skip + 1), map("\n".__ne__, islice(file, self._skip, None)))
            return f"line {next(islice(lines, row, None), '?')}"

    def _load(self, types: Mapping[int, str]) -> list[pa.ChunkedArray]:
        if (
            len(self.separator) == 1
            and self._skip <= 1
            and (columns := parse_plain_numbers(self._path, self.separator, self._skip, self._width, types))
        ):
            return columns
        with suppress(QueryError):
            return self._parse(types, tidy=True)
        self._rewrite()
        as_text = dict.fromkeys(types, "VARCHAR")
        try:
            columns = self._parse(as_text, tidy=False)
            if not (line := self._unclosed_quote()):
                return columns
            fault = f"Line: {line}, quote"
        except QueryError as error:
            fault = str(error).partition("Possible")[0]
        if "quote" in fault and self._quoted and self.separator not in ",;":
            self._quoted = False  # "Weird Al" Yankovic, in a format that has no quoting
            return self._load(as_text)
        raise self._explain(fault)

    def _parse(self, types: Mapping[int, str], *, tidy: bool) -> list[pa.ChunkedArray]:
        """A tidy file is parsed in parallel. DuckDB pads short rows on one thread only."""
        quote = '"' * self._quoted
        return query(
            f"""select {", ".join(f"c{index}" for index in types)} from read_csv(
                ?, columns = ?, delim = ?, quote = '{quote}', escape = '{quote}', skip = {self._skip},
                auto_detect = false, header = false, hive_partitioning = false, strict_mode = true,
                max_line_size = {_LINE_LIMIT}, parallel = {tidy}, null_padding = {not tidy})""",
            str(self._path),
            {f"c{index}": types.get(index, "VARCHAR") for index in range(self._width)},
            self.separator,
        ).columns

    def _explain(self, fault: str) -> InputError:
        if "Maximum line size" in fault:
            return self._too_long()
        if "Expected Number of Columns" in fault:
            for line, cells in islice(self._records(), self._skip, None):
                if any(cells[self._width :]):
                    return InputError(
                        f"{self.name}, line {line} has {len(cells)} fields, not {self._width}. "
                        f"Put double quotes around cells that contain {self.separator!r}."
                    )
        where = "".join(f", line {number}" for number in re.findall(r"Line: (\d+)", fault)[:1])
        cause = "a double quote is not closed" if "quote" in fault else fault[:200]
        return InputError(f"{self.name}{where} cannot be read: {cause}.")

    def _unclosed_quote(self) -> int | None:
        """The line of a quote that runs to the end of the file. When padding, DuckDB takes it for a cell."""
        if not self._has_quotes():
            return None
        line, cells = deque(self._records(ending=("\n", "\n")), maxlen=1)[0]
        return line if cells else None

    def _has_quotes(self) -> bool:
        with self._path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            return self._quoted and content.find(b'"') >= 0

    def _too_long(self) -> InputError:
        return InputError(f"{self.name} has a line longer than the limit of {_LINE_LIMIT:,} bytes.")

    def _lines(self) -> Iterator[str]:
        with self._path.open(encoding="utf-8-sig") as file:
            while line := file.readline(_LINE_LIMIT + 1):
                if len(line) > _LINE_LIMIT:
                    raise self._too_long()
                yield line

    def _records(self, ending: Iterable[str] = ()) -> Iterator[tuple[int, list[str]]]:
        """Each record with the line it starts on, which DuckDB does not tell."""
        # The csv module takes one character for a separator, and refuses very long cells.
        lines = (line.replace(self.separator, "\x1f") for line in chain(self._lines(), ending))
        lines = (_LONG_CELL.sub(r"\1", line) if len(line) > 10_000 else line for line in lines)
        reader = csv.reader(lines, delimiter="\x1f", quotechar='"' if self._quoted else "\x1e")
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error:  # a quote that never ends
            yield line, ['"']

    def _find_separator(self) -> str:
        lines = [line.strip(" \n") for line in islice(self._lines(), SAMPLE_ROWS)]
        lines = [line for line in lines if line.strip() and not line.startswith("#")] or [""]
        if 2 * sum(bool(re.match(r"[^,;|\t]+::", line)) for line in lines) > len(lines):
            return "::"
        if 2 * sum(bool(re.search(r"[,;|\t]", line)) for line in lines) < len(lines) and " " in lines[-1]:
            return " "
        sample = self._path.with_name("sample")
        sample.write_text("\n".join(lines) + "\n", "utf-8")
        for options in "", ", ignore_errors = true":
            with suppress(QueryError):
                sniffed = query(f"from sniff_csv(?, all_varchar = true{options})", str(sample)).to_pylist()[0]
                if len(sniffed["Columns"]) > 1:
                    return sniffed["Delimiter"]
        return max(",;|\t", key=lambda separator: sum(separator in line for line in lines))

    def _rewrite(self) -> None:
        """Continue with a copy that has one kind of line end, and no runs of separating spaces."""
        copy = self._path.with_name("rewritten")
        if self._path == copy:
            return
        with self._path.open(encoding="utf-8-sig") as file, copy.open("w", encoding="utf-8") as out:
            if self.separator != " ":
                shutil.copyfileobj(file, out, 2**20)
            while block := file.read(2**20) + file.readline():
                while "  " in block:
                    block = block.replace("  ", " ")
                out.write(block.replace("\n ", "\n").replace(" \n", "\n").strip(" "))
        self._path = copy


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _could_be_names(rows: list[list[str]]) -> bool:
    """Whether the first row is pandas' column numbers, or only words that never come back."""
    if len(rows) < 2 or len(first := rows[0]) < 2:
        return False
    below = {cell for row in rows[1:] for cell in row}
    return first == list(map(str, range(len(first)))) or not any(is_number(c) or c in below for c in first)


def _find_start(rows: list[list[str]], expected: set[str]) -> tuple[int, bool]:
    """The record where the table starts, below any title, and whether that is a header."""
    width = _usual_width(rows)
    wide = [at for at, row in enumerate(rows) if sum(map(bool, row)) >= min(2, width) > 0][:_MOST_TITLE_ROWS]
    if not wide:
        return 0, False

    def familiar(at: int) -> int:
        named = sum(names.plain(cell) in expected for cell in rows[at])
        return 0 if is_number(rows[at][0]) else max(names.known(rows[at]), named)

    full = [at for at in wide if len(rows[at]) >= width and not rows[at][0].startswith("#")] or wide
    numeric = [at for at in full if sum(map(is_number, rows[at])) >= min(2, width - 1)]
    above = [at for at in wide if not numeric or at < numeric[0]]
    if above and familiar(header := max(above, key=familiar)) >= 2:
        if rows[header][0] == "#" and len(rows[header]) > width:
            del rows[header][0]
        return header, True
    first, below = rows[full[0]], [rows[at] for at in full[1:]]
    if any(map(is_number, first)):
        return full[0], False
    over_numbers = any(
        cell and below and all(at < len(row) and is_number(row[at]) for row in below[:3])
        for at, cell in enumerate(first)
    )
    return full[0], over_numbers or familiar(full[0]) > 0
