"""Opening a file or a frame as a `Table`."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from cfrec_fast import limits
from cfrec_fast.data.readers import decoding
from cfrec_fast.data.readers.database import QueryError, query
from cfrec_fast.data.readers.delimited import DelimitedTable
from cfrec_fast.data.readers.table import SAMPLE_ROWS, Table
from cfrec_fast.errors import InputError


@contextmanager
def open_table(source: Any, chosen: Iterable[object] = ()) -> Iterator[Table]:
    """Files are told apart by content, not by name. `chosen` are the columns that the caller asked for."""
    if not isinstance(source, str | os.PathLike):
        yield _frame(source)
        return
    name = os.fsdecode(source)
    if re.match(r"\w+://", name):
        raise InputError(f"Cannot read {name}: download it first, and give the file's path.")
    try:
        with TemporaryDirectory(prefix="cfrec-") as scratch:
            yield _file(
                Path(name).expanduser(), Path(scratch), [one for one in chosen if isinstance(one, str)]
            )
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error


def _file(path: Path, scratch: Path, chosen: list[str]) -> Table:
    name = str(path)
    if path.is_dir():
        if next(path.glob("*.parquet"), None):
            return ParquetTable(path, name)
        inside = ", ".join(sorted(file.name for file in islice(path.iterdir(), 12)))
        raise InputError(f"{name} is a folder. Name a file in it{': ' * bool(inside)}{inside}.")
    path = decoding.unpacked(path, scratch)
    if decoding.head(path, 4) == b"PAR1":
        return ParquetTable(path, name)
    path = decoding.as_utf8(path, name)
    if re.match(rb'(\xef\xbb\xbf)?([#/`].*\n)*\s*(\[\s*)?\{\s*"', decoding.head(path, 4096)):
        return JsonTable(path, name)
    return DelimitedTable(path, name, chosen)


def _sample(columns: Iterable[pa.ChunkedArray]) -> list[list[str]]:
    return [[str(cell).strip() for cell in column.to_pylist() if cell is not None] for column in columns]


def _simplified(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Categories and Polars' string views become ordinary columns."""
    if pa.types.is_dictionary(cells.type):
        chunks = [_simplified(chunk.dictionary).take(chunk.indices) for chunk in cells.chunks]
        return pa.chunked_array(chunks, None if chunks else pa.string())
    return cells.cast(pa.large_string()) if cells.type in (pa.string_view(), pa.null()) else cells


class FrameTable(Table):
    def __init__(self, labels: list[Any], columns: list[Any]) -> None:
        self.name, self._columns = "The table", columns
        self.header = None if labels == list(range(len(labels))) else [str(label) for label in labels]
        self.sample = _sample(_to_arrow(getattr(column, "iloc", column)[:SAMPLE_ROWS]) for column in columns)

    def _load(self, types: Mapping[int, str]) -> list[pa.ChunkedArray]:
        return [_to_arrow(self._columns[index]) for index in types]


def _to_arrow(column: Any) -> pa.ChunkedArray:
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # numbers and text mixed
            column = pa.array([None if cell is None else str(cell) for cell in column])
    return _simplified(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)


def _frame(source: Any) -> FrameTable:
    if hasattr(source, "collect"):  # a lazy Polars frame
        source = source.collect()
    if hasattr(source, "iloc"):
        if source.ndim == 1 or any(source.index.names):
            source = source.reset_index(allow_duplicates=True)
        return FrameTable(list(source.columns), [column for _, column in source.items()])
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return FrameTable(list(range(source.shape[1])), list(source.T))
    try:
        if isinstance(source, list) and source and isinstance(source[0], Mapping):
            labels = list(dict.fromkeys(label for row in source for label in row))
            return FrameTable(labels, [[row.get(label) for row in source] for label in labels])
        if isinstance(source, list) and all(isinstance(row, tuple | list) for row in source):
            columns = [list(column) for column in zip(*source, strict=True)]
            return FrameTable(list(range(len(columns))), columns)
        table = pa.table(source)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read this {type(source).__name__}. Give a path, a pandas, Polars or Arrow table, "
            "or a list of rows of equal length."
        ) from error
    return FrameTable(table.column_names, table.columns)


class ParquetTable(Table):
    def __init__(self, path: Path, name: str) -> None:
        from pyarrow.dataset import dataset

        self.name, self._dataset = name, dataset(path, format="parquet")
        self.header = self._dataset.schema.names
        self.sample = _sample(self._dataset.head(SAMPLE_ROWS).columns)

    def _load(self, types: Mapping[int, str]) -> list[pa.ChunkedArray]:
        table = self._dataset.to_table(columns=[self._dataset.schema.names[index] for index in types])
        return [_simplified(column) for column in table.columns]


class JsonTable(Table):
    """JSON Lines, or one array of objects."""

    def __init__(self, path: Path, name: str) -> None:
        if decoding.head(path, 3) == b"\xef\xbb\xbf":
            content, path = path.read_bytes()[3:], path.with_name("unmarked")
            path.write_bytes(content)
        self.name, self._path = name, path
        self._first = self._query("", f"limit {SAMPLE_ROWS}")
        self.header, self.sample = self._first.column_names, _sample(self._first.columns)

    def is_typed(self, index: int) -> bool:
        return self._first.schema.types[index] in (pa.string(), pa.large_string())

    def place(self, row: int) -> str:
        return f"record {row + 1}"

    def _load(self, types: Mapping[int, str]) -> list[pa.ChunkedArray]:
        # As text, since a type guessed from the first records would round or refuse later ones.
        schema = self._first.schema
        wanted = {schema.names[at]: "VARCHAR" + "[]" * pa.types.is_list(schema.types[at]) for at in types}
        return self._query(", columns = ?", "", wanted).columns

    def _query(self, options: str, rest: str, *parameters: Any) -> pa.Table:
        options += f", hive_partitioning = false, maximum_object_size = {limits.LIMITS['line length']}"
        try:
            return query(f"from read_json(?{options}) {rest}", str(self._path), *parameters)
        except QueryError as error:
            cause = str(error).partition("\n")[0].replace(f' in file "{self._path}"', "").partition("Try ")[0]
            raise InputError(
                f"{self.name} cannot be read as JSON: {cause.partition(': ')[2].strip()}"
            ) from error
