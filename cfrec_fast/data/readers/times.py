"""Timestamps in their usual spellings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers.cells import MISSING
from cfrec_fast.data.readers.database import QueryError, query
from cfrec_fast.data.readers.table import Column, matches
from cfrec_fast.errors import InputError

_MICROSECONDS = 10**6
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", " %H:%M:%S %z")
_WORDED = (
    "%d %b %y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a %d %b %Y",
    "%A %B %d %Y",
)
_FORMATS = {
    "worded": [day + clock for day in _WORDED for clock in _CLOCKS]
    + ["%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y"],
    "day_first": [day + clock for day in ("%d %m %y", "%d %m %Y") for clock in _CLOCKS],
    "month_first": [day + clock for day in ("%m %d %y", "%m %d %Y") for clock in _CLOCKS],
}
# Dates are compared with the formats after their punctuation has become spaces. Plain casts would take
# 01/02/24 for the year 1.
_PARSE = r"""
    with spaced as (
        select cell, regexp_replace(
            regexp_replace(regexp_replace(cell, ' (GMT|UTC)$', ''), '^(\w+)[-/.](\w+)[-/.](\w+)', '\1 \2 \3'),
            '[, ]+', ' ', 'g') as words,
            case when regexp_matches(cell, '^\d{4}[-/.]') then try_cast(
                regexp_replace(cell, '^(\d+)[/.](\d+)[/.]', '\1-\2-') as timestamptz) end as iso
        from cells)
    select epoch_us(coalesce(iso, try_strptime(words, $1), try_strptime(words, $2))),
           epoch_us(coalesce(iso, try_strptime(words, $1), try_strptime(words, $3)))
    from spaced"""


def read_times(column: Column, kept: np.ndarray, time_format: str | None) -> tuple[np.ndarray, int]:
    """An int64 for every row, and what to divide it by to get seconds. Whole numbers stay as they are."""
    cells, divisor = column.cells, _MICROSECONDS
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    elif pa.types.is_integer(cells.type) and not time_format:
        cells, divisor = cells.cast(pa.int64(), safe=False), 1
    else:
        try:
            times, divisor = _parse(column, kept, time_format)
        except pa.ArrowException:
            raise column.error(kept, "is not a time.") from None
        cells = times.take(column.coded[1])
    if cells.null_count:
        if (blank := np.asarray(cells.is_null()) & kept).any():
            rows, first = counted(int(blank.sum()), "row"), column.table.place(int(blank.argmax()))
            note(f"{column.table.name}: {rows} without a time taken as oldest, first on {first}.")
        cells = cells.fill_null((pc.min(cells).as_py() or 0) - divisor)
    return np.asarray(cells), divisor


def _parse(column: Column, kept: np.ndarray, time_format: str | None) -> tuple[pa.Array, int]:
    """The time of each distinct cell."""
    needed = ~matches(column.texts, MISSING) & (
        np.bincount(column.coded[1][kept], minlength=len(column.texts)) > 0
    )
    texts = pc.if_else(needed, column.texts, None)
    if time_format:
        try:
            sql = "select epoch_us(try_strptime(cell, ?)) from cells"
            readings = query(sql, time_format, cells=pa.table({"cell": texts})).columns
        except QueryError as error:
            raise InputError(f"time_format={time_format!r} is not a strptime format.") from error
    elif matches(column.texts, r"-?\d{1,19}")[needed].all():
        return texts.cast(pa.int64()), 1
    elif matches(column.texts, r"-?\d+(?:[.,]\d*)?(?:e\+?\d+)?")[needed].all():
        numbers = pc.replace_substring(texts, ",", ".").cast(pa.float64())
        divisor = _MICROSECONDS if pc.max(pc.abs(numbers)).as_py() < 1e12 else 1
        return pc.round(pc.multiply(numbers, divisor)).cast(pa.int64()), divisor
    else:
        readings = query(_PARSE, *_FORMATS.values(), cells=pa.table({"cell": texts})).columns
        if matches(column.texts, r"\d+\.\d+\.\d+.*")[needed].all():
            del readings[1]  # nobody who writes dots puts the month first

    fewest = min(reading.null_count for reading in readings)
    times, *others = (reading.combine_chunks() for reading in readings if reading.null_count == fewest)
    if (unread := np.asarray(times.is_null()) & needed).any():
        raise column.error(
            column.rows_with(unread), "is not a time. Name its form, as in time_format='%d/%m/%Y'."
        )
    if others and (differ := np.asarray(pc.not_equal(times, others[0]).fill_null(False))).any():
        problem = "may start with the day or the month. Name its form, as in time_format='%d/%m/%Y'."
        raise column.error(column.rows_with(differ), problem)
    return times, _MICROSECONDS
