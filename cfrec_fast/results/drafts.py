"""Columns as NumPy arrays, which become Arrow's only when a table is asked for.

Arrow takes some microseconds for each column, each way, and that is more than the search for one user.
"""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER_TYPES = {
    np.dtype(name): pa.type_for_alias(name)
    for name in ("int32", "int64", "float32", "float64", "bool", "int8")
}
_TAKE = pc.get_function("array_take")


class Plain(NamedTuple):
    values: np.ndarray
    known: np.ndarray | None = None

    def to_arrow(self) -> pa.Array:
        """Numbers go in as buffers, which costs a call much less than `pa.array`."""
        values, known = self
        if values.dtype not in _NUMBER_TYPES:
            array = pa.array(values, mask=None if known is None else ~known)
            return array if isinstance(array, pa.Array) else array.combine_chunks()  # past 16 MB of text
        validity = None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
        content = (
            np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
        )
        return pa.Array.from_buffers(
            _NUMBER_TYPES[values.dtype], len(values), [validity, pa.py_buffer(content)]
        )

    def to_list(self) -> list[Any]:
        return _where_known(self.values.tolist(), self.known)


class Names:
    """IDs or words, to be picked by position."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @cached_property
    def in_arrow(self) -> pa.Array:
        return Plain(self.values).to_arrow()


class Picked(NamedTuple):
    names: Names
    positions: np.ndarray
    """−1 gives null."""

    def to_arrow(self) -> pa.Array:
        return _TAKE.call([self.names.in_arrow, Plain(self.positions, self.positions >= 0).to_arrow()])

    def to_list(self) -> list[Any]:
        name = self.names.values.item
        return [None if position < 0 else name(position) for position in self.positions.tolist()]


class Same(NamedTuple):
    value: Any
    kind: pa.DataType
    rows: int

    def to_arrow(self) -> pa.Array:
        return _repeated(self)

    def to_list(self) -> list[Any]:
        return [self.value] * self.rows


class Listed(NamedTuple):
    lengths: np.ndarray
    members: Plain | Picked
    known: np.ndarray | None = None

    def to_arrow(self) -> pa.Array:
        offsets = np.zeros(len(self.lengths) + 1, np.int32)
        np.add.accumulate(self.lengths, out=offsets[1:])
        mask = None if self.known is None else pa.array(~self.known)
        return pa.ListArray.from_arrays(Plain(offsets).to_arrow(), self.members.to_arrow(), mask=mask)

    def to_list(self) -> list[Any]:
        members, end = self.members.to_list(), 0
        return _where_known(
            [members[end : (end := end + each)] for each in self.lengths.tolist()], self.known
        )


Draft = dict[str, Plain | Picked | Same | Listed]
"""A canonical table to be."""


def rows_in(draft: Draft) -> int:
    return len(cast(Plain, draft["user"]).values)


def as_table(draft: Draft) -> pa.Table:
    return pa.Table.from_arrays([column.to_arrow() for column in draft.values()], list(draft))


def as_rows(draft: Draft) -> list[dict[str, Any]]:
    """What `as_table(draft).to_pylist()` gives."""
    rows = zip(*[column.to_list() for column in draft.values()], strict=True)
    return [dict(zip(draft, row, strict=True)) for row in rows]


@lru_cache(16)
def _repeated(same: Same) -> pa.Array:
    return pa.repeat(pa.scalar(same.value, same.kind), same.rows)


def _where_known(values: list[Any], known: np.ndarray | None) -> list[Any]:
    if known is None:
        return values
    return [value if flag else None for value, flag in zip(values, known.tolist(), strict=True)]
