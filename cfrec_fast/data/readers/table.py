"""What every source of rows looks like to the readers, whether it is a file or a frame."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.errors import InputError

SAMPLE_ROWS = 200


def is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", text) is not None


class Table(ABC):
    """Columns that are looked at first and loaded later, so that unused ones cost nothing."""

    name: str
    header: list[str] | None
    sample: list[list[str]]
    """For each column, the cells of the first rows that are not empty, as trimmed text."""
    separator = ""

    @abstractmethod
    def _load(self, types: Mapping[int, str]) -> list[pa.ChunkedArray]: ...

    def load(self, types: Mapping[int, str]) -> dict[int, "Column"]:
        """Load columns by position. Each one's SQL type is a guess that may speed up parsing."""
        return {
            index: Column(self, index, cells) for index, cells in zip(types, self._load(types), strict=True)
        }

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
        return self.cells.type in (pa.string(), pa.large_string())

    @cached_property
    def coded(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct cells and each row's place among them: cleaning then costs nothing per row."""
        if len(self.cells) == 0:
            return pa.array([], self.cells.type), np.empty(0, np.int32)
        chunks = pc.dictionary_encode(self.cells, null_encoding="encode").chunks
        return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])

    @cached_property
    def texts(self) -> pa.Array:
        """The distinct cells as trimmed text, empty where they are null."""
        return pc.utf8_trim_whitespace(self.coded[0].cast(pa.large_string()).fill_null(""))

    def rows_with(self, distinct: np.ndarray) -> np.ndarray:
        """Turn a mask over the distinct cells into a mask over the rows."""
        return distinct[self.coded[1]] if distinct.any() else np.zeros(len(self.cells), bool)

    def error(self, rows: np.ndarray, problem: str) -> InputError:
        """An error about the first row of the mask `rows`."""
        row = int(rows.argmax())
        where = f"{self.table.name}, {self.table.place(row)}, column {self.table.label(self.index)}"
        return InputError(f"{where}: {str(self.cells[row].as_py())[:80]!r} {problem}")


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Which of the texts match the whole pattern, in any letter case."""
    return pc.match_substring_regex(texts, f"(?i)^(?:{pattern})$").to_numpy(zero_copy_only=False)
