"""Turns anyone's columns of explanations into ours, or says what is wrong with them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.errors import InputError
from cfrec_fast.results import reasons
from cfrec_fast.results.cells import ids_from_cells, list_from_cell
from cfrec_fast.results.columns import (
    CAUSES,
    CLAIMS,
    COLUMNS,
    ITEM_COLUMNS,
    ITEM_LISTS,
    LISTS,
    QUESTIONS,
    REQUIRED,
    STATUSES,
    column_types,
)

_NO_VALUE = pa.array(["", "na", "n/a", "nan", "none", "null", "<na>"])
_WORDS = {"status": STATUSES, "cause": CAUSES, "claim": CLAIMS, "question": QUESTIONS}
_DESCRIPTIVE = ("confidence", "smallest", "max_size", "rank", "rival_share", "resurfaces")


def parse(given: Mapping[Any, Any], *, cells: bool = False) -> pa.Table:
    """A table from Arrow arrays or lists by name. With `cells`, every value is a CSV file's text."""
    columns = {name: _column(name, values, is_list=name in LISTS) for name, values in _named(given).items()}

    removed = columns["removed"]
    columns["removed"] = pa.ListArray.from_arrays(_offsets(removed), removed.flatten())
    has_set = pc.greater(pc.list_value_length(columns["removed"]), 0)
    # Without a set there is no claim, so whatever stands in for the replacement means nothing.
    columns["replacement"] = pc.if_else(has_set, columns["replacement"], None)
    for name in ("user", *ITEM_COLUMNS):
        if cells and name in columns and not pa.types.is_null(columns[name].type):
            columns[name] = ids_from_cells(columns[name])
    columns.setdefault("margin", pa.nulls(len(has_set)))
    for name, words in _WORDS.items():
        columns[name] = _among(words, columns.get(name, pa.nulls(len(has_set))))
    columns["status"] = pc.coalesce(columns["status"], pc.if_else(has_set, "found", "none"))
    if "fingerprint" in columns:
        text = pc.utf8_trim_whitespace(columns["fingerprint"].cast(pa.string()))
        columns["fingerprint"] = pc.if_else(pc.is_in(pc.utf8_lower(text), _NO_VALUE), None, text)

    _drop_namesakes(columns)

    items = [columns[name].type for name in ITEM_COLUMNS if name in columns]
    items += [columns[name].type.value_type for name in ITEM_LISTS if name in columns]
    types = column_types(_id_type(columns["user"].type), _id_type(*items))
    table = pa.table({name: _cast(name, columns[name], types[name]) for name in types if name in columns})
    _refuse(pc.is_null(table["user"]), "has no user")
    _refuse(pc.and_(has_set, pc.is_null(table["item"])), "has a set but no item")
    _refuse(pc.and_(has_set, pc.is_null(table["replacement"])), "has a set but no replacement")
    if "top_n" in columns:
        _refuse(pc.less(table["top_n"], 1), "has a top_n below 1")
    for name in ITEM_LISTS:
        if name in columns and columns[name].flatten().null_count:
            raise InputError(f"A list in the column '{name}' has an empty entry; remove it.")
    return table


def as_reasons(given: Mapping[Any, Any]) -> dict[str, Any]:
    """The columns that reasons have, under our names."""
    return {
        name: values for header, values in given.items() if (name := column_name(header, reasons.COLUMNS))
    }


def parse_reasons(given: Mapping[Any, Any], *, cells: bool = False) -> pa.Table:
    given = as_reasons(given)
    if missing := [name for name in reasons.ALWAYS if name not in given]:
        raise InputError(
            f"Reasons need all the columns that they were made with. Missing: {', '.join(missing)}."
        )
    table = parse_columns(given, cells=cells)
    sizes = [pc.list_value_length(table[name]).fill_null(-1).to_numpy() for name in reasons.LISTS]
    faults = {
        "lacks a weight or a value for each of its reasons": (np.ptp(sizes, axis=0) > 0) | (sizes[0] < 0),
        "lacks its user, decisive or top_n": np.any(
            [table[n].is_null() for n in ("user", "decisive", "top_n")], 0
        ),
        "has an unknown claim": pc.invert(pc.is_in(table["claim"], pa.array(CLAIMS))),
        "has an unknown cause": pc.invert(pc.is_in(table["cause"], pa.array([*reasons.WHY_NONE, None]))),
        "has reasons and a cause, or neither": table["cause"].is_valid().to_numpy() == (sizes[0] > 0),
    }
    for fault, wrong in faults.items():
        _refuse(pa.array(np.asarray(wrong, bool)), fault, "Row")
    return table


def parse_columns(given: Mapping[str, Any], *, cells: bool) -> pa.Table:
    """Any of the columns of reasons, by their exact names."""
    columns = {}
    for name, values in given.items():
        columns[name] = _column(name, values, is_list=name in (*LISTS, *reasons.LISTS))
        if _is_text(columns[name].type) and name not in ("user", *ITEM_COLUMNS):
            text = pc.utf8_lower(pc.utf8_trim_whitespace(columns[name]))
            columns[name] = pc.if_else(pc.is_in(text, _NO_VALUE), None, text)
        elif cells and _is_text(columns[name].type):
            columns[name] = ids_from_cells(columns[name])
    items = [columns[name].type for name in ITEM_COLUMNS if name in columns]
    items += [columns[name].type.value_type for name in (*ITEM_LISTS, "reasons") if name in columns]
    types = reasons.column_types(_id_type(columns["user"].type), _id_type(*items))
    return pa.table({name: _cast(name, values, types[name]) for name, values in columns.items()})


def _column(name: str, values: Any, *, is_list: bool) -> pa.Array:
    try:
        return _list(values) if is_list else _array(values)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"The column '{name}' cannot be read: {error}") from error


def _drop_namesakes(columns: dict[str, pa.Array]) -> None:
    """Another explainer's table may use one of our names for something else, which must not stop it."""
    types = column_types(pa.null(), pa.null())
    for name in set(_DESCRIPTIVE) & set(columns):
        try:
            columns[name] = _cast(name, columns[name], types[name])
        except InputError:
            del columns[name]
    if (
        "confidence" in columns
        and pc.greater(pc.abs(pc.subtract(columns["confidence"], 0.5)), 0.5).true_count
    ):
        del columns["confidence"]
    if "candidates" in columns and "restricted" not in columns:
        if pc.greater(columns["candidates"].value_lengths(), 1).true_count:
            columns["restricted"] = columns["candidates"].is_valid()
        else:
            del columns["candidates"]  # A count, say: one candidate could have no replacement.


def column_name(header: object, names: tuple[str, ...] = COLUMNS) -> str | None:
    """Our name for a header such as "User ID", if it has one."""
    key = re.sub(r"[^a-z]", "", str(header).lower())
    return next((name for name in names if re.fullmatch(f"{name.replace('_', '')}(ids?)?", key)), None)


def _named(given: Mapping[Any, Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for header, values in given.items():
        if name := column_name(header):
            if name in named:
                raise InputError(f"Two columns could be '{name}'; remove or rename one.")
            named[name] = values
    if missing := [name for name in REQUIRED if name not in named]:
        raise InputError(
            f"Explanations need the columns {', '.join(REQUIRED)}. Missing: {', '.join(missing)}. "
            f"Found: {', '.join(str(header)[:40] for header in list(given)[:12]) or 'none'}."
        )
    return named


def _array(values: Any) -> pa.Array:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Numbers mixed with text, or past 64 bits.
            values = pa.array([None if _is_missing(value) else str(value) for value in values])
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.null_count == len(values) and not _is_text(values.type) and not pa.types.is_nested(values.type):
        return pa.nulls(len(values))
    return values.cast(pa.string()) if _is_text(values.type) else values


def _list(values: Any) -> pa.ListArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = _array(values)
        if hasattr(values.type, "value_type"):
            entries = _array(values.flatten())
            return pa.ListArray.from_arrays(_offsets(values), entries, mask=values.is_null())
        values = values.to_pylist()
    lists = [_entries(value) for value in values]
    offsets = np.cumsum([0, *(len(entries or ()) for entries in lists)], dtype=np.int32)
    flat = _array([entry for entries in lists for entry in entries or ()])
    return pa.ListArray.from_arrays(
        offsets, flat, mask=pa.array([each is None for each in lists], pa.bool_())
    )


def _entries(value: Any) -> list[Any] | None:
    if isinstance(value, str):
        return None if value.strip().lower() in _NO_VALUE.to_pylist() else list_from_cell(value)
    if _is_missing(value):
        return None
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _offsets(lists: pa.Array) -> np.ndarray:
    return np.append(0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum()).astype(np.int32)


def _is_missing(value: Any) -> bool:
    return value is None or (
        np.ndim(value) == 0 and not isinstance(value, str) and str(value) in ("nan", "<NA>")
    )


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _id_type(*types: pa.DataType) -> pa.DataType:
    return pa.string() if any(map(_is_text, types)) else pa.int64()


def _among(words: tuple[str, ...], given: pa.Array) -> pa.Array:
    """Our words where they are given. Another explainer's say nothing."""
    if not _is_text(given.type):
        return pa.nulls(len(given), pa.string())
    given = pc.utf8_lower(pc.utf8_trim_whitespace(given))
    return pc.if_else(pc.is_in(given, pa.array(words)), given, None)


def _cast(name: str, values: pa.Array, wanted: pa.DataType) -> pa.Array:
    try:
        if _is_text(values.type) and not _is_text(wanted):
            values = pc.utf8_lower(pc.utf8_trim_whitespace(values))
            values = pc.if_else(pc.is_in(values, _NO_VALUE), None, values)
            if not pa.types.is_boolean(wanted):
                values = pc.replace_substring(values, ",", ".").cast(pa.float64())
        elif pa.types.is_floating(values.type) and name in ("user", *ITEM_COLUMNS):
            values = pc.if_else(pc.is_nan(values), None, values)
            if (pc.max(pc.abs(values)).as_py() or 0) > 2**53:
                raise ValueError("its IDs were rounded to floating point; store them as integers or text")
            values = values.cast(pa.int64())
        return values.cast(wanted, safe=wanted != pa.list_(pa.float32()))
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"The column '{name}' cannot be read: {error}") from error


def _refuse(wrong: pa.Array, fault: str, noun: str = "Explanation") -> None:
    if (row := pc.index(wrong, True).as_py()) >= 0:
        raise InputError(f"{noun} number {row + 1} {fault}.")
