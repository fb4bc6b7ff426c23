"""Explanations from Parquet, CSV and JSON Lines, and from other people's tables."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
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
from cfrec_fast.results import reasons
from cfrec_fast.results.columns import REQUIRED
from cfrec_fast.results.explanations import Explanations
from cfrec_fast.results.parsing import as_reasons, column_name, parse, parse_reasons
from cfrec_fast.results.reasons import Reasons
from cfrec_fast.results.sequence import Results
from cfrec_fast.results.writing import FORMAT_VERSION, METADATA_KEY

if TYPE_CHECKING:
    from cfrec_fast.data.interactions import Interactions

_SHARD = re.compile(r"part-(\d+)-of-(\d+)\.parquet")
Builder = Callable[[Mapping[Any, Any], bool, Mapping[str, Any]], Any]
"""Takes the columns, whether they are a CSV file's text, and what a Parquet file says about itself."""


def read_explanations(source: Any, *, data: Interactions | None = None) -> Explanations:
    """Read explanations, ours or anyone's, with at least `user`, `item`, `removed` and `replacement`.

    `source` is a Parquet, CSV or JSON Lines file, a directory of Parquet files, a pandas, Polars or Arrow
    table, or a list of dicts. `data` gives titles and ratings to the sentences.
    Of reasons, it gives the decisive ones.
    """
    found = source if isinstance(source, Results) else read_with(source, _either, _joined, "explanations")
    return _about(found.to_explanations() if isinstance(found, Reasons) else found, data)


def read_reasons(source: Any, *, data: Interactions | None = None) -> Reasons:
    """Read what `Reasons.write` or `reasons_to` wrote, or such a table. `data` gives titles."""
    return _about(
        source if isinstance(source, Reasons) else read_with(source, _reasons, _joined, "reasons"), data
    )


def read_with(source: Any, build: Builder, join: Callable[[list[Any]], Any], what: str) -> Any:
    if not isinstance(source, str | os.PathLike):
        return build(_columns(source, what), False, {})
    path = Path(source).expanduser()
    return (
        join([_read_file(each, build, what) for each in _shards(path, what)])
        if path.is_dir()
        else _read_file(path, build, what)
    )


def _about(results: Any, data: Interactions | None) -> Any:
    own = results[:]
    own.data = results.data if data is None else data
    return own


def _joined(parts: list[Any]) -> Any:
    return type(parts[0]).concat(parts)


def _either(given: Mapping[Any, Any], cells: bool, about: Mapping[str, Any]) -> Explanations | Reasons:
    if set(reasons.REQUIRED) <= as_reasons(given).keys() and "removed" not in given:
        return _reasons(given, cells, about)
    return Explanations(
        parse(given, cells=cells), settings=about.get("settings"), candidates=about.get("candidates")
    )


def _reasons(given: Mapping[Any, Any], cells: bool, about: Mapping[str, Any]) -> Reasons:
    table = parse_reasons(given, cells=cells)
    return Reasons(table, settings=about.get("settings"), candidates=about.get("candidates"))


def _columns(source: Any, what: str) -> Mapping[Any, Any]:
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        # Column by column, since pandas holds what Arrow cannot: sets, tuples, lists beside NaN.
        return {name: source[name].tolist() for name in source.columns}
    if hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        return dict(zip(table.column_names, table.columns, strict=True))
    if isinstance(source, Sequence):
        rows = [vars(row) if hasattr(row, "__dataclass_fields__") else row for row in source]
        if all(isinstance(row, Mapping) for row in rows):
            names = dict.fromkeys(name for row in rows for name in row) or (*REQUIRED, *reasons.ALWAYS)
            return {name: [row.get(name) for row in rows] for name in names}
    raise InputError(
        f"Cannot read {what} from this {type(source).__name__}: give a path, a pandas, Polars or Arrow "
        "table, or a list of dicts."
    )


def _read_file(path: Path, build: Builder, what: str) -> Any:
    try:
        if path.suffix.lower() == ".parquet":
            table, about = _read_parquet(path)
            return build(_columns(table, what), False, about)
        if re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path.name.lower()):
            return build(_columns(_read_lines(path), what), False, {})
        return build(_read_cells(path), True, {})
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        prefix = "" if str(path) in str(cause) else f"Cannot read {what} from {path}: "
        raise InputError(f"{prefix}{cause}") from error


def _shards(directory: Path, what: str) -> list[Path]:
    paths = sorted(path for path in directory.glob("*.parquet") if path.name[0] not in "._")
    if not paths:
        raise InputError(f"The directory {directory} holds no Parquet file of {what}.")
    counts = [int(match[2]) for path in paths if (match := _SHARD.fullmatch(path.name))]
    if counts and len(counts) < max(counts):
        raise InputError(
            f"{directory} is unfinished: it holds {len(counts)} of {max(counts)} shards. "
            "Run the same command again to finish it."
        )
    return paths


def _read_parquet(path: Path) -> tuple[pa.Table, dict[str, Any]]:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        table = file.read()
    about = json.loads((table.schema.metadata or {}).get(METADATA_KEY, "{}"))
    if about.get("format", 0) > FORMAT_VERSION:
        raise InputError(f"it has format {about['format']}, from a later cfrec_fast; upgrade to read it.")
    return table, about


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
        wanted = [
            at
            for at, header in enumerate(headers)
            if column_name(header) or column_name(header, reasons.COLUMNS)
        ]
        if len(wanted) > len({headers[at] for at in wanted}):
            raise InputError("two columns have the same name.")
        loaded = table.load(wanted)
        columns = {headers[at]: column.cells.cast(pa.string()) for at, column in loaded.items()}
    filled = [pc.match_substring_regex(cells, r"[^`\s\pZ]").fill_null(False) for cells in columns.values()]
    if filled:  # Spreadsheets save blank rows, and a table copied from Markdown ends in a fence.
        columns = {header: cells.filter(reduce(pc.or_, filled)) for header, cells in columns.items()}
    return dict.fromkeys(headers) | columns
