"""Ordering rows by user and item, and merging those that repeat a pair."""

import numpy as np

from cfrec_fast.data.events import EventLog
from cfrec_fast.data.notes import counted, note


def sort_and_merge(
    users: np.ndarray, items: np.ndarray, values: np.ndarray, timestamps: np.ndarray | None, kind: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None, EventLog]:
    """Give the same columns with one row per pair: the latest rating, or the sum of the counts."""
    same_user = users[1:] == users[:-1]
    if np.all((users[1:] > users[:-1]) | (same_user & (items[1:] > items[:-1]))):
        return users, items, values, timestamps, EventLog()
    users, items, order = _sort_pairs(users, items)
    values = values[order]
    timestamps = None if timestamps is None else timestamps[order]
    order = order.astype(np.int32)
    repeats = (users[1:] == users[:-1]) & (items[1:] == items[:-1])
    if not repeats.any():
        return users, items, values, timestamps, EventLog(rows=order)

    starts = np.flatnonzero(np.append(True, ~repeats))
    sizes = np.diff(starts, append=len(users))
    log = EventLog(sizes.astype(np.int32), order, timestamps)
    latest = starts + sizes - 1
    if timestamps is not None:
        is_latest = timestamps == np.repeat(np.maximum.reduceat(timestamps, starts), sizes)
        latest = np.maximum.reduceat(np.where(is_latest, np.arange(len(users)), 0), starts)
        timestamps = timestamps[latest]
    repeated = counted(int(np.sum(sizes > 1)), "repeated pair")
    if kind == "counts":
        note(f"{repeated}; the counts are added up.")
        values = np.add.reduceat(values, starts, dtype=np.float64).astype(np.float32)
    else:
        note(f"{repeated}; the latest is kept.")
        values = values[latest]
    return users[starts], items[starts], values, timestamps, log


def _sort_pairs(users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A stable sort: the sorted users, the sorted items and where each row came from."""
    user_bits, item_bits, row_bits = (int(top).bit_length() for top in (users.max(), items.max(), len(users)))
    keys = users.astype(np.int64)
    keys <<= item_bits
    keys |= items
    if user_bits + item_bits + row_bits > 63:
        order = keys.argsort(kind="stable")
        return users[order], items[order], order
    # numpy sorts plain integers with SIMD, several times faster than it argsorts: the row rides in the key.
    order = np.arange(len(keys))
    keys <<= row_bits
    keys |= order
    keys.sort()
    np.bitwise_and(keys, (1 << row_bits) - 1, out=order)
    keys >>= row_bits
    items = keys.astype(np.int32)
    items &= (1 << item_bits) - 1
    keys >>= item_bits
    return keys.astype(np.int32), items, order
