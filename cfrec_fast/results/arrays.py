"""Arrow's arrays from NumPy's, at little cost for each."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER_TYPES = {
    np.dtype(name): pa.type_for_alias(name)
    for name in ("int32", "int64", "float32", "float64", "bool", "int8")
}
_TAKE = pc.get_function("array_take")


def plain(values: np.ndarray, known: np.ndarray | None = None) -> pa.Array:
    """Numbers go in as buffers, which costs a call much less than `pa.array`."""
    if values.dtype not in _NUMBER_TYPES:
        array = pa.array(values, mask=None if known is None else ~known)
        return array if isinstance(array, pa.Array) else array.combine_chunks()  # past 16 MB of text
    validity = None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
    content = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(_NUMBER_TYPES[values.dtype], len(values), [validity, pa.py_buffer(content)])


@lru_cache(16)
def same(value: Any, kind: pa.DataType, rows: int) -> pa.Array:
    return pa.repeat(pa.scalar(value, kind), rows)


def lists(lengths: np.ndarray, members: pa.Array, known: np.ndarray | None = None) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.add.accumulate(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(plain(offsets), members, mask=None if known is None else pa.array(~known))


class Names:
    """IDs or words, to be picked by position. −1 gives null."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def picked(self, positions: np.ndarray) -> pa.Array:
        return _TAKE.call([self._in_arrow, plain(positions, positions >= 0)])

    def one(self, position: int) -> Any:
        return None if position < 0 else self.values.item(position)

    @cached_property
    def _in_arrow(self) -> pa.Array:
        return plain(self.values)
