"""Explanations from Parquet, CSV and JSON Lines, and from other people's tables."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cfrec_fast.data.readers.decoding import as_utf8, unpacked
from cfrec_fast.data.readers.sources import open_table
from cfrec_fast.errors import InputError
from cfrec_fast.results.columns import REQUIRED
from cfrec_fast.results.explanations import Explanations
from cfrec_fast.results.parsing import column_name, parse
from cfrec_fast.results.writing import FORMAT_VERSION, METADATA_KEY

if TYPE_CHECKING:
    from cfrec_fast.data.interactions import Interactions

_SHARD = re.compile(r"part-(\d+)-of-(\d+)\.parquet")


def read_explanations(source: Any, *, data: Interactions | None = None) -> Explanations:
    """Read explanations, ours or anyone's, with at least `user`, `item`, `removed` and `replacement`.

    `source` is a Parquet, CSV or JSON Lines file, a directory of Parquet files, a pandas, Polars or Arrow
    table, or a list of dicts. `data` gives titles and ratings to the sentences.
    """
    if isinstance(source, str | os.PathLike):
        source = _read_path(Path(source).expanduser())
    if isinstance(source, Explanations):
        own = source[:]
        own.data = source.data if data is None else data
        return own
    return Explanations(parse(_columns(source)), data=data)


def _columns(source: Any) -> Mapping[Any, Any]:
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        # Column by column, since pandas holds what Arrow cannot: sets, tuples, lists beside NaN.
        return {name: source[name].tolist() for name in source.columns}
    if hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        return dict(zip(table.column_names, table.columns, strict=True))
    if isinstance(source, Sequence):
        rows = [vars(row) if hasattr(row, "__dataclass_fields__") else row for row in source]
        if all(isinstance(row, Mapping) for row in rows):
            names = dict.fromkeys(name for row in rows for name in row) or REQUIRED
            return {name: [row.get(name) for row in rows] for name in names}
    raise InputError(
        f"Cannot read explanations from this {type(source).__name__}: give a path, a pandas, Polars or Arrow "
        "table, or a list of dicts."
    )


def _read_path(path: Path) -> Explanations:
    if path.is_dir():
        return Explanations.concat(map(_read_path, _shards(path)))
    try:
        if path.suffix.lower() == ".parquet":
            return _read_parquet(path)
        if re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path.name.lower()):
            return Explanations(parse(_columns(_read_lines(path))))
        return Explanations(parse(_read_cells(path), cells=True))
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        prefix = "" if str(path) in str(cause) else f"Cannot read explanations from {path}: "
        raise InputError(f"{prefix}{cause}") from error


def _shards(directory: Path) -> list[Path]:
    paths = sorted(path for path in directory.glob("*.parquet") if path.name[0] not in "._")
    if not paths:
        raise InputError(f"The directory {directory} holds no Parquet file of explanations.")
    counts = [int(match[2]) for path in paths if (match := _SHARD.fullmatch(path.name))]
    if counts and len(counts) < max(counts):
        raise InputError(
            f"{directory} is unfinished: it holds {len(counts)} of {max(counts)} shards. "
            "Run the same explain command again to finish it."
        )
    return paths


def _read_parquet(path: Path) -> Explanations:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        table = file.read()
    about = json.loads((table.schema.metadata or {}).get(METADATA_KEY, "{}"))
    if about.get("format", 0) > FORMAT_VERSION:
        raise InputError(f"it has format {about['format']}, from a later cfrec_fast; upgrade to read it.")
    return Explanations(
        parse(_columns(table)), settings=about.get("settings"), candidates=about.get("candidates")
    )


def _read_lines(path: Path) -> list[Any]:
    # Not through Arrow, which turns IDs past 64 bits into floats.
    with TemporaryDirectory(prefix="cfrec-") as scratch:
        text = as_utf8(unpacked(path, Path(scratch)), str(path)).read_text(encoding="utf-8-sig")
    if text.lstrip().startswith("["):
        return json.loads(text)
    rows = []
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise InputError(f"line {number} is not JSON.") from error
    return rows


def _read_cells(path: Path) -> Mapping[str, pa.ChunkedArray]:
    with open_table(path, REQUIRED) as table:
        headers = table.header or []
        wanted = [at for at, header in enumerate(headers) if column_name(header)]
        if len(wanted) > len({headers[at] for at in wanted}):
            raise InputError("two columns have the same name.")
        loaded = table.load(wanted)
        columns = {headers[at]: column.cells.cast(pa.string()) for at, column in loaded.items()}
    filled = [pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False) for cells in columns.values()]
    if filled:  # Spreadsheets save blank rows.
        columns = {header: cells.filter(reduce(pc.or_, filled)) for header, cells in columns.items()}
    return dict.fromkeys(headers) | columns
