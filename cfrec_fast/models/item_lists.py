"""Remembers the latest lists of candidates and of removable items, which a service gives with every call."""

from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cfrec_fast.data import ids
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.rows import as_tensor


class ItemList(NamedTuple):
    given: Any
    """A copy, since the caller may change theirs in place."""
    rows: Tensor
    """Ascending."""
    item_ids: np.ndarray
    """Read-only, as all results with this list share it."""
    is_named: np.ndarray
    """A bool for each of all items."""


_LATEST: WeakKeyDictionary[Interactions, dict[str, ItemList]] = WeakKeyDictionary()


def item_list(data: Interactions, role: str, given: Any, device: torch.device) -> ItemList:
    given, latest = _comparable(given), _LATEST.setdefault(data, {}).get(role)
    if latest is not None and latest.rows.device == device and _same(latest.given, given):
        return latest
    given = _copy(given)
    allowed = np.zeros(data.n_items, bool)
    allowed[data.item_rows(given)] = True
    rows = np.flatnonzero(allowed)
    item_ids = data.item_ids[rows]
    item_ids.setflags(write=False)
    found = ItemList(given, as_tensor(rows, device), item_ids, allowed)
    # Anything else in a list, such as a tensor, could change and stay the same object.
    if not isinstance(given, list | tuple | set | frozenset) or all(
        issubclass(kind, str | int | float | np.generic) for kind in set(map(type, given))
    ):
        _LATEST[data][role] = found
    return found


def _comparable(given: Any) -> Any:
    """In a form that is compared at the speed of memory. Lists are, where they hold the same objects."""
    if type(given) in (list, tuple, set, frozenset):
        return given
    if type(given) is np.ndarray and given.ndim == 1:
        return given.tolist() if given.dtype.hasobject else np.ascontiguousarray(given)
    if isinstance(given, set | frozenset) or not hasattr(given, "__len__"):
        return list(given) if hasattr(given, "__iter__") else [given]
    return ids.as_column(given, "item")


def _copy(given: Any) -> Any:
    if isinstance(given, pa.Array):
        return pa.concat_arrays([given])
    return given if isinstance(given, tuple) else given.copy()


def _same(kept: Any, given: Any) -> bool:
    if type(kept) is not type(given) or len(kept) != len(given):
        return False
    if isinstance(kept, np.ndarray):
        return kept.dtype == given.dtype and _as_bytes(kept).equals(_as_bytes(given))
    if isinstance(kept, pa.Array):
        return kept.equals(given)
    with suppress(TypeError, ValueError, RuntimeError):  # a member that is no ID, and will be named as such
        return kept == given
    return False


def _as_bytes(array: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(array.view(np.uint8))
