"""From rows and positions to a table of reasons in the user's own IDs."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cfrec_fast.explain.question import Question
from cfrec_fast.explain.reasons import Support
from cfrec_fast.explain.table import unknown_users
from cfrec_fast.models.audience import Audience
from cfrec_fast.ops.spans import Lists, Spans
from cfrec_fast.results import reasons as schema
from cfrec_fast.results.arrays import plain
from cfrec_fast.results.columns import with_columns


def reasons_table(
    parts: list[tuple[Question, Support]], audience: Audience, claim: str, fingerprint: str
) -> pa.Table:
    """The parts hold the known users in the order asked. An unknown one gets a row without an item."""
    table = pa.concat_tables(_table(*part, audience.has_histories) for part in parts)
    if not audience.known.all():
        strangers = unknown_users(audience)
        table = with_columns(table, user=table["user"].cast(strangers.type))
        same = {"reasons": [], "weights": [], "values": [], "decisive": False, "cause": "unknown_user"}
        rows = {name: pa.repeat(pa.scalar(same[name], table[name].type), len(strangers)) for name in same}
        starts = table["rank"].fill_null(1).to_numpy() == 1
        places = np.append(
            np.flatnonzero(audience.known)[starts.cumsum() - 1], np.flatnonzero(~audience.known)
        )
        table = pa.concat_tables([table, pa.table({"user": strangers, **rows})], promote_options="default")
        table = table.take(places.argsort(kind="stable"))
    same = {"claim": claim, "top_n": np.int32(parts[0][0].top_n or 1), "fingerprint": fingerprint}
    table = with_columns(table, **{name: pa.repeat(value, len(table)) for name, value in same.items()})
    return table.select([name for name in schema.COLUMNS if name in table.column_names])


def _table(question: Question, support: Support, has_histories: bool) -> pa.Table:
    users, data, n = question.users, question.users.data, support.items.shape[1]

    def item_ids(rows: Tensor, known: Tensor | None = None) -> pa.Array:
        return _arrow(data.item_ids[_array(rows)], known)

    listed = support.items >= 0
    listed[:, 0] = True  # A user with an empty list still gets a row.
    rows = listed.flatten().nonzero()[:, 0]
    owners, items, sets = rows // n, support.items.flatten()[rows], support.sets[rows]
    surplus, entering = (part.flatten()[rows] for part in support.stakes)
    sizes = sets.length.where((items >= 0) & ~surplus.isnan(), 0)
    sets, spans, decisive = (
        Lists(Spans(sets.spans.begin, sizes), sets.values),
        users.spans[owners],
        surplus > 0,
    )
    named = sets.within(spans)
    faults = [items < 0, spans.length == 0, surplus.isnan(), torch.zeros_like(decisive), sizes == 0]
    if question.removable is not None and len(bare := (sizes == 0).nonzero()[:, 0]):
        faults[3][bare] = spans[bare].sums(question.removable[spans[bare].indices()].float()) == 0
    columns = {
        "user": _arrow(data.user_ids[_array(users.rows[owners])]),
        "item": item_ids(items, items >= 0),
        "rank": _arrow(_array(rows % n + 1).astype(np.int32), items >= 0),
        "reasons": _lists(sizes, item_ids(users.items[named])),
        "weights": _lists(sizes, _arrow(_array(support.weights[sets.spans.indices()]))),
        "decisive": _arrow(_array(decisive)),
        "values": _lists(sizes, pa.array(data.values[_array(named)], from_pandas=True)),
        "cause": pa.array(schema.WHY_NONE[1:]).take(
            _arrow(_array(torch.stack(faults, 1).byte().argmax(1)), sizes == 0)
        ),
        "replacement": item_ids(entering, decisive),
    }
    # Only a decisive row makes a claim, so only that one carries what `verify` needs to know of the question.
    shared, own, has_own = question.candidates.shared, question.candidates.own, question.candidates.has_own
    if has_histories:
        events = users.as_read()[owners]
        lengths, places = events.length * decisive, _array(events[decisive].entries()[1])
        columns["history"] = _lists(lengths, _arrow(data.item_ids[data.items[places]]), decisive)
        columns["history_values"] = _lists(lengths, pa.array(data.values[places], from_pandas=True), decisive)
    if own is not None and has_own is not None:
        restricted = decisive & has_own[owners]
        columns["restricted"] = _arrow(_array(restricted), decisive)
        allowed = item_ids(own[owners[restricted]].entries()[1])
        columns["candidates"] = _lists(own.length[owners] * restricted, allowed, restricted)
    if shared is not None:
        columns["restricted"] = _arrow(_array(decisive), decisive)
    return pa.table(columns)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _arrow(values: np.ndarray, known: Tensor | None = None) -> pa.Array:
    return plain(values, None if known is None else _array(known))


def _lists(lengths: Tensor, values: pa.Array, known: Tensor | None = None) -> pa.Array:
    offsets = pa.array(np.append(0, _array(lengths).cumsum())).cast(pa.int32())
    return pa.ListArray.from_arrays(offsets, values, mask=None if known is None else _arrow(_array(~known)))
