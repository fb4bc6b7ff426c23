"""Which influence and which search an Explainer's arguments stand for."""

from collections.abc import Collection
from typing import Any

import torch

from cfrec_fast import limits
from cfrec_fast.errors import InputError
from cfrec_fast.explain.custom import CustomInfluence, InfluenceFunction, SearchFunction, name_of
from cfrec_fast.explain.data_influence import DATA_INFLUENCES, DEFAULT_STEPS, DataInfluence
from cfrec_fast.explain.greedy import SEARCHES
from cfrec_fast.explain.influence import ESTIMATORS, Estimator
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model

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
        model: Model,
        name: str,
        influence: str | InfluenceFunction | None,
        search: str | SearchFunction | None,
        steps: int | None,
    ) -> None:
        self.model = model
        usual_influence, usual_search = METHODS[_one_of("method", name, METHODS)]
        if usual_influence == "pair" and not model.states_items:
            usual_influence = "user"
        self.influence = influence or usual_influence
        self.search = search or usual_search or ("iterative" if influence else None)
        if not callable(self.influence):
            _one_of("influence", self.influence, [*ESTIMATORS, *DATA_INFLUENCES])
        if self.search:
            if not callable(self.search):
                _one_of("search", self.search, SEARCHES)
            self._require_usable_influence()
        is_usual = not self.search or (self.influence, self.search) == METHODS[name]
        self.name = name if is_usual else f"{name_of(self.influence)}+{name_of(self.search or '')}"

        self.steps = None if steps is None else checks.whole("steps", steps)
        if self.influence in DATA_INFLUENCES:
            self.steps = self.steps or DEFAULT_STEPS.get(model.kind)
        elif self.steps:
            raise InputError("steps= belongs to data-based influence. Add influence='data', or leave it out.")

    def max_size(self, asked: int | None) -> int:
        longest = limits.LIMITS["history"]
        if asked is not None:
            return min(checks.whole("max_size", asked), longest)
        return longest if self.search else _REFIT_MAX_SIZE

    def estimator(self, device: torch.device) -> Estimator:
        if callable(self.influence):
            return CustomInfluence(self.influence, self.model.data)
        if self.influence in DATA_INFLUENCES:
            return DataInfluence(self.model, device, self.steps, paired=self.influence == "data-paired")
        self._require_usable_influence()
        return ESTIMATORS[self.influence](self.model, device)

    def _require_usable_influence(self) -> None:
        if self.model.sampled and isinstance(self.influence, str) and self.influence in ESTIMATORS:
            raise InputError(
                f"Influence {self.influence!r} needs the gradients at an optimum, and "
                f"{type(self.model).__name__} is an average of MCMC samples. "
                "Use method='refit', or influence='data'."
            )


def _one_of(name: str, value: Any, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"Unknown {name} {value!r}. Use one of: {', '.join(known)}.")
    return value
