"""Timestamps in their usual spellings."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data.events import in_ticks
from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers.table import MISSING, Column, matches

_DAY = r"\d{1,4}[-/. ](?:\d\d?|[a-z]{3,9})[-/., ]+\d\d?(?:\d\d)?|[a-z]{3,9} \d\d?,? \d{4}"
DATE = rf"(?:[a-z]+,? )?(?:{_DAY})(?:[t ,].*)?"
_MICROSECONDS = 10**6
_CLOCK = (
    r"(?i)^(?P<day>.*?)(?:(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?:[\s\x{202f}]*(?P<half>[ap])\.?m\.?)?\s*(?:(?:GMT|UTC)\b)?(?P<zone>.*))?$"
)
_NAME_THE_FORM = "Name its form, as in time_format='%d/%m/%Y'."


def holds_times(column: Column) -> bool:
    if column.integers is not None:
        return (pc.mean(pc.greater_equal(column.integers, 10**7)).as_py() or 0) > 0.5
    return column.mostly(rf"\d{{8,}}(?:[.,]\d+)?|\d[.,]\d+e\+(?:0?[89]|1\d)|{DATE}|.*\d:\d\d:\d\d.*")


def read_times(column: Column, kept: np.ndarray, time_format: str | None) -> tuple[np.ndarray, int]:
    """An int64 for every row, and how many of these ticks make a second, or the unit of plain numbers."""
    cells, ticks = column.cells, _MICROSECONDS
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    elif not time_format and column.integers is not None:
        cells, ticks = column.integers, 1
    else:
        try:
            times, ticks = _parse(column, kept, time_format)
        except pa.ArrowException:
            raise column.error(kept, "is not a time.") from None
        cells = times.take(column.coded[1])
    if cells.null_count:
        if (blank := np.asarray(cells.is_null()) & kept).any():
            rows, first = counted(int(blank.sum()), "row"), column.table.place(int(blank.argmax()))
            note(f"{column.table.name}: {rows} without a time taken as oldest, first on {first}.")
        cells = cells.fill_null((pc.min(cells).as_py() or 0) - ticks)
    return np.asarray(cells), ticks


def _parse(column: Column, kept: np.ndarray, time_format: str | None) -> tuple[pa.Array, int]:
    """The time of each distinct cell."""
    used = np.bincount(column.coded[1][kept], minlength=len(column.texts)) > 0
    if not (needed := used & ~matches(column.texts, MISSING)).any():
        raise column.error(kept, "is not a time, and neither is any other.")
    texts = pc.if_else(needed, column.texts, None)
    if time_format:
        readings = [pa.array([_formatted(text, time_format) for text in texts.to_pylist()], pa.int64())]
    elif matches(column.texts, r"-?\d{1,19}")[needed].all():
        return texts.cast(pa.int64()), 1
    elif (numeric := matches(column.texts, r"-?\d+(?:[.,]\d*)?(?:e\+?\d+)?"))[needed].mean() > 0.5:
        if (odd := needed & ~numeric).any():
            raise column.error(column.rows_with(odd), "is not a time like the others, which are numbers.")
        numbers = pc.replace_substring(texts, ",", ".").cast(pa.float64())
        times, ticks = in_ticks(numbers.to_numpy(zero_copy_only=False))
        return pa.array(times, from_pandas=True).cast(pa.int64()), ticks
    else:
        readings = _dates(texts)

    fewest = min(reading.null_count for reading in readings)
    times, *others = (reading for reading in readings if reading.null_count == fewest)
    if (unread := np.asarray(times.is_null()) & needed).any():
        raise column.error(column.rows_with(unread), f"is not a time. {_NAME_THE_FORM}")
    if others and (differ := np.asarray(pc.not_equal(times, others[0]).fill_null(False))).any():
        raise column.error(column.rows_with(differ), f"may start with the day or the month. {_NAME_THE_FORM}")
    return times, _MICROSECONDS


def _dates(texts: pa.Array) -> list[pa.Array]:
    """Microseconds if days come first, and if months do. Null where a text cannot be read so."""
    for zone in None, "UTC":
        with suppress(pa.ArrowInvalid):
            return [texts.cast(pa.timestamp("us", zone)).cast(pa.int64())]
    # dateutil is slow, so it gets each day once, with the clock set to midnight.
    day, hour, minute, second, half, zone = pc.extract_regex(texts.cast(pa.string()), _CLOCK).flatten()
    days = pc.binary_join_element_wise(pc.utf8_rtrim(day, "T "), zone, " 00:00 ").dictionary_encode()
    hours, minutes, seconds = (
        pc.replace_substring(pc.utf8_lpad(part.fill_null(""), 1, "0"), ",", ".").cast(pa.float64()).to_numpy()
        for part in (hour, minute, second)
    )
    half = half.fill_null("")
    hours = np.where(matches(half, ""), hours, hours % 12 + 12 * matches(half, "p"))
    clock = np.round((3600 * hours + 60 * minutes + seconds) * _MICROSECONDS).astype(np.int64)
    midnights = ([_day(text, first) for text in days.dictionary.to_pylist()] for first in ("day", "month"))
    return [pc.add(pa.array(times, pa.int64()).take(days.indices), clock) for times in midnights]


def _day(text: str, first: str) -> int | None:
    from dateutil.parser import parse

    leading = re.match(r"(\d\d?)([-/. ])\d\d?\2", text)
    first = "day" if leading and leading[2] == "." else first  # nobody who writes dots puts the month first
    options: dict[str, Any] = {"dayfirst": bool(leading) and first == "day", "tzinfos": _zone}
    with suppress(ValueError, OverflowError):
        # dateutil fills in what is absent, and swaps day and month if it must. Neither is a reading.
        one, other = (parse(text, default=datetime(n + 2000, n, n), **options) for n in (1, 3))
        if one == other and (not leading or int(leading[1]) == getattr(one, first)):
            return _microseconds(one)
    return None


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError(f"{name} may stand for several zones")
    return offset or 0


def _formatted(text: str | None, time_format: str) -> int | None:
    try:
        return None if text is None else _microseconds(datetime.strptime(text, time_format))
    except (ValueError, re.error):
        return None


def _microseconds(time: datetime) -> int:
    return (time.replace(tzinfo=time.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)) // timedelta(
        microseconds=1
    )
