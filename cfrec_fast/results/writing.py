"""A table of results as Parquet, CSV or JSON Lines."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from cfrec_fast.atomic import replacing
from cfrec_fast.errors import InputError
from cfrec_fast.results.cells import id_cells, list_cells
from cfrec_fast.results.columns import ITEM_COLUMNS

FORMAT_VERSION = 2
METADATA_KEY = b"cfrec_fast"
_FORMATS = {".parquet": "parquet", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
ROWS_AT_ONCE = 8192


def shard_name(index: int, count: int) -> str:
    """The count is in the name, so that a reader can tell an unfinished data set."""
    return f"part-{index + 1:06d}-of-{count:06d}.parquet"


def format_of(path: str | os.PathLike[str]) -> str:
    if found := _FORMATS.get(Path(path).suffix.lower()):
        return found
    raise InputError(f"Cannot tell which format {path} should have: end it in .parquet, .csv or .jsonl.")


def write_table(table: pa.Table, path: str | os.PathLike[str], about: Mapping[str, Any]) -> None:
    """Write atomically. Only Parquet has a place for `about`."""
    kind = format_of(path)
    with replacing(path) as temporary:
        if kind == "parquet":
            metadata = {METADATA_KEY: json.dumps({"format": FORMAT_VERSION, **about})}
            table = table.replace_schema_metadata(metadata)
            pq.write_table(table, temporary, compression="zstd", write_page_checksum=True)
        elif kind == "csv":
            _write_csv(table, temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(json_lines(table))


def json_lines(table: pa.Table) -> Iterator[str]:
    for batch in table.to_batches(ROWS_AT_ONCE):
        short = pa.record_batch(list(map(_with_short_numbers, batch.columns)), batch.column_names)
        yield from (json.dumps(row) + "\n" for row in short.to_pylist())


def _write_csv(table: pa.Table, path: Path) -> None:
    def cells(name: str, values: pa.ChunkedArray) -> pa.Array:
        values = values.combine_chunks()
        if pa.types.is_list(values.type):
            return list_cells(values)
        return id_cells(values) if name in ("user", *ITEM_COLUMNS) else values

    with path.open("wb") as file:
        file.write(f"{','.join(table.column_names)}\n".encode())
        for start in range(0, len(table), ROWS_AT_ONCE):
            part = table.slice(start, ROWS_AT_ONCE)
            texts = pa.table({name: cells(name, part[name]) for name in part.column_names})
            csv.write_csv(texts, file, csv.WriteOptions(include_header=False))


def _with_short_numbers(values: pa.Array) -> pa.Array:
    """Numbers that print with float32's digits: 0.1 and not 0.10000000149011612."""
    if values.type == pa.list_(pa.float32()):
        return values.cast(pa.list_(pa.string())).cast(pa.list_(pa.float64()))
    return values.cast(pa.string()).cast(pa.float64()) if values.type == pa.float32() else values
