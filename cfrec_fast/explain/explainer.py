"""The Explainer: turns a caller's question into batches for one of the methods."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cfrec_fast import limits, progress
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.explain.certify import certify as certify_by_retraining
from cfrec_fast.explain.claims import Claims, Seen, after_folding_in, after_retraining
from cfrec_fast.explain.custom import (
    InfluenceFunction,
    SearchFunction,
    custom_search,
)
from cfrec_fast.explain.greedy import greedy_search
from cfrec_fast.explain.histories import as_histories
from cfrec_fast.explain.influence import Estimator
from cfrec_fast.explain.method import Method
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.explain.refit import refit_search
from cfrec_fast.explain.table import Tabulator
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model, trained
from cfrec_fast.models.factor.scorer import Recommendations
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.ops import native
from cfrec_fast.ops.refit import Refit
from cfrec_fast.results.explanations import Explanations

DEFAULT_TOP_N = 10
_USERS_PER_BATCH = {"cpu": 1 << 13, "cuda": 1 << 19}


class Explainer:
    """Finds, for each user, a small set of their interactions without which they would get another item.

    `k` is how many of the user's best items are considered, the recommended one included. `influence` and
    `search` choose the two parts of the paper's framework freely, by name or as functions of your own (see
    explain/custom.py). `steps` is T2 for data-based influence. `max_size` bounds a set: by default at 50
    for refit, and not at all for the paper's methods. `margin` scales refit's safety margin: larger values
    give larger sets that hold more often.

    An Explainer keeps its item-side work between calls, and several threads may share it.
    """

    def __init__(
        self,
        model: Model,
        method: str = "refit",
        *,
        k: int = 5,
        device: native.Device = "auto",
        influence: str | InfluenceFunction | None = None,
        search: str | SearchFunction | None = None,
        steps: int | None = None,
        max_size: int | None = None,
        margin: float = 1.0,
    ) -> None:
        self.model = copy.copy(trained(model))  # a later fit of the caller's model must not reach half of it
        self.arguments: dict[str, Any] = {
            "method": method,
            "k": k,
            "device": device,
            "influence": influence,
            "search": search,
            "steps": steps,
            "max_size": max_size,
            "margin": margin,
        }
        """Every keyword as it was given. Workers rebuild the Explainer from them, and folders hash them."""
        self._method = Method(self.model, method, influence, search, steps)
        self.method, self.steps = self._method.name, self._method.steps
        self.k = limits.check("k", k, least=2)
        self.max_size = self._method.max_size(max_size)
        self.margin = checks.positive("margin", margin, or_zero=True)
        self.device = native.choose_device(device)
        self._scorer = self.model.scorer(self.device)
        self._tabulate = Tabulator(self.model.data)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds only the arguments, so that each worker of a cluster resolves "auto" for itself."""
        return partial(type(self), **self.arguments), (self.model,)

    @property
    def settings(self) -> dict[str, Any]:
        names = ("method", "k", "max_size", "margin", "steps")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def explain(
        self,
        users: Any = None,
        *,
        item: Any = None,
        top_n: int | None = None,
        target: Any = None,
        histories: Any = None,
        removable: Any = None,
        candidates: Any = None,
        certify: bool = False,
    ) -> Explanations:
        """Explain each user's first recommendation; by default, every user's.

        item, top_n: why is this item in the top N? One ID, or one for each user.
        target: why is that item not first? One ID, or one for each user.
        histories: {user: {item: value}} or Interactions. These whole histories are folded in and explained.
        removable: the item IDs that may be named, or a function from an array of values to an array of bools.
        candidates: the item IDs that may be recommended.
        certify: check each set by retraining, and repair those that fail.
        """
        if item is not None or top_n is not None or target is not None:
            if self._method.search:
                raise InputError(f"item=, top_n= and target= need method='refit', not {self.method!r}.")
            if target is not None and (item is not None or top_n is not None):
                raise InputError(
                    "target= asks why an item is not first, and item= and top_n= why one is in the list. "
                    "Ask one at a time."
                )
        if item is not None and top_n is None:
            top_n = DEFAULT_TOP_N
        given = None if histories is None else as_histories(histories, self.model.data)
        if users is None and isinstance(histories, dict):
            users = list(histories)
        question = self._question(users, given, candidates)
        if removable is not None or top_n is not None or target is not None:
            question = replace(
                question,
                removable=self._removable(removable, self.model.data if given is None else given),
                item=self._one_item_each("item", item, len(question)),
                top_n=None if top_n is None else limits.check("top_n", top_n),
                target=self._one_item_each("target", target, len(question)),
            )

        tables, done = [], 0
        reach = max(self.k, question.top_n or 0)
        most_users = _USERS_PER_BATCH[self.device.type] * 32 // max(32, reach)
        memory = native.working_memory(self.device) if len(question) > 1 else 2**62
        for part in question.parts(most_users, memory // (4 * self.k + 4)):
            progress.report("Explaining", done, len(question))
            outcome = self._certified(part) if certify else self._answer(part)
            tables.append(self._tabulate(part, outcome, given, restricted=candidates is not None))
            done += len(part)
        progress.report("Explaining", done, len(question))
        data = self.model.data
        places = None if candidates is None else question.catalogue.place_of_item.cpu().numpy()
        allowed = None if places is None else data.item_ids[places >= 0]
        table = tables[0] if len(tables) == 1 else pa.concat_tables(tables)
        return Explanations(table, data=data, settings=self.settings, candidates=allowed, _is_canonical=True)

    def influence(self, user: Any, items: Any) -> np.ndarray:
        """[items, history]: how much each interaction of `data.history(user)` raises each item's score."""
        question, rows = self._question([user]), self._item_rows(items).int()
        if len(rows) == 0:
            return np.empty((0, question.problems.spans.total), np.float32)
        influence = self._estimator(question, rows[None]).view(len(rows), -1).cpu().numpy()
        if not np.isfinite(influence).all():
            raise CfrecError(
                f"The influence solve for user {user!r} did not converge. Train with a larger penalty."
            )
        return influence

    def what_if(self, user: Any, removed: Any, n: int = 10, candidates: Any = None) -> Recommendations:
        """The user's n best items, by refit's estimate, had they never had the `removed` ones."""
        question, rows = self._question([user], candidates=candidates), self._item_rows(removed)
        problems = question.problems
        own = problems.spans.indices()
        if len(strangers := rows[~torch.isin(rows, problems.loss.items[own])]):
            raise InputError(
                f"Item {self.model.data.item_ids[int(strangers[0])].item()!r} is not in the history of user "
                f"{user!r}."
            )
        if len(rows):
            absent = torch.empty_like(problems.loss.items, dtype=torch.bool)  # only the user's own are read
            absent[own] = torch.isin(problems.loss.items[own], rows)
            problems = replace(problems, vectors=self._refit.vectors(problems, absent))
        return Recommendations.of(
            self.model.data, *question.catalogue.top(problems, limits.check("n", n)), single=True
        )

    @cached_property
    def _estimator(self) -> Estimator:
        return self._method.estimator(self.device)

    @cached_property
    def _refit(self) -> Refit:
        item_leverage, item_variance = self.model.item_adaptation(self.device)
        return self._scorer.refit(
            self._scorer.unit,
            item_leverage,
            anchored=self._scorer.users.is_quadratic or not self.model.converged,
            margins=self.model.margins,
            item_variance=item_variance,
        )

    def _answer(self, question: Question, caution: float = 1.0) -> Outcome:
        if callable(self._method.search):
            return custom_search(
                question, self._estimator, self._method.search, k=self.k, max_size=self.max_size
            )
        if self._method.search:
            return greedy_search(
                question, self._estimator, self._method.search, k=self.k, max_size=self.max_size
            )
        refit = self._scorer.refit(self._scorer.unit) if question.folded_in else self._refit
        margin = self.margin if caution == 1.0 else caution * max(self.margin, 1.0)
        return refit_search(question, refit, k=self.k, max_size=self.max_size, caution=margin)

    def _certified(self, question: Question) -> Outcome:
        def observe(part: Question, claims: Claims) -> Seen:
            if part.folded_in:
                return after_folding_in(self._scorer, part.problems, claims)
            return after_retraining(self.model, claims, list(claims.sets.length.nonzero()))[0]

        search_again = None if self._method.search else self._answer
        return certify_by_retraining(
            question,
            self._answer(question),
            observe=observe,
            search_again=search_again,
            unit=self._scorer.unit,
        )

    def _question(
        self, users: Any, histories: Interactions | None = None, candidates: Any = None
    ) -> Question:
        data = self.model.data if histories is None else histories
        rows = (
            torch.arange(data.n_users, device=self.device)
            if users is None
            else as_tensor(data.user_rows(users), self.device)
        )
        catalogue = self._scorer.catalogue(self.model.candidate_rows(candidates))
        if histories is None:
            return Question(
                rows, self._scorer.users if users is None else self._scorer.users[rows], catalogue
            )
        folded = self._scorer.fold_in(self.model.problems_of(histories, self._scorer))
        return Question(rows, folded[rows], catalogue, folded_in=True)

    def _item_rows(self, items: Any) -> Tensor:
        return as_tensor(self.model.data.item_rows(items), self.device)

    def _one_item_each(self, name: str, items: Any, users: int) -> Tensor | None:
        if items is None:
            return None
        rows = self._item_rows(items)
        if len(rows) not in (1, users):
            raise InputError(
                f"{name}= takes one item, or one for each of the {users:,} users, not {len(rows):,}."
            )
        return rows.expand(users).contiguous()

    def _removable(self, removable: Callable[[np.ndarray], Any] | Any, data: Interactions) -> Tensor | None:
        if removable is None:
            return None
        if callable(removable):
            mask = np.asarray(removable(data.values.copy()))
            if mask.dtype != bool or mask.shape != data.values.shape:
                raise InputError(
                    "The removable= function gets an array of values and must return an array of bools, "
                    "as `lambda rating: rating >= 4` does."
                )
        else:
            allowed = np.zeros(data.n_items, bool)
            allowed[data.item_rows(removable)] = True
            mask = allowed[data.items]
        return as_tensor(mask, self.device)
