"""From rows and positions to a table of the user's own IDs."""

from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from cfrec_fast.data import ids
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.models.audience import Audience
from cfrec_fast.models.base import Model
from cfrec_fast.ops.spans import Lists
from cfrec_fast.ops.status import Status
from cfrec_fast.results import columns as schema

_SHOWN = {
    Status.found: ("found", None),
    Status.weak: ("weak", None),
    Status.trainer_noise: ("weak", "trainer_noise"),
    Status.none: ("none", "not_found"),
    Status.no_history: ("no_history", "short_history"),
    Status.no_candidates: ("no_candidates", "no_candidates"),
    Status.failed: ("failed", "numerical_failure"),
    Status.at_limit: ("none", "size_limit"),
    Status.not_in_list: ("no_candidates", "not_in_list"),
    Status.target_unavailable: ("no_candidates", "target_unavailable"),
}
"""The status and the cause in results. Any other is `none`, with its name as the cause."""
_STATUSES, _CAUSES = map(
    pa.array, zip(*(_SHOWN.get(each, ("none", each.name)) for each in Status), strict=True)
)
_NUMBER_TYPES = {
    np.dtype(name): pa.type_for_alias(name)
    for name in ("int8", "int32", "int64", "float32", "float64", "bool")
}
_TAKE = pc.get_function("array_take")


class Tabulator:
    def __init__(self, model: Model) -> None:
        self.data, self.fingerprint = model.data, model.fingerprint()

    @cached_property
    def item_ids(self) -> pa.Array:
        return pa.array(self.data.item_ids)

    def __call__(self, question: Question, outcome: Outcome, claim: str, has_histories: bool) -> pa.Table:
        """In the canonical form of results/columns.py."""
        users, answers, count = question.users, outcome.answers, len(question)
        sizes, lead, status = _array(answers.size), _array(answers.lead), _refined(question, outcome)
        removed = users.items.index_select(0, answers.sets.within(users.spans))
        rows = np.concatenate([_array(outcome.item), _array(outcome.replacement), _array(removed)])
        rows[count : 2 * count][sizes == 0] = -1
        items, has_set = self._items(rows), sizes > 0
        details = {name: _array(column) for name, column in outcome.details.items()}
        confidence = details.get("confidence", np.full(count, np.nan)).astype(np.float64).round(6)
        kind = "top_n" if question.top_n else "first" if question.target is None else "why_not"
        columns = {
            "user": _arrow(users.data.user_ids[_array(users.rows)]),
            "item": items.slice(0, count),
            "removed": _lists(sizes, items.slice(2 * count)),
            "replacement": items.slice(count, count),
            "margin": _arrow(lead, known=np.isfinite(lead)),
            "status": _take(_STATUSES, status),
            "cause": _take(_CAUSES, status),
            "claim": _repeated(claim, count),
            "confidence": _arrow(confidence, known=has_set & np.isfinite(confidence)),
            "smallest": _arrow(has_set & details.get("smallest", False)),
            "question": _repeated(kind, count),
            "fingerprint": _repeated(self.fingerprint, count),
            "max_size": _arrow(np.full(count, answers.max_size, np.int32)),
        }
        for name in details.keys() - columns.keys():
            known = {"rank": details[name] > 0, "certified": None}.get(
                name, has_set & ~np.isnan(details[name])
            )
            columns[name] = _arrow(details[name], known)
        if question.top_n is not None:
            columns["top_n"] = _arrow(np.full(count, question.top_n, np.int32))
        if question.target is not None:
            columns["target"] = self._items(_array(question.target))
        if has_histories:
            events = users.as_read()
            lengths, interactions = _array(events.length), _array(events.entries()[1])
            values = users.data.values[interactions]
            columns["history"] = _lists(lengths, self._items(users.data.items[interactions]))
            columns["history_values"] = _lists(lengths, _arrow(values, known=np.isfinite(values)))
        shared, own, has_own = vars(question.candidates).values()
        if own is not None:
            columns["restricted"] = _arrow(_array(has_own), known=_array(has_own))
            columns["candidates"] = pc.if_else(columns["restricted"], self._item_lists(own), None)
        if shared is not None:
            columns["restricted"] = _arrow(np.ones(count, bool))
        names = [name for name in schema.COLUMNS if name in columns]
        return pa.Table.from_arrays([columns[name] for name in names], names)

    def joined(self, parts: list[tuple[np.ndarray, pa.Table]], audience: Audience, claim: str) -> pa.Table:
        """The tables of these positions among the known users in the order asked, with the unknown ones."""
        places, tables = (
            [np.flatnonzero(audience.known)[own] for own, _ in parts],
            [table for _, table in parts],
        )
        if not audience.known.all():
            places.append(np.flatnonzero(~audience.known))
            strangers, count = (
                pa.array(ids.as_column(audience.asked, "user")).take(places[-1]),
                len(places[-1]),
            )
            try:
                strangers = strangers.cast(tables[0]["user"].type)
            except pa.ArrowInvalid:  # a name among numbers
                tables = [each.set_column(0, "user", each["user"].cast(pa.string())) for each in tables]
            same = {
                "status": "no_history",
                "cause": "unknown_user",
                "claim": claim,
                "fingerprint": self.fingerprint,
            }
            empty = {"user": strangers.cast(tables[0]["user"].type), "item": self._items(np.full(count, -1))}
            empty["removed"] = _lists(np.zeros(count, int), empty["item"][:0])
            tables.append(
                schema.canonical(pa.table(empty | {n: _repeated(v, count) for n, v in same.items()}))
            )
        table, order = pa.concat_tables(tables, promote_options="default"), np.concatenate(places).argsort()
        table = table.select([name for name in schema.COLUMNS if name in table.column_names])
        return table if (np.diff(order) > 0).all() else table.take(order)

    def _item_lists(self, lists: Lists) -> pa.Array:
        return _lists(_array(lists.length), self._items(_array(lists.entries()[1])))

    def _items(self, rows: np.ndarray) -> pa.Array:
        if self.data.item_ids.dtype in _NUMBER_TYPES:
            return _arrow(self.data.item_ids.take(rows), known=rows >= 0)
        return _take(self.item_ids, _arrow(rows, known=rows >= 0))


def _refined(question: Question, outcome: Outcome) -> pa.Array:
    """The statuses, with the plainest reasons why a search had to fail."""
    status, spans = _array(outcome.answers.status), question.users.spans
    searched = (status == Status.none) | (status == Status.impossible)
    if searched.any():
        if question.removable is not None:
            allowed = spans.sums(question.removable[spans.indices()].float())
            status[searched & _array(allowed == 0)] = Status.nothing_removable
        status[searched & _array(spans.length < 2)] = Status.short_history
    return _arrow(status)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _arrow(values: np.ndarray, known: np.ndarray | None = None) -> pa.Array:
    """Numbers go in as buffers, which costs a call much less than `pa.array`."""
    if values.dtype not in _NUMBER_TYPES:
        return pa.array(values)
    validity = None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
    content = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(_NUMBER_TYPES[values.dtype], len(values), [validity, pa.py_buffer(content)])


@lru_cache(16)
def _repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(text, count)


def _take(values: pa.Array, rows: pa.Array) -> pa.Array:
    return _TAKE.call([values, rows])


def _lists(lengths: np.ndarray, values: pa.Array) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.add.accumulate(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(_arrow(offsets), values)
