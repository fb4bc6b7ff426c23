"""Opening a file or a frame as a `Table`."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from cfrec_fast.data import ids
from cfrec_fast.data.readers import decoding, names
from cfrec_fast.data.readers.delimited import DelimitedTable
from cfrec_fast.data.readers.lists import read_lists
from cfrec_fast.data.readers.table import Table
from cfrec_fast.errors import InputError


@contextmanager
def open_table(source: Any, chosen: Iterable[object] = (), layout: str | None = "rows") -> Iterator[Table]:
    """Files are told apart by content, not by name. `chosen` are the columns that the caller asked for."""
    if not isinstance(source, str | os.PathLike):
        yield _frame(source)
        return
    name = os.fsdecode(source)
    if re.match(r"\w+://", name):
        raise InputError(f"Cannot read {name}: download it first, and give the file's path.")
    try:
        with TemporaryDirectory(prefix="cfrec-") as scratch:
            named = [one for one in chosen if isinstance(one, str)]
            yield _file(Path(name).expanduser(), Path(scratch), named, layout)
    except (OSError, pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error


def _file(path: Path, scratch: Path, chosen: list[str], layout: str | None) -> Table:
    name = str(path)
    if path.is_dir():
        if parts := _parquet_parts(path):
            return ParquetTable(parts, name)
        inside = ", ".join(sorted(file.name for file in islice(path.iterdir(), 12)))
        raise InputError(f"{name} is a folder. Name a file in it{': ' * bool(inside)}{inside}.")
    path = decoding.unpacked(path, scratch)
    start = decoding.head(path, 4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")
    if start.startswith(b"PAR1"):
        return ParquetTable([path], name)
    if re.match(rb'([#/`].*\n)*\s*(\[\s*)?\{\s*"', start):
        return JsonTable(decoding.as_utf8(path, name), name, chosen)
    decoding.check_line_lengths(path, name)
    path = decoding.as_utf8(path, name)
    lists = None if layout == "rows" else read_lists(path, name, sure=layout == "lists")
    return lists or DelimitedTable(path, name, chosen)


class FrameTable(Table):
    def __init__(self, labels: list[Any], columns: list[Any]) -> None:
        header = None if labels == list(range(len(labels))) else [str(label) for label in labels]
        super().__init__("The table", header, len(labels))
        self._columns = columns

    def _load(self, positions: list[int]) -> list[pa.ChunkedArray]:
        return [_to_arrow(self._columns[at]) for at in positions]


def _to_arrow(column: Any) -> pa.ChunkedArray:
    """Categories, UUIDs and Polars' string views become ordinary columns."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # numbers and text mixed
            column = ids.as_text(column)
    cells = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    if isinstance(cells.type, pa.BaseExtensionType):
        return pa.chunked_array([ids.as_text(cells.to_pylist())])
    if pa.types.is_dictionary(cells.type):
        chunks = [_to_arrow(chunk.dictionary).take(chunk.indices).combine_chunks() for chunk in cells.chunks]
        return pa.chunked_array(chunks, None if chunks else pa.string())
    return cells.cast(pa.large_string()) if cells.type in (pa.string_view(), pa.null()) else cells


def _frame(source: Any) -> FrameTable:
    # Ask the type: pandas gives its columns as attributes.
    if hasattr(type(source), "collect"):  # a lazy Polars frame
        source = source.collect()
    if hasattr(type(source), "iloc"):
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


def _parquet_parts(folder: Path) -> list[Path]:
    """The files of a folder and of its Hive partitions, with part 9 before part 10."""
    parts = [part for part in folder.glob("[!._]*") if part.suffix in (".parquet", ".parq", ".pq")]
    parts += [part for inner in folder.glob("*=*/") for part in _parquet_parts(inner)]
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))


class ParquetTable(Table):
    def __init__(self, parts: list[Path], name: str) -> None:
        from pyarrow import dataset, parquet

        schema = pa.unify_schemas(list(map(parquet.read_schema, parts)), promote_options="permissive")
        # Partitions are read as text, since a guessed type would turn the ID 0412 into 412.
        keys = re.findall(r"([^/=]+)=[^/]*/", str(parts[0]).removeprefix(name)) if Path(name).is_dir() else []
        self._keys = pa.schema([(key, pa.string()) for key in keys if key not in schema.names])
        self._dataset = dataset.dataset(
            list(map(str, parts)),
            pa.unify_schemas([schema, self._keys]),
            partitioning=dataset.partitioning(self._keys, flavor="hive"),
            partition_base_dir=name,
        )
        self._names = self._dataset.schema.names
        super().__init__(name, self._names, len(self._names))

    def is_typed(self, index: int) -> bool:
        return self._names[index] not in self._keys.names

    def _load(self, positions: list[int]) -> list[pa.ChunkedArray]:
        return list(map(_to_arrow, self._dataset.to_table([self._names[at] for at in positions]).columns))


class JsonTable(Table):
    """JSON Lines, or one array of objects. Arrow would round long IDs and refuse mixed types."""

    def __init__(self, path: Path, name: str, chosen: list[str]) -> None:
        self.name, self._path = name, path
        self._types: dict[str, set[type]] = {}
        # Only a whole pass finds every key. It keeps the columns that are likely to be asked for.
        self._cells = self._read(lambda key: key in chosen or names.known([key]) > 0)
        super().__init__(name, list(self._types), len(self._types))

    def is_typed(self, index: int) -> bool:
        return list(self._types.values())[index] <= {str, type(None)}

    def place(self, row: int) -> str:
        return f"record {row + 1}"

    def _load(self, positions: list[int]) -> list[pa.ChunkedArray]:
        keys = [list(self._types)[at] for at in positions]
        if absent := set(keys) - set(self._cells):
            self._cells |= self._read(absent.__contains__)
        return [pa.chunked_array(self._cells[key]) for key in keys]

    def _read(self, wanted: Callable[[str], bool]) -> dict[str, list[pa.Array]]:
        records, done = self._records(), 0
        chunks: dict[str, list[pa.Array]] = {}
        while batch := list(islice(records, 2**12)):
            for key in dict.fromkeys(key for record in batch for key in record):
                if key not in chunks and wanted(key):
                    chunks[key] = [pa.nulls(done, pa.string())]
                self._types.setdefault(key, set())
            for key, column in chunks.items():
                cells = [record.get(key) for record in batch]
                self._types[key].update(map(type, cells))
                column.append(ids.as_text(cells))
            done += len(batch)
        return chunks

    def _records(self) -> Iterator[dict[str, Any]]:
        with self._path.open(encoding="utf-8") as file:
            is_array = decoding.head(self._path, 4096).lstrip().startswith(b"[")
            for line, text in enumerate([file.read()] if is_array else file):
                try:
                    records = json.loads(text) if is_array else [json.loads(text)] if text.strip() else []
                except (ValueError, RecursionError) as error:
                    line += getattr(error, "lineno", 1) if is_array else 1
                    raise InputError(f"{self.name}, line {line} cannot be read as JSON.") from error
                if set(map(type, records)) - {dict}:
                    raise InputError(f"{self.name}, line {line + 1}: a record is not a JSON object.")
                yield from records
