"""What `Explainer.reasons` returns: a row for each item of each user's list."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data.notes import counted
from cfrec_fast.results import columns as shared
from cfrec_fast.results.explanations import Explanations
from cfrec_fast.results.narrator import Id, Narrator, noun_for
from cfrec_fast.results.sentences import as_lists, distinct, fill, in_a_sentence
from cfrec_fast.results.sequence import Results, Spoken
from cfrec_fast.results.wording import CAUSES


@dataclass(frozen=True)
class Reason(Spoken):
    """Why `item` stands at `rank`, from 1, in the list of `user`. `str()` gives a sentence."""

    user: Id
    item: Id | None
    rank: int | None
    reasons: list[Id]
    """Items of the user's history, most important first."""
    weights: list[float]
    """By how much the item's score falls without each one alone. In a whole ordering, they fall evenly."""
    decisive: bool
    """Without just these, the item is predicted to leave the list, by the safety margin."""
    values: list[float]
    """What the user gave to each."""
    cause: str | None
    """Why there are no reasons."""
    claim: str
    top_n: int
    """The length of the list."""
    replacement: Id | None
    """An item that would pass it. Like the fields after `fingerprint`, it is set only where decisive."""
    fingerprint: str | None
    history: list[Id] | None = None
    history_values: list[float] | None = None
    restricted: bool | None = None
    candidates: list[Id] | None = None

    def __repr__(self) -> str:
        return f"Reason({', '.join(f'{name}={getattr(self, name)!r}' for name in REQUIRED)})"

    def _as_results(self, table: pa.Table) -> Reasons:
        return Reasons(table)


COLUMNS = tuple(each.name for each in fields(Reason))
REQUIRED, ALWAYS = (COLUMNS[: COLUMNS.index(last) + 1] for last in ("decisive", "fingerprint"))
LISTS = ("reasons", "weights", "values")
WHY_NONE = (
    "unknown_user",
    "no_candidates",
    "short_history",
    "numerical_failure",
    "nothing_removable",
    "not_found",
)
"""The causes, of which the first that applies is given."""


def column_types(user: pa.DataType, item: pa.DataType) -> dict[str, pa.DataType]:
    numbers = pa.list_(pa.float32())
    own = {"reasons": pa.list_(item), "weights": numbers, "decisive": pa.bool_(), "values": numbers}
    types = shared.column_types(user, item) | own
    return {name: types[name] for name in COLUMNS}


def canonical(table: pa.Table) -> pa.Table:
    item = shared.id_type(table["item"].type, table["reasons"].type.value_type)
    types = column_types(shared.id_type(table["user"].type), item)
    present = [name for name in COLUMNS if name in table.column_names]
    return table.select(present).cast(pa.schema({name: types[name] for name in present}))


def _words_for(table: pa.Table, narrator: Narrator) -> pa.Table:
    named, values = shared.column(table, "reasons"), shared.column(table, "values").flatten().to_numpy(False)
    sizes = named.value_lengths().to_numpy()
    lows = np.bincount(named.value_parent_indices(), values < narrator.scale.disliked_below, len(table))
    return pa.table(
        {
            "item": narrator.names(shared.column(table, "item")).fill_null(""),
            "members": as_lists(sizes, narrator.phrases(named.flatten(), values)),
            "verb": pc.if_else(pa.array((lows == sizes) & (sizes > 0)), "disliked", narrator.scale.verb),
        }
    )


def _sentences(table: pa.Table, words: pa.Table, *, outline: bool = False) -> pa.Array:
    """A list has a line for each item already, so there is no outline."""
    parts = {name: shared.column(table, name) for name in ("decisive", "cause", "claim", "top_n")}
    parts["several"] = pc.greater(shared.column(table, "reasons").value_lengths(), 1)
    shapes, which = distinct(parts | {"verb": words["verb"].combine_chunks()})
    members = in_a_sentence(words["members"].combine_chunks(), outline=False)
    slots = {"item": words["item"].combine_chunks(), "members": members}
    return pc.utf8_rtrim(fill([_template(**shape) for shape in shapes], which, slots), " ")


def _template(verb: str, several: bool, decisive: bool, cause: str | None, claim: str, top_n: int) -> str:
    if cause == "not_found":
        return f"Recommended {{item}}. None of your {noun_for(verb)} that may be named speaks for it."
    if cause:
        _, statement, advice = CAUSES[cause]
        recommended = "Recommended {item}. " * (cause not in ("unknown_user", "no_candidates"))
        return f"{recommended}{statement.format(noun=noun_for(verb))} {advice}"
    if not decisive:
        return f"Recommended {{item}}, partly because you {verb}{{members}}"
    them, place = "them" if several else "that", "first place" if top_n == 1 else f"your top {top_n}"
    outcome = (
        f"Retrained without {them}, the model is predicted to drop it from {place}."
        if claim == "retrained"
        else f"Remove {them} from your history and it drops out of {place}."
    )
    return f"Recommended {{item}} because you {verb}{{members}}{outcome}"


class Reasons(Results[Reason]):
    """Reasons in columns, in the order of the users asked about and then by rank."""

    row, noun, columns, always, shown = Reason, "reason", COLUMNS, ALWAYS, ("user", "rank")
    canonical = staticmethod(canonical)
    words_for = staticmethod(_words_for)
    spell = staticmethod(_sentences)

    @property
    def sizes(self) -> np.ndarray:
        """How many interactions each row names."""
        return pc.list_value_length(self.table["reasons"]).to_numpy()

    @property
    def decisive(self) -> np.ndarray:
        return self.table["decisive"].to_numpy()

    def summary(self) -> ReasonsSummary:
        summary = ReasonsSummary()
        summary.add(self)
        return summary

    def _labels(self) -> list[str]:
        ranks = self.table["rank"].to_pylist()
        return [
            f"{user}, number {rank}" if rank else user
            for user, rank in zip(super()._labels(), ranks, strict=True)
        ]

    def to_explanations(self) -> Explanations:
        """The decisive rows, each as the claim that its item leaves the list. `verify` checks these."""
        table = self.table.filter(self.table["decisive"])
        claims = {"removed": table["reasons"], "status": pa.repeat("found", len(table))}
        table = shared.with_columns(table, **claims)
        return Explanations(table, data=self.data, settings=self.settings, candidates=self.candidates)


@dataclass(repr=False)
class ReasonsSummary:
    """It prints as a line."""

    items: int = 0
    with_reasons: int = 0
    decisive: int = 0
    users_without_a_list: int = 0

    def add(self, reasons: Reasons) -> None:
        self.items += len(reasons) - reasons.table["item"].null_count
        self.with_reasons += int(np.count_nonzero(reasons.sizes))
        self.decisive += int(reasons.decisive.sum())
        self.users_without_a_list += reasons.table["item"].null_count

    def __repr__(self) -> str:
        bare = self.users_without_a_list
        return (
            f"{counted(self.items, 'item')}: {self.with_reasons:,} with reasons, {self.decisive:,} decisive."
            + f" {counted(bare, 'user')} without a list." * (bare > 0)
        )
