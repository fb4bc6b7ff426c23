"""What every source of rows looks like to the readers, whether it is a file or a frame."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.errors import InputError

MISSING = r"|n/?a|#n/a|<na>|nan|nat|null|none|nil|\\n|[-–—?.]"
NUMBER = r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?"


def is_number(text: str) -> bool:
    return re.fullmatch(NUMBER, text) is not None


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Which of the texts match the whole pattern, in any letter case."""
    return pc.match_substring_regex(texts, f"(?i)^(?:{pattern})$").to_numpy(zero_copy_only=False)


class Table(ABC):
    """Columns that are loaded when asked for. Rules look at whole columns, so a row's place never matters."""

    separator = ""

    def __init__(self, name: str, header: list[str] | None, width: int) -> None:
        self.name, self.header, self.width = name, header, width
        self.loaded: dict[int, Column] = {}

    @abstractmethod
    def _load(self, positions: list[int]) -> list[pa.ChunkedArray]: ...

    def load(self, positions: Iterable[int]) -> dict[int, "Column"]:
        positions = list(dict.fromkeys(positions))
        if new := [at for at in positions if at not in self.loaded]:
            self.loaded |= {
                at: Column(self, at, cells) for at, cells in zip(new, self._load(new), strict=True)
            }
        return {at: self.loaded[at] for at in positions}

    def column(self, position: int) -> "Column":
        return self.load([position])[position]

    def place(self, row: int) -> str:
        """Where the user finds this row of the loaded columns."""
        return f"row {row + 1}"

    def is_typed(self, index: int) -> bool:
        """Whether text in this column is meant as text, even if it spells a number."""
        return True

    def label(self, index: int) -> str:
        return repr(self.header[index]) if self.header else str(index)


@dataclass
class Column:
    table: Table
    index: int
    cells: pa.ChunkedArray

    @property
    def is_text(self) -> bool:
        return self.cells.type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(self.cells.type)

    @cached_property
    def coded(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct cells and each row's place among them: cleaning then costs nothing per row."""
        cells = self.cells
        if len(cells) == 0:
            return pa.array([], pa.string()), np.empty(0, np.int32)
        if pa.types.is_nested(cells.type) or cells.type in (pa.binary(), pa.large_binary()):
            cells = pa.chunked_array([[str(cell or "") for cell in cells.to_pylist()]])
        if pa.types.is_dictionary(cells.type):
            chunks = cells.unify_dictionaries().chunks
        else:
            chunks = pc.dictionary_encode(cells, null_encoding="encode").chunks
        return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])

    @cached_property
    def texts(self) -> pa.Array:
        """The distinct cells as trimmed text, empty where they are null."""
        return pc.utf8_trim_whitespace(self.coded[0].cast(pa.large_string()).fill_null(""))

    @cached_property
    def integers(self) -> pa.ChunkedArray | None:
        """The cells if all are plainly integers. Most times are, and too many differ to list them."""
        if pa.types.is_integer(self.cells.type):
            return self.cells.cast(pa.int64(), safe=False)
        if self.cells.type == pa.string() and pc.all(pc.ascii_is_decimal(self.cells)).as_py():
            with suppress(pa.ArrowInvalid):  # beyond int64
                return self.cells.cast(pa.int64())
        return None

    @property
    def is_empty(self) -> bool:
        if not self.is_text:
            return self.cells.null_count == len(self.cells)
        return self.integers is None and bool(matches(self.texts, "").all())

    def mostly(self, pattern: str) -> bool:
        """Whether over half of the cells that are not missing match."""
        filled = ~matches(self.texts, MISSING)
        found = matches(self.texts, pattern) & filled
        return found.any() and 2 * self.rows_with(found).sum() > self.rows_with(filled).sum()

    def where(self, pattern: str) -> np.ndarray:
        """The rows whose cell is text that matches."""
        return (
            self.rows_with(matches(self.texts, pattern)) if self.is_text else np.zeros(len(self.cells), bool)
        )

    def rows_with(self, distinct: np.ndarray) -> np.ndarray:
        """Turn a mask over the distinct cells into a mask over the rows."""
        return distinct.take(self.coded[1]) if distinct.any() else np.zeros(len(self.cells), bool)

    def error(self, rows: np.ndarray, problem: str) -> InputError:
        """An error about the first row of the mask `rows`."""
        row = int(rows.argmax())
        where = f"{self.table.name}, {self.table.place(row)}, column {self.table.label(self.index)}"
        return InputError(f"{where}: {str(self.cells[row].as_py())[:80]!r} {problem}")
