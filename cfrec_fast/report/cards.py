"""What the report shows of one explanation: its set with each member's influence, and the top lists."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cfrec_fast.errors import InputError
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.results.explanations import Explanation, Id

_LISTED = 5


@dataclass(frozen=True)
class Cause:
    item: Id
    amount: str
    influence: float | None = None
    share: float = 0.0
    """Of the largest influence in the set."""


@dataclass(frozen=True)
class Ranked:
    rank: int
    item: Id
    score: float
    role: str
    """The recommended item is "old" and its replacement "new"."""


@dataclass(frozen=True)
class Card:
    why: Explanation
    holds: bool | None
    history_length: int = 0
    causes: list[Cause] = field(default_factory=list)
    before: list[Ranked] = field(default_factory=list)
    after: list[Ranked] = field(default_factory=list)


def card(explainer: Explainer, why: Explanation, holds: bool | None, candidates: Any) -> Card:
    if not why.removed:
        return Card(why, holds)
    history = why.narrator.history(why)
    if strangers := [item for item in why.removed if str(item) not in history]:
        raise InputError(
            f"User {why.user!r} has no interaction with item {strangers[0]!r} in this model. "
            "Give the model that made these explanations."
        )
    amounts = [why.narrator.amount(history[str(item)]) for item in why.removed]
    plain = Card(why, holds, len(history), list(map(Cause, why.removed, amounts)))
    if why.history is not None:  # The model knows nothing of this history.
        return plain
    explainer.model.data.item_rows([why.item, why.replacement])  # An unknown item is an error.
    try:
        before, after = (_ranking(explainer, why, removed, candidates) for removed in ([], why.removed))
        influences = _influences(explainer, why, list(history))
    except InputError:  # Not every model can estimate without retraining.
        return plain
    shares = np.abs(influences) / (np.abs(influences).max() or 1)
    causes = sorted(map(Cause, why.removed, amounts, influences, shares), key=lambda cause: -cause.share)
    return Card(why, holds, len(history), causes, before, after)


def _influences(explainer: Explainer, why: Explanation, history: list[str]) -> list[float]:
    """Of each member of the set on the item's lead over its replacement."""
    pair = [why.item, why.replacement]
    if not explainer.model.sampled:
        on_lead = dict(zip(history, np.subtract(*explainer.influence(why.user, pair)).tolist(), strict=True))
        return [on_lead[str(item)] for item in why.removed]

    def lead(removed: list[Id]) -> float:  # An average of MCMC samples has no gradient influence.
        items, scores = explainer.what_if(why.user, removed, n=2, candidates=pair)
        return float(scores[0] - scores[-1]) * (1 if str(items[0]) == str(why.item) else -1)

    return (lead([]) - np.array([lead([item]) for item in why.removed])).tolist()


def _ranking(explainer: Explainer, why: Explanation, removed: list[Id], candidates: Any) -> list[Ranked]:
    """The top of the list, and below it the two items of the claim where they are near."""
    items, scores = explainer.what_if(why.user, removed, n=(why.top_n or 1) + 20, candidates=candidates)
    roles = {str(why.item): "old", str(why.replacement): "new"}
    return [
        Ranked(rank, item, score, roles.get(str(item), ""))
        for rank, (item, score) in enumerate(zip(items.tolist(), scores.tolist(), strict=True), start=1)
        if rank <= _LISTED or str(item) in roles
    ]
