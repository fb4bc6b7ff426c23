"""From rows and positions to a table of the user's own IDs."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.ops.status import Status

_STATUS_NAMES = pa.array([status.name for status in Status])


class Tabulator:
    def __init__(self, data: Interactions) -> None:
        self.data = data

    @cached_property
    def item_ids(self) -> pa.Array:
        return pa.array(self.data.item_ids)

    def __call__(
        self, question: Question, outcome: Outcome, histories: Interactions | None, restricted: bool
    ) -> pa.Table:
        problems, answers = question.problems, outcome.answers
        users, count = _array(question.users), len(question)
        columns = {
            "user": pa.array((self.data if histories is None else histories).user_ids[users]),
            "item": self._items(outcome.item),
            "removed": _lists(
                answers.size, self._items(problems.loss.items[answers.interactions(problems.spans)])
            ),
            "replacement": self._items(outcome.replacement.where(answers.size > 0, -1)),
            "margin": _array(answers.lead),
            "status": _STATUS_NAMES.take(_array(answers.status)),
        }
        if question.top_n is not None:
            columns["top_n"] = np.full(count, question.top_n, np.int32)
        if question.target is not None:
            columns["target"] = self._items(question.target)
        if outcome.certified is not None:
            columns["certified"] = _array(outcome.certified)
        if histories is not None:
            rows = problems.spans.indices()
            columns["history"] = _lists(problems.spans.length, self._items(problems.loss.items[rows]))
            columns["history_values"] = _lists(
                problems.spans.length, pa.array(histories.values[_array(rows)])
            )
        if restricted:
            columns["restricted"] = np.ones(count, bool)
        return pa.table(columns)

    def _items(self, rows: Tensor) -> pa.Array:
        places = _array(rows)
        return self.item_ids.take(pa.array(places, mask=places < 0))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _lists(lengths: Tensor, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.concatenate([[0], _array(lengths).cumsum()]).astype(np.int32), values)
