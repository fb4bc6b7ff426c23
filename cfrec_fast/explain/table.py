"""From rows and positions to a table of the user's own IDs."""

import numpy as np
import pyarrow as pa
from torch import Tensor

from cfrec_fast.data import ids
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.models.audience import Audience
from cfrec_fast.models.base import Model
from cfrec_fast.ops.status import Status
from cfrec_fast.results import columns as schema
from cfrec_fast.results.drafts import Draft, Listed, Names, Picked, Plain, Same, as_table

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
_IS_FRUITLESS = np.isin(np.arange(len(Status)), [Status.none, Status.impossible])
_TEXT, _COUNT, _FLAG = pa.string(), pa.int32(), pa.bool_()


class Tabulator:
    def __init__(self, model: Model) -> None:
        self.item_ids, self.fingerprint = Names(model.data.item_ids), model.fingerprint()

    def __call__(self, question: Question, outcome: Outcome, claim: str, has_histories: bool) -> Draft:
        """In the canonical form of results/columns.py."""
        users, answers, item_ids, count = question.users, outcome.answers, self.item_ids, len(question)
        sizes, lead, status = _array(answers.size), _array(answers.lead), _refined(question, outcome)
        data, rows, has_set = users.data, _array(users.rows), sizes > 0
        positions = _members(_array(answers.removed), _array(answers.room), sizes)
        removed = data.items[_array(users.spans.begin).repeat(sizes) + positions]
        kind = "top_n" if question.top_n else "first" if question.target is None else "why_not"
        columns: Draft = {
            "user": Plain(data.user_ids[rows]),
            "item": Picked(item_ids, _array(outcome.item)),
            "removed": Listed(sizes, Picked(item_ids, removed)),
            "replacement": Picked(item_ids, np.where(has_set, _array(outcome.replacement), -1)),
            "margin": Plain(lead, np.isfinite(lead)),
            "status": Picked(_STATUSES, status),
            "cause": Picked(_CAUSES, status),
            "claim": Same(claim, _TEXT, count),
            "confidence": Same(None, pa.float64(), count),
            "smallest": Same(False, _FLAG, count),
            "question": Same(kind, _TEXT, count),
            "fingerprint": Same(self.fingerprint, _TEXT, count),
            "max_size": Same(answers.max_size, _COUNT, count),
        }
        for name, detail in outcome.details.items():
            columns[name] = _detail(name, _array(detail), has_set)
        if question.top_n is not None:
            columns["top_n"] = Same(question.top_n, _COUNT, count)
        if question.target is not None:
            columns["target"] = Picked(item_ids, _array(question.target))
        if has_histories:
            events = users.as_read()
            lengths, interactions = _array(events.length), _array(events.entries()[1])
            values = data.values[interactions]
            columns["history"] = Listed(lengths, Picked(item_ids, data.items[interactions]))
            columns["history_values"] = Listed(lengths, Plain(values, np.isfinite(values)))
        shared, own, has_own = vars(question.candidates).values()
        if own is not None:
            allowed, restricted = Picked(item_ids, _array(own.entries()[1])), _array(has_own)
            columns["restricted"] = Plain(restricted, restricted)
            columns["candidates"] = Listed(_array(own.length), allowed, restricted)
        if shared is not None:
            columns["restricted"] = Same(True, _FLAG, count)
        return {name: columns[name] for name in schema.COLUMNS if name in columns}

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
            same = {
                "status": "no_history",
                "cause": "unknown_user",
                "claim": claim,
                "fingerprint": self.fingerprint,
            }
            nothing = Picked(self.item_ids, np.empty(0, int))
            empty: Draft = {name: Same(value, _TEXT, count) for name, value in same.items()}
            empty["item"] = Picked(self.item_ids, np.full(count, -1))
            empty["removed"] = Listed(np.zeros(count, int), nothing)
            tables.append(schema.canonical(as_table(empty).append_column("user", strangers)))
        table, order = pa.concat_tables(tables, promote_options="default"), np.concatenate(places).argsort()
        table = table.select([name for name in schema.COLUMNS if name in table.column_names])
        return table if (np.diff(order) > 0).all() else table.take(order)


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


def _detail(name: str, values: np.ndarray, has_set: np.ndarray) -> Plain:
    if name == "rank":
        return Plain(values, values > 0)
    if name in ("smallest", "certified"):
        return Plain(values & has_set if name == "smallest" else values)
    values = values.astype(np.float64).round(6) if name == "confidence" else values
    return Plain(values, has_set if values.dtype == bool else has_set & np.isfinite(values))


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
