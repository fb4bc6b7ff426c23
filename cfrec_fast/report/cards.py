"""What the report shows of one explanation: its set and, where the model can estimate them, their effects."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from cfrec_fast import limits
from cfrec_fast.errors import CfrecError
from cfrec_fast.evaluate.ownership import histories_of, uses_shared
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.models.base import Model
from cfrec_fast.results.explanations import Explanation, Explanations
from cfrec_fast.results.narrator import Id, Narrator, each_distinct
from cfrec_fast.results.sentences import by_rival, percent

_LISTED = 5


@dataclass
class Member:
    item: Id
    amount: str | None
    influence: float | None = None
    share: float = 0.0
    """Of the largest influence in the set."""


@dataclass(frozen=True)
class Ranked:
    rank: int
    item: Id
    role: str
    """The recommended item is "old" and its replacement "new"."""


@dataclass
class Card:
    why: Explanation
    verb: str
    by_rival: bool
    percent: int | None
    members: list[Member]
    history_length: int = 0
    before: list[Ranked] = field(default_factory=list)
    after: list[Ranked] = field(default_factory=list)


def cards(model: Model, why: Explanations, shared: Any, device: str) -> Iterator[Card]:
    """`shared` are the candidates of the rows that have none of their own."""

    @cache
    def explainer(claim: str) -> Explainer:
        # The bars show the method's own influence, unless that needs retrainings.
        method = why.settings.get("method")
        return Explainer(
            model, method if method in ("accent", "fia") else "refit", claim=claim, device=device
        )

    narrator, words = Narrator(model.data), why.words()
    amounts = iter(
        each_distinct(pa.array(narrator.values(why.table, "removed")), narrator.amount).to_pylist()
    )
    facts = (each.to_pylist() for each in (words["verb"], by_rival(why.table, words), percent(why.table)))
    for row, is_shared, verb, rival, sure in zip(why, uses_shared(why.table), *facts, strict=True):
        card = Card(row, verb, rival, sure, list(map(Member, row.removed, islice(amounts, len(row.removed)))))
        if row.removed:
            history = model.data.history(row.user) if row.history is None else row.history
            asked: dict[str, Any] = {
                "n": min((row.top_n or 1) + 20, limits.LIMITS["n"]),
                "candidates": shared if is_shared else row.candidates,
                "histories": histories_of(row),
            }
            card.history_length = len(set(history))
            with suppress(CfrecError):  # Not every model can estimate, and the page does without.
                estimator = explainer(row.claim)
                card.before = _ranking(row, estimator.what_if(row.user, [], **asked).items)
                card.after = _ranking(row, estimator.what_if(row.user, row.removed, **asked).items)
                _weigh(card.members, _influences(estimator, row, history))
            card.before = card.before or _ranking(row, model.recommend(row.user, **asked).items)
        yield card


def _weigh(members: list[Member], influences: np.ndarray) -> None:
    shares = np.abs(influences) / (np.abs(influences).max() or 1)
    for member, influence, share in zip(members, influences, shares, strict=True):
        member.influence, member.share = influence, share
    members.sort(key=lambda member: -member.share)


def _influences(explainer: Explainer, why: Explanation, history: Any) -> np.ndarray:
    """Of each member of the set on the item's lead over its replacement."""
    rows = explainer.model.data.item_rows
    old, new = explainer.influence(why.user, [why.item, why.replacement], histories=histories_of(why))
    return (old - new)[np.unique(rows(history)).searchsorted(rows(why.removed))]


def _ranking(why: Explanation, items: np.ndarray) -> list[Ranked]:
    """The top of the list, and below it the two items of the claim where they are near."""
    roles = {str(why.item): "old", str(why.replacement): "new"}
    return [
        Ranked(rank, item, roles.get(str(item), ""))
        for rank, item in enumerate(items.tolist(), start=1)
        if rank <= _LISTED or str(item) in roles
    ]
