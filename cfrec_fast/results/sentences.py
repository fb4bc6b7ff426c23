"""Explanations as sentences: a table at a time, or one row, for which Arrow's fixed costs are too high."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.results.columns import column
from cfrec_fast.results.narrator import Narrator, formatted, joined
from cfrec_fast.results.text import listed
from cfrec_fast.results.wording import Shape, template

_NAMED = 4
"""A larger set is shortened to one fewer and a count."""
_SLOTS = ("item", "replacement", "target", "members")
_MORE, _INLINE = "{} more", " {}. "
_MOSTLY = 0.5
_NUDGE = 1e-4
"""Keeps 0.58 from reading 57%."""


def sentence(row: Mapping[str, Any], narrator: Narrator) -> str:
    """What `sentences` gives for this row of a canonical table."""
    removed, share, confidence = row["removed"], row.get("rival_share"), row["confidence"]
    values, size = narrator.values_of(row, removed), len(removed)
    disliked = size > 0 and bool((values < narrator.scale.disliked_below).all())
    named = _NAMED - 1 if size > _NAMED else size
    members = list(map(narrator.phrase, removed[:named], values[:named].tolist()))
    if confidence is not None:
        confidence = min(int(confidence * 100 + _NUDGE), 99) if confidence < 1 else 100
    derived = {
        "verb": "disliked" if disliked else narrator.scale.verb,
        "size": min(size, 2),
        "has_item": row["item"] is not None,
        "has_target": row.get("target") is not None,
        "by_rival": disliked if share is None else share > _MOSTLY,
        "percent": confidence,
    }
    return template(Shape._make(derived.get(name, row.get(name)) for name in Shape._fields)).format(
        **{slot: "" if row.get(slot) is None else narrator.name(row[slot]) for slot in _SLOTS[:3]},
        members=_INLINE.format(listed(members + [_MORE.format(size - named)] * (size > named))),
    )


def words_for(table: pa.Table, narrator: Narrator) -> pa.Table:
    """For each row, all that its sentence takes from the data."""
    count, removed, values = len(table), column(table, "removed"), narrator.values(table, "removed")
    sizes = removed.value_lengths().to_numpy()
    lows = np.bincount(removed.value_parent_indices(), values < narrator.scale.disliked_below, count)
    names = narrator.names(pa.concat_arrays([column(table, slot) for slot in _SLOTS[:3]])).fill_null("")
    return pa.table(
        {
            **{slot: names.slice(at * count, count) for at, slot in enumerate(_SLOTS[:3])},
            "members": as_lists(sizes, narrator.phrases(removed.flatten(), values)),
            "verb": pc.if_else(pa.array((lows == sizes) & (sizes > 0)), "disliked", narrator.scale.verb),
        }
    )


def sentences(table: pa.Table, words: pa.Table, *, outline: bool = False) -> pa.Array:
    """With `outline`, a set of three or more is given in full, a line for each member."""
    slots = {slot: words[slot].combine_chunks() for slot in _SLOTS}
    slots["members"] = in_a_sentence(slots["members"], outline)
    shapes, which = distinct(_shapes(table, words))
    return fill([template(Shape(**shape)) for shape in shapes], which, slots)


def by_rival(table: pa.Table, words: pa.Table) -> pa.Array:
    """Whether a set works mostly by holding the replacement down. Unless stated, a set of dislikes does."""
    disliked = pc.equal(words["verb"].combine_chunks(), "disliked")
    return pc.coalesce(pc.greater(column(table, "rival_share"), _MOSTLY), disliked)


def percent(table: pa.Table) -> pa.Array:
    """Each confidence, rounded down so that only a certainty reads 100."""
    confidence = column(table, "confidence")
    nudged = pc.min_element_wise(pc.add(pc.multiply(confidence, 100), _NUDGE), 99, skip_nulls=False)
    return pc.if_else(pc.less(confidence, 1), pc.floor(nudged), 100).cast(pa.int32())


def fill(templates: list[str], which: np.ndarray, slots: dict[str, pa.Array]) -> pa.Array:
    """Row r is `templates[which[r]]` with each {slot} replaced by row r of that slot."""
    count, texts, starts = len(which), [""], {slot: at * len(which) for at, slot in enumerate(slots)}
    pieces = [re.split(r"\{(\w+)\}", each) for each in templates]
    # Each piece is an index into one pool: the slots, then the templates' own texts.
    pool = np.full((len(pieces), max(map(len, pieces), default=1)), count * len(slots))
    for row, own in zip(pool, pieces, strict=True):
        row[: len(own) : 2] += len(texts) + np.arange(len(own[::2]))
        row[1 : len(own) : 2] = [starts[slot] for slot in own[1::2]]
        texts += own[::2]
    indices = pool[which]
    indices += (indices < count * len(slots)) * np.arange(count)[:, None]
    flat = pa.concat_arrays([*slots.values(), pa.array(texts)]).take(indices.ravel())
    return pc.binary_join(as_lists(np.full(count, pool.shape[1]), flat), "")


def _shapes(table: pa.Table, words: pa.Table) -> dict[str, pa.Array]:
    derived = {
        "verb": words["verb"].combine_chunks(),
        "size": pc.min_element_wise(column(table, "removed").value_lengths(), 2),
        "has_item": column(table, "item").is_valid(),
        "has_target": column(table, "target").is_valid(),
        "by_rival": by_rival(table, words),
        "percent": percent(table),
    }
    return {name: derived[name] if name in derived else column(table, name) for name in Shape._fields}


def distinct(columns: dict[str, pa.Array]) -> tuple[list[dict], np.ndarray]:
    """The rows that differ, and which of them each row is."""
    table = pa.table(columns)
    first = which = np.zeros(min(len(table), 1), np.int64)
    if len(table) > 1:
        for values in columns.values():
            coded = values.dictionary_encode(null_encoding="encode")
            which = pc.dictionary_encode(which * len(coded.dictionary) + coded.indices.to_numpy()).indices
            which = which.to_numpy().astype(np.int64)
        first = np.unique(which, return_index=True)[1]
    return table.take(first).to_pylist(), which


def in_a_sentence(members: pa.ListArray, outline: bool) -> pa.Array:
    """Each set between "because you rated" and the next sentence."""
    sizes, flat = members.value_lengths().to_numpy(), members.flatten()
    starts, named = sizes.cumsum() - sizes, np.where(sizes > _NAMED, _NAMED - 1, np.maximum(sizes - 1, 0))
    leading = flat.filter(np.arange(len(flat)) < np.repeat(starts + named, sizes))
    last = pc.if_else(
        pa.array(sizes > _NAMED),
        formatted(_MORE, pa.array(sizes - named).cast(pa.string())),
        flat.take(pa.array(starts + named, mask=sizes == 0)),
    )
    before = pc.binary_join(as_lists(named, leading), ", ")
    short = formatted(_INLINE, joined(before, pc.if_else(pa.array(named > 0), " and ", ""), last))
    if not outline:
        return short
    return pc.if_else(pa.array(sizes > 2), joined("\n    ", pc.binary_join(members, "\n    "), "\n  "), short)


def as_lists(sizes: np.ndarray, flat: pa.Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.append(0, sizes.cumsum()).astype(np.int32), flat)
