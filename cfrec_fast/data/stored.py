"""Interactions as the plain numeric arrays of a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from cfrec_fast.data import ids
from cfrec_fast.data.events import EventLog

_ROW_TYPES: dict[str, type] = {
    "offsets": np.int64,
    "items": np.int32,
    "values": np.float32,
    "timestamps": np.int64,
}
_LOG_TYPES: dict[str, type] = {"repeats": np.int32, "rows": np.int32, "times": np.int64}
_LABELS = ("user_ids", "item_ids", "titles")


def pack(fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Text becomes two arrays: its UTF-8 bytes and where each entry ends."""
    arrays = {name: fields[name] for name in _ROW_TYPES if fields[name] is not None}
    log = vars(fields["log"])
    arrays |= {f"events.{name}": log[name] for name in _LOG_TYPES if log[name] is not None}
    for name in _LABELS:
        labels = fields[name]
        if isinstance(labels, np.ndarray) and labels.dtype.kind == "i":
            arrays[name] = labels
        elif labels is not None:
            encoded = [text.encode() for text in labels.tolist()]
            arrays[f"{name}.utf8"] = np.frombuffer(bytearray().join(encoded), np.uint8)
            arrays[f"{name}.offsets"] = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return arrays


def unpack(arrays: Mapping[str, np.ndarray], time_fault: str | None) -> dict[str, Any]:
    """Undo `pack`. Arrays that do not fit together raise KeyError or ValueError."""
    fields: dict[str, Any] = {
        name: _vector(arrays, name, dtype)
        for name, dtype in _ROW_TYPES.items()
        if name != "timestamps" or name in arrays
    }
    for name in ("user_ids", "item_ids"):
        labels = _vector(arrays, name, np.int64) if name in arrays else ids.to_numpy(_text(arrays, name))
        _require(np.all(labels[1:] > labels[:-1]), f"{name} are not sorted and distinct")
        fields[name] = labels
    if "titles.utf8" in arrays:
        fields["titles"] = _text(arrays, "titles")
        _require(len(fields["titles"]) == len(fields["item_ids"]), "the titles do not match the items")
    _check_rows(**fields)
    return fields | {"log": _log(arrays, len(fields["items"]), time_fault)}


def _log(arrays: Mapping[str, np.ndarray], size: int, fault: str | None) -> EventLog:
    repeats, rows, times = (
        _vector(arrays, f"events.{name}", dtype) if f"events.{name}" in arrays else None
        for name, dtype in _LOG_TYPES.items()
    )
    if repeats is not None:
        fitting = rows is not None and len(repeats) == size and repeats.min(initial=1) > 0
        _require(fitting, "the repeats do not match the rows")
        size = repeats.sum()
    _require(all(one is None or len(one) == size for one in (rows, times)), "the events differ in number")
    return EventLog(repeats, rows, times, fault)


def _check_rows(
    user_ids: np.ndarray,
    item_ids: np.ndarray,
    offsets: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
    timestamps: np.ndarray | None = None,
    titles: object = None,
) -> None:
    """Native kernels index with these arrays unchecked."""
    size = len(items)
    _require(
        len(values) == size and (timestamps is None or len(timestamps) == size),
        "the columns differ in length",
    )
    _require(len(offsets) == len(user_ids) + 1, "the offsets do not match the users")
    ordered = offsets[0] == 0 and offsets[-1] == size and np.all(offsets[1:] >= offsets[:-1])
    _require(ordered, "the offsets do not match the rows")
    _require(size == 0 or (items.min() >= 0 and items.max() < len(item_ids)), "an item row is out of range")
    ascending = np.ones(size + 1, bool)
    np.greater(items[1:], items[:-1], out=ascending[1:size])
    ascending[offsets] = True
    _require(ascending.all(), "a history is not sorted")
    _require(np.isfinite(values).all(), "a value is not finite")


def _vector(arrays: Mapping[str, np.ndarray], name: str, dtype: type[np.generic]) -> np.ndarray:
    array = arrays[name]
    _require(array.dtype == dtype and array.ndim == 1, f"{name} is not a vector of {dtype.__name__}")
    return np.ascontiguousarray(array)


def _text(arrays: Mapping[str, np.ndarray], name: str) -> pa.Array:
    offsets, utf8 = _vector(arrays, f"{name}.offsets", np.int64), _vector(arrays, f"{name}.utf8", np.uint8)
    _require(len(offsets) > 0, f"{name} has no offsets")
    text = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(utf8))
    text.validate(full=True)
    return text


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
