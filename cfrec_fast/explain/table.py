"""From rows and positions to a table of the user's own IDs."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.ops.status import Status

_STATUS_NAMES = pa.array([status.name.replace("at_limit", "none") for status in Status])
_NUMBER_TYPES = {np.dtype(name): pa.type_for_alias(name) for name in ("int8", "int32", "int64", "float32")}
_TAKE = pc.get_function("array_take")


class Tabulator:
    def __init__(self, data: Interactions) -> None:
        self.data = data

    @cached_property
    def item_ids(self) -> pa.Array:
        return pa.array(self.data.item_ids)

    def __call__(
        self, question: Question, outcome: Outcome, histories: Interactions | None, restricted: bool
    ) -> pa.Table:
        """In the canonical form of columns.py."""
        problems, answers, count = question.problems, outcome.answers, len(question)
        sizes, lead = _array(answers.size), _array(answers.lead)
        removed = problems.loss.items.index_select(0, answers.interactions(problems.spans))
        rows = np.concatenate([_array(outcome.item), _array(outcome.replacement), _array(removed)])
        rows[count : 2 * count][sizes == 0] = -1
        items = self._items(rows)
        user_ids = (self.data if histories is None else histories).user_ids
        columns = {
            "user": _arrow(user_ids[_array(question.users)]),
            "item": items.slice(0, count),
            "removed": _lists(sizes, items.slice(2 * count)),
            "replacement": items.slice(count, count),
            "margin": _arrow(lead, known=np.isfinite(lead)),
            "status": _take(_STATUS_NAMES, _arrow(_array(answers.status))),
        }
        if question.top_n is not None:
            columns["top_n"] = _arrow(np.full(count, question.top_n, np.int32))
        if question.target is not None:
            columns["target"] = self._items(_array(question.target))
        if outcome.certified is not None:
            columns["certified"] = _arrow(_array(outcome.certified))
        if histories is not None:
            own, lengths = problems.spans.indices(), _array(problems.spans.length)
            columns["history"] = _lists(lengths, self._items(_array(problems.loss.items[own])))
            columns["history_values"] = _lists(lengths, _arrow(histories.values[_array(own)]))
        if restricted:
            columns["restricted"] = _arrow(np.ones(count, bool))
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def _items(self, rows: np.ndarray) -> pa.Array:
        if self.data.item_ids.dtype in _NUMBER_TYPES:
            return _arrow(self.data.item_ids.take(rows), known=rows >= 0)
        return _take(self.item_ids, _arrow(rows, known=rows >= 0))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _arrow(values: np.ndarray, known: np.ndarray | None = None) -> pa.Array:
    """`values` is contiguous. Numbers go in as buffers, which costs a call much less than `pa.array`."""
    if values.dtype not in _NUMBER_TYPES:
        return pa.array(values)
    validity = None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
    return pa.Array.from_buffers(_NUMBER_TYPES[values.dtype], len(values), [validity, pa.py_buffer(values)])


def _take(values: pa.Array, rows: pa.Array) -> pa.Array:
    return _TAKE.call([values, rows])


def _lists(lengths: np.ndarray, values: pa.Array) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.add.accumulate(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(_arrow(offsets), values)
