"""A table of results as Parquet, CSV or JSON Lines."""

import csv
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cfrec_fast.atomic import replacing
from cfrec_fast.errors import InputError
from cfrec_fast.results.cells import id_cells, list_cell
from cfrec_fast.results.columns import ITEM_COLUMNS, LISTS

FORMAT_VERSION = 2
METADATA_KEY = b"cfrec_fast"
_FORMATS = {".parquet": "parquet", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_ROWS_AT_ONCE = 8192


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
    for batch in _with_short_margins(table).to_batches(_ROWS_AT_ONCE):
        yield from (json.dumps(row) + "\n" for row in batch.to_pylist())


def _write_csv(table: pa.Table, path: Path) -> None:
    def cells(name: str, values: pa.Array) -> Any:
        if name in LISTS:
            return map(list_cell, values.to_pylist())
        return (id_cells(values) if name in ("user", *ITEM_COLUMNS) else values).to_pylist()

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table.column_names)
        for batch in _with_short_margins(table).to_batches(_ROWS_AT_ONCE):
            writer.writerows(zip(*(cells(name, batch[name]) for name in table.column_names), strict=True))


def _with_short_margins(table: pa.Table) -> pa.Table:
    """Margins that print with float32's digits: 0.1 and not 0.10000000149011612."""
    margins = table["margin"].cast(pa.string()).cast(pa.float64())
    return table.set_column(table.column_names.index("margin"), "margin", margins)
