"""From rows and positions to the user's own IDs: a table at a time, or one row.

Arrow and NumPy take some microseconds for each column, and that adds up to more than the search for one user.
"""

from math import isfinite
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from torch import Tensor

from cfrec_fast.data import ids
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.models.audience import Audience
from cfrec_fast.models.base import Model
from cfrec_fast.ops.spans import Lists
from cfrec_fast.ops.status import Status
from cfrec_fast.results import columns as schema
from cfrec_fast.results.arrays import Names, lists, plain, same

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
_STATUSES, _CAUSES = (
    Names(np.array(words, object))
    for words in zip(*(_SHOWN.get(each, ("none", each.name)) for each in Status), strict=True)
)
_FRUITLESS = {Status.none, Status.impossible}
_IS_FRUITLESS = np.isin(np.arange(len(Status)), list(_FRUITLESS))
_TEXT, _COUNT, _FLAG = pa.string(), pa.int32(), pa.bool_()


class Tabulator:
    def __init__(self, model: Model) -> None:
        self.item_ids, self.fingerprint = Names(model.data.item_ids), model.fingerprint()

    def joined(self, parts: list[tuple[np.ndarray, pa.Table]], audience: Audience, claim: str) -> pa.Table:
        """The tables of these positions among the known users in the order asked, with the unknown ones."""
        places, tables = (
            [np.flatnonzero(audience.known)[own] for own, _ in parts],
            [table for _, table in parts],
        )
        if not audience.known.all():
            places.append(np.flatnonzero(~audience.known))
            strangers, count = unknown_users(audience), len(places[-1])
            tables = [each.set_column(0, "user", each["user"].cast(strangers.type)) for each in tables]
            alike = {
                "status": "no_history",
                "cause": "unknown_user",
                "claim": claim,
                "fingerprint": self.fingerprint,
            }
            nothing = self.item_ids.picked(np.empty(0, int))
            empty = {name: same(value, _TEXT, count) for name, value in alike.items()}
            empty["item"] = self.item_ids.picked(np.full(count, -1))
            empty["removed"] = lists(np.zeros(count, int), nothing)
            tables.append(schema.canonical(pa.table(empty).append_column("user", strangers)))
        table, order = pa.concat_tables(tables, promote_options="default"), np.concatenate(places).argsort()
        table = table.select([name for name in schema.COLUMNS if name in table.column_names])
        return table if (np.diff(order) > 0).all() else table.take(order)


class Answered(NamedTuple):
    """A batch's explanations, still as tensors."""

    tabulator: Tabulator
    question: Question
    outcome: Outcome
    claim: str
    has_histories: bool

    @property
    def rows(self) -> int:
        return len(self.question)

    def table(self) -> pa.Table:
        """In the canonical form of results/columns.py."""
        tabulator, question, outcome, claim, has_histories = self
        users, answers, item_ids, count = question.users, outcome.answers, tabulator.item_ids, len(question)
        sizes, lead, status = _array(answers.size), _array(answers.lead), _refined(question, outcome)
        data, rows, has_set = users.data, _array(users.rows), sizes > 0
        positions = _members(_array(answers.removed), _array(answers.room), sizes)
        removed = data.items[_array(users.spans.begin).repeat(sizes) + positions]
        columns = {
            "user": plain(data.user_ids[rows]),
            "item": item_ids.picked(_array(outcome.item)),
            "removed": lists(sizes, item_ids.picked(removed)),
            "replacement": item_ids.picked(np.where(has_set, _array(outcome.replacement), -1)),
            "margin": plain(lead, np.isfinite(lead)),
            "status": _STATUSES.picked(status),
            "cause": _CAUSES.picked(status),
            "claim": same(claim, _TEXT, count),
            "confidence": same(None, pa.float64(), count),
            "smallest": same(False, _FLAG, count),
            "question": same(_kind(question), _TEXT, count),
            "fingerprint": same(tabulator.fingerprint, _TEXT, count),
            "max_size": same(answers.max_size, _COUNT, count),
        }
        for name, detail in outcome.details.items():
            columns[name] = _detail(name, _array(detail), has_set)
        if question.top_n is not None:
            columns["top_n"] = same(question.top_n, _COUNT, count)
        if question.target is not None:
            columns["target"] = item_ids.picked(_array(question.target))
        if has_histories:
            events = users.as_read()
            lengths, interactions = _array(events.length), _array(events.entries()[1])
            values = data.values[interactions]
            columns["history"] = lists(lengths, item_ids.picked(data.items[interactions]))
            columns["history_values"] = lists(lengths, plain(values, np.isfinite(values)))
        shared, own, has_own = vars(question.candidates).values()
        if own is not None:
            allowed, restricted = item_ids.picked(_array(own.entries()[1])), _array(has_own)
            columns["restricted"] = plain(restricted, restricted)
            columns["candidates"] = lists(_array(own.length), allowed, restricted)
        if shared is not None:
            columns["restricted"] = same(True, _FLAG, count)
        names = [name for name in schema.COLUMNS if name in columns]
        return pa.Table.from_arrays([columns[name] for name in names], names)

    def row(self, at: int) -> dict[str, Any]:
        """What the table holds there."""
        tabulator, question, outcome, claim, has_histories = self
        users, answers, item_ids = question.users, outcome.answers, tabulator.item_ids
        size, room, lead = answers.size.tolist()[at], answers.room.tolist()[at], answers.lead.tolist()[at]
        if (status := answers.status.tolist()[at]) in _FRUITLESS:
            status = _refined(question, outcome)[at]
        history = users.data.items[users.spans.begin.tolist()[at] :]
        row = {
            "user": users.data.user_ids.item(users.rows.tolist()[at]),
            "item": item_ids.one(outcome.item.tolist()[at]),
            "removed": item_ids.values.take(
                history.take(_array(answers.removed)[room : room + size])
            ).tolist(),
            "replacement": item_ids.one(outcome.replacement.tolist()[at]) if size else None,
            "margin": lead if isfinite(lead) else None,
            "status": _STATUSES.one(status),
            "cause": _CAUSES.one(status),
            "claim": claim,
            "confidence": None,
            "smallest": False,
            "question": _kind(question),
            "fingerprint": tabulator.fingerprint,
            "top_n": question.top_n,
            "max_size": answers.max_size,
        }
        for name, detail in outcome.details.items():
            row[name] = _one_detail(name, detail.tolist()[at], size > 0)
        if question.target is not None:
            row["target"] = item_ids.one(question.target.tolist()[at])
        if has_histories:
            interactions = _one_list(users.as_read(), at)
            row["history"] = item_ids.values[users.data.items[interactions]].tolist()
            values = users.data.values[interactions].tolist()
            row["history_values"] = [value if isfinite(value) else None for value in values]
        shared, own, has_own = vars(question.candidates).values()
        if own is not None and has_own[at]:
            row["restricted"], row["candidates"] = True, item_ids.values[_one_list(own, at)].tolist()
        if shared is not None:
            row["restricted"] = True
        return row


def unknown_users(audience: Audience) -> pa.Array:
    """Their IDs: numbers if the known users' are and all read back as they were given, and otherwise text."""
    given = pa.array(ids.as_column(audience.asked, "user")).filter(~audience.known).cast(pa.string())
    are_numbers = audience.data.user_ids.dtype.kind == "i" and None not in map(
        ids.whole_number, given.to_pylist()
    )
    return given.cast(pa.int64()) if are_numbers else given


def _members(values: np.ndarray, begin: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`Lists.entries` on the host, where a step costs a third as much."""
    shifts = (begin + lengths - lengths.cumsum()).repeat(lengths)
    return values[shifts + np.arange(len(shifts))]


def _detail(name: str, values: np.ndarray, has_set: np.ndarray) -> pa.Array:
    if name == "rank":
        return plain(values, values > 0)
    if name in ("smallest", "certified"):
        return plain(values & has_set if name == "smallest" else values)
    values = values.astype(np.float64).round(6) if name == "confidence" else values
    return plain(values, has_set if values.dtype == bool else has_set & np.isfinite(values))


def _one_detail(name: str, value: Any, has_set: bool) -> Any:
    if name == "rank":
        return value or None
    if name in ("smallest", "certified"):
        return value and (has_set or name == "certified")
    if not (has_set and isfinite(value)):
        return None
    return round(value * 1e6) / 1e6 if name == "confidence" else value


def _one_list(members: Lists, at: int) -> np.ndarray:
    begin = int(members.spans.begin[at])
    return _array(members.values[begin : begin + int(members.length[at])])


def _kind(question: Question) -> str:
    return "top_n" if question.top_n else "first" if question.target is None else "why_not"


def _refined(question: Question, outcome: Outcome) -> np.ndarray:
    """The statuses, with the plainest reasons why a search had to fail."""
    status, spans = _array(outcome.answers.status), question.users.spans
    if np.count_nonzero(fruitless := _IS_FRUITLESS[status]):
        status = status.copy()
        if question.removable is not None:
            allowed = spans.sums(question.removable[spans.indices()].float())
            status[fruitless & _array(allowed == 0)] = Status.nothing_removable
        status[fruitless & _array(spans.length < 2)] = Status.short_history
    return status


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor if tensor.is_cpu else tensor.cpu()).numpy()
