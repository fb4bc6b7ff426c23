"""Which influence and which search an Explainer's arguments stand for."""

from collections.abc import Collection
from typing import Any

from torch import Tensor

from cfrec_fast import limits
from cfrec_fast.counterfactual.base import Counterfactual, Estimator
from cfrec_fast.errors import InputError
from cfrec_fast.explain.paper.custom import (
    InfluenceFunction,
    SearchFunction,
    custom_influence,
    custom_search,
    name_of,
)
from cfrec_fast.explain.paper.data_influence import DATA_INFLUENCES, data_influence
from cfrec_fast.explain.paper.greedy import SEARCHES, greedy_search
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.models import checks

SCOPES = ("pair", "user", "full")
METHODS = {
    "refit": ("user", None),
    "accent": ("pair", "iterative"),
    "fia": ("pair", "greedy"),
    "db-fm": ("data", "iterative"),
}
"""Each method's influence and search. Refit has a search of its own."""
_REFIT_MAX_SIZE = 50


class Method:
    def __init__(
        self,
        counterfactual: Counterfactual,
        name: str,
        influence: str | InfluenceFunction | None,
        search: str | SearchFunction | None,
        steps: int | None,
    ) -> None:
        self.model = counterfactual.model
        self._estimators: dict[str, Estimator] = {}
        usual_influence, usual_search = METHODS[_one_of("method", name, METHODS)]
        if usual_influence == "pair":
            usual_influence = counterfactual.paper_scope
        self.influence = influence or usual_influence
        self.search = search or usual_search or ("iterative" if influence else None)
        if not callable(self.influence):
            _one_of("influence", self.influence, [*SCOPES, *DATA_INFLUENCES])
        if self.search and not callable(self.search):
            _one_of("search", self.search, SEARCHES)
        is_usual = not self.search or (self.influence, self.search) == METHODS[name]
        self.name = name if is_usual else f"{name_of(self.influence)}+{name_of(self.search or '')}"

        self.steps = None if steps is None else checks.whole("steps", steps)
        if self.influence in DATA_INFLUENCES:
            self.steps = self.steps or self.model.influence_steps
        elif self.steps:
            raise InputError("steps= belongs to data-based influence. Add influence='data', or leave it out.")

    def max_size(self, asked: int | None) -> int:
        longest = limits.LIMITS["history"]
        if asked is not None:
            return min(checks.whole("max_size", asked), longest)
        return longest if self.search else _REFIT_MAX_SIZE

    def influences(self, counterfactual: Counterfactual, question: Question, items: Tensor) -> Tensor:
        """As an `Estimator` gives them."""
        if callable(self.influence):
            return custom_influence(self.influence, self.model.data, question.users, items)
        if self.influence in DATA_INFLUENCES:
            paired = self.influence == "data-paired"
            return data_influence(counterfactual, question, items, self.steps, paired=paired)
        if counterfactual.claim not in self._estimators:
            self._estimators[counterfactual.claim] = counterfactual.estimator(self.influence)
        return self._estimators[counterfactual.claim](question.users, items)

    def answer(self, counterfactual: Counterfactual, question: Question, *, k: int, max_size: int) -> Outcome:
        items, scores = question.users.top(k, question.candidates)
        influence = self.influences(counterfactual, question, items)
        if callable(self.search):
            return custom_search(self.search, question, items, scores, influence, max_size)
        return greedy_search(self.search == "iterative", question, items, scores, influence, max_size)


def _one_of(name: str, value: Any, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"Unknown {name} {value!r}. Use one of: {', '.join(known)}.")
    return value
