"""User and item IDs: from whatever the caller has to sorted arrays of int64 or text, and back to rows."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast import limits
from cfrec_fast.errors import InputError

WHOLE_NUMBER = r"0|-?[1-9][0-9]{0,18}"
"""Text that an integer gives back unchanged. "0412" and "+7" are not of that kind."""
_MANY, _LONGEST = 1000, limits.LIMITS["ID length"]


def as_column(ids: Any, what: str) -> np.ndarray | pa.Array:
    """Give IDs as a numpy array of integers or an Arrow array of text."""
    if isinstance(ids, str | int | np.generic):
        ids = [ids]
    if hasattr(ids, "__array__") and not hasattr(ids, "__arrow_c_stream__") and not isinstance(ids, pa.Array):
        ids = np.asarray(ids)
        if ids.ndim > 1:
            raise InputError(f"The {what} IDs must be a flat list, not of shape {ids.shape}.")
        ids = ids.reshape(-1)
        if ids.dtype.kind == "i":
            return ids
    column = _as_arrow(ids, what)
    if len(column) == 0:
        return np.empty(0, np.int64)
    if column.null_count:
        raise InputError(f"The {what} ID at position {pc.index(column.is_null(), True)} is missing.")
    if pa.types.is_dictionary(column.type):
        return as_column(column.dictionary, what).take(column.indices.to_numpy())
    if pa.types.is_signed_integer(column.type):
        return column.to_numpy()
    if isinstance(column.type, pa.BaseExtensionType):  # UUIDs
        column = as_text(column.to_pylist())
    if any(test(column.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)):
        try:
            return column.cast(pa.int64()).to_numpy()
        except pa.ArrowInvalid as error:
            if pa.types.is_floating(column.type):
                raise InputError(f"The {what} IDs must be whole numbers or text: {error}.") from error
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException as error:
        raise InputError(f"The {what} IDs must be whole numbers or text, not {column.type}.") from error


def as_text(cells: Iterable[Any]) -> pa.Array:
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _as_arrow(ids: Any, what: str) -> pa.Array:
    if not isinstance(ids, pa.Array | pa.ChunkedArray):
        try:
            ids = pa.chunked_array(ids) if hasattr(ids, "__arrow_c_stream__") else pa.array(ids)
        except (pa.ArrowException, OverflowError):  # numbers and text mixed, or beyond int64
            ids = as_text(ids)
        except TypeError as error:
            raise InputError(f"The {what} IDs must be a list of whole numbers or text.") from error
    if isinstance(ids, pa.Array):
        return ids
    return ids.chunk(0) if ids.num_chunks == 1 else ids.combine_chunks()


def encode(ids: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    """Give the sorted distinct IDs, and for each ID given its int32 row among them."""
    column = as_column(ids, what)
    if isinstance(column, np.ndarray) and len(column):
        lowest, highest = int(column.min()), int(column.max())
        if lowest >= 0 and highest < 2 * len(column) + 2**16:  # a table is much faster than hashing
            present = np.zeros(highest + 1, bool)
            present[column] = True
            return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[column]
    hashed = pc.dictionary_encode(column)
    order = pc.sort_indices(hashed.dictionary).to_numpy()
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    return to_numpy(hashed.dictionary.take(order)), rank[hashed.indices.to_numpy()]


def to_numpy(column: np.ndarray | pa.Array) -> np.ndarray:
    if isinstance(column, np.ndarray) or pa.types.is_integer(column.type):
        return np.asarray(column, np.int64)
    limits.check("ID length", pc.max(pc.utf8_length(column)).as_py() or 0, least=0)
    return column.to_numpy(zero_copy_only=False).astype(str)


def find(known: np.ndarray, ids: Any, what: str) -> np.ndarray:
    """Give the int64 row of each ID in the sorted array `known`, or -1. "42" and 42 find each other."""
    if isinstance(ids, list) and len(ids) == 1 and type(ids[0]) is (str if known.dtype.kind == "U" else int):
        row = known.searchsorted(ids[0])  # a service's single user skips the conversions
        if row < len(known) and known[row] == ids[0]:
            return np.array([row])
    column = _without_arrow(ids, known)
    column = as_column(ids, what) if column is None else column
    if len(known) == 0:
        return np.full(len(column), -1)
    usable: np.ndarray | bool = True
    if isinstance(column, np.ndarray):
        wanted = (
            column.astype(str, copy=False) if known.dtype.kind == "U" else column.astype(np.int64, copy=False)
        )
    elif known.dtype.kind == "U":
        wanted = to_numpy(column)
    else:
        numbers = [whole_number(text) for text in column.to_pylist()]
        usable = np.array([number is not None for number in numbers])
        wanted = np.array([number or 0 for number in numbers], np.int64)
    # Another dtype would make numpy convert all of `known`.
    keys = wanted.astype(known.dtype, copy=False)
    if len(keys) > _MANY and keys.dtype.kind == "i":  # in order, the searches hit the cache and the branches
        rows, order = np.empty(len(keys), np.int64), keys.argsort()
        rows[order] = known[:-1].searchsorted(keys[order])
    else:
        rows = known[:-1].searchsorted(keys)
    return np.where((known[rows] == wanted) & usable, rows, -1)


def _without_arrow(ids: Any, known: np.ndarray) -> np.ndarray | None:
    """IDs that are plainly of the kind that `known` holds. Arrow's fixed costs are ten times a search's."""
    if type(ids) is list and 0 < len(ids) <= _MANY:
        kinds = set(map(type, ids))
        if kinds <= {int, np.int64} or (kinds <= {str, np.str_} and max(map(len, ids)) <= _LONGEST):
            ids = np.array(ids)
    if type(ids) is not np.ndarray or ids.ndim != 1 or ids.dtype.kind != known.dtype.kind:
        return None
    return ids if ids.itemsize <= 4 * _LONGEST else None


def whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(WHOLE_NUMBER, text) and abs(int(text)) < 2**63 else None


def rows_of(known: np.ndarray, ids: Any, what: str) -> np.ndarray:
    """Like `find`, but an unknown ID is an error."""
    if isinstance(ids, set | frozenset) or not hasattr(ids, "__len__"):
        ids = list(ids) if hasattr(ids, "__iter__") else [ids]
    rows = find(known, ids, what)
    if len(rows) and rows.min() < 0:
        unknown = pc.unique(as_column(ids, what).take(np.flatnonzero(rows < 0)))
        named = ", ".join(map(repr, unknown[:5].to_pylist()))
        more = f" and {len(unknown) - 5:,} more" if len(unknown) > 5 else ""
        hint = f" The data has {what}s such as {', '.join(map(repr, known[:3].tolist()))}." * bool(len(known))
        raise InputError(f"Unknown {what}{'s' * (len(unknown) > 1)} {named}{more}.{hint}")
    return rows
