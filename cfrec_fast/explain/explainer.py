"""The Explainer: turns a caller's question into batches for one of the methods."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cfrec_fast import limits, progress, tuning
from cfrec_fast.counterfactual import choice
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.explain.certify import certify as certify_by_retraining
from cfrec_fast.explain.paper.custom import InfluenceFunction, SearchFunction
from cfrec_fast.explain.paper.method import Method
from cfrec_fast.explain.question import Outcome, Question, questions_of
from cfrec_fast.explain.reasons import Liked, find_reasons
from cfrec_fast.explain.reasons_table import reasons_table
from cfrec_fast.explain.search import search as default_search
from cfrec_fast.explain.table import Answered, Tabulator
from cfrec_fast.models import checks
from cfrec_fast.models.audience import Audience
from cfrec_fast.models.base import Model, Recommendations, trained
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.ops import native
from cfrec_fast.ops.spans import Lists, pieces
from cfrec_fast.results.columns import CLAIMS
from cfrec_fast.results.explanations import Explanations
from cfrec_fast.results.reasons import Reasons

_USERS_PER_BATCH = {"cpu": 1 << 13, "cuda": 1 << 19}


class Explainer:
    """Finds, for each user, a small set of their interactions without which they would get another item.

    `claim` is "retrained" (had they never existed) or "rescored" (delete them, and keep the model as it is);
    by default the first, where the model can state it. `k` is how many of the user's best items an estimate
    considers, the recommended one included. `influence` and `search` choose the two parts of the paper's
    framework freely, by name or as functions of your own (see explain/paper/custom.py). `steps` is T2 for
    data-based influence. `max_size` bounds a set: by default at 50, and not at all for the paper's methods.
    A set is grown until it has the `confidence`: higher values give larger sets that hold more often.
    `margin` multiplies the lead that this takes.

    An Explainer keeps its item-side work between calls, and several threads may share it.
    """

    def __init__(
        self,
        model: Model,
        method: str = "refit",
        *,
        claim: str | None = None,
        k: int = 5,
        device: native.Device = "auto",
        influence: str | InfluenceFunction | None = None,
        search: str | SearchFunction | None = None,
        steps: int | None = None,
        max_size: int | None = None,
        confidence: float = tuning.CONFIDENCE,
        margin: float = 1.0,
    ) -> None:
        self._tabulator = Tabulator(trained(model))
        self.model = copy.copy(model)  # a later fit of the caller's model must not reach half of it
        parts = {"influence": influence, "search": search, "steps": steps, "max_size": max_size}
        self.arguments: dict[str, Any] = {
            "method": method,
            "claim": claim,
            "k": k,
            "device": device,
            "confidence": confidence,
            "margin": margin,
            **parts,
        }
        """Every keyword as it was given. Workers rebuild the Explainer from them, and folders hash them."""
        self.k = limits.check("k", k, least=2)
        self.margin = checks.positive("margin", margin, or_zero=True)
        self.confidence = checks.positive("confidence", confidence)
        if self.confidence > 1:
            raise InputError(f"confidence is a chance from 0 to 1, such as 0.9, not {confidence!r}.")
        self.device = native.choose_device(device)
        if claim is not None and claim not in CLAIMS:
            raise InputError(f"claim must be 'retrained' or 'rescored', not {claim!r}.")
        self._everyone, self._asked_claim = self.model.users(self.device), claim
        retrained = None if claim == "rescored" else choice.retrained(self.model, self._everyone)
        if claim == "retrained" and retrained is None:
            raise InputError(
                f"{type(model).__name__} cannot say what retraining would give. Use claim='rescored': what "
                "the model as it is recommends once the interactions are deleted."
            )
        self._counterfactual = retrained or self._rescoring
        self._counterfactual.confidence = self.confidence
        self._method = Method(self._counterfactual, method, influence, search, steps)
        self.method, self.steps, self.claim = (
            self._method.name,
            self._method.steps,
            self._counterfactual.claim,
        )
        self.max_size = self._method.max_size(max_size)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds only the arguments, so that each worker of a cluster resolves "auto" for itself."""
        return partial(type(self), **self.arguments), (self.model,)

    @property
    def settings(self) -> dict[str, Any]:
        settings = {
            "method": self.method,
            "claim": self.claim,
            "k": self.k,
            "max_size": self.max_size,
            "confidence": self.confidence,
            "margin": self.margin,
        }
        return settings if self.steps is None else settings | {"steps": self.steps}

    def explain(
        self,
        users: Any = None,
        *,
        item: Any = None,
        top_n: Any = None,
        target: Any = None,
        histories: Any = None,
        removable: Any = None,
        candidates: Any = None,
        certify: bool = False,
        _may_know_none: bool = False,
    ) -> Explanations:
        """Explain each user's first recommendation; by default, every user's, or those of the dicts' users.

        item, top_n: why is this item in the top N? One value, or one for each user.
        target: why is that item not first? One ID, or one for each user.
        histories: {user: {item: value}} or Interactions. These whole histories are folded in and explained.
        removable: the item IDs that may be named, or a function from an array of values to an array of bools.
        candidates: the item IDs that may be recommended.
        certify: check each set by retraining, and repair those that fail.

        Each of `item`, `top_n`, `target`, `removable` and `candidates` may also be a dict by user.
        """
        if self._method.search and not (item is None and top_n is None and target is None):
            raise InputError(f"item=, top_n= and target= need method='refit', not {self.method!r}.")
        asked = {
            "item": item,
            "top_n": top_n,
            "target": target,
            "removable": removable,
            "candidates": candidates,
        }
        audience, counterfactual = self._audience(users, histories, *asked.values())
        strangers = audience.note_strangers(may_be_all=_may_know_none)

        parts: list[tuple[np.ndarray, pa.Table]] = []
        claim, total, done = counterfactual.claim, len(audience.rows), 0
        for positions, question in questions_of(audience, **asked):
            for own, part in self._batches(question, counterfactual):
                progress.report("Explaining", done, total)
                outcome = self._answer(counterfactual, part)
                if certify:
                    again = None if self._method.search else partial(self._answer, counterfactual)
                    outcome = certify_by_retraining(counterfactual, part, outcome, again)
                answered = Answered(self._tabulator, part, outcome, claim, audience.has_histories)
                done += (count := len(part))
                if strangers or count < total:
                    # A copy, since the batch's own small arrays would split up the memory that it frees.
                    parts.append((positions[own], answered.table().take(np.arange(count))))
        progress.report("Explaining", total, total)
        return Explanations(
            self._tabulator.joined(parts, audience, claim) if parts else answered,
            data=self.model.data,
            settings=self.settings,
            candidates=audience.candidate_ids,
            _is_canonical=True,
        )

    def reasons(
        self,
        users: Any = None,
        n: int = 10,
        size: int | None = 3,
        *,
        candidates: Any = None,
        removable: Any = None,
        histories: Any = None,
        _may_know_none: bool = False,
    ) -> Reasons:
        """For each of each user's n best items, the `size` interactions that raise its score most.

        Only liked ones are named, unless `removable` says which may be. `size=None` orders the whole
        history, so that removing it in that order sinks the item fastest. The rest is as for `explain`.
        """
        if self._method.search:
            raise InputError(f"Reasons need method='refit', not {self.method!r}.")
        n, size = limits.check("n", n), checks.optional(checks.whole, "size", size)
        audience, counterfactual = self._audience(users, histories, candidates, removable)
        audience.note_strangers(may_be_all=_may_know_none)
        mask = audience.removable(removable) if size is None else self._liked.unless(removable, audience)
        question, parts, done = (
            Question(audience.batch, audience.candidates(candidates), mask, top_n=n),
            [],
            0,
        )
        for _, part in self._batches(question, counterfactual):
            progress.report("Explaining", done, len(question))
            parts.append((part, find_reasons(part, counterfactual, size, self.margin)))
            done += len(part)
        progress.report("Explaining", done, done)
        table = reasons_table(parts, audience, counterfactual.claim, self.model.fingerprint())
        data, allowed = self.model.data, audience.candidate_ids
        settings = {"claim": counterfactual.claim, "n": n, "size": size, "confidence": self.confidence}
        return Reasons(table, data=data, settings=settings, candidates=allowed, _is_canonical=True)

    def influence(self, user: Any, items: Any, *, histories: Any = None) -> np.ndarray:
        """[items, history]: how much each interaction of `data.history(user)` raises each item's score."""
        audience, counterfactual = self._audience([user], histories)
        users, rows = (
            counterfactual.start(audience.all_known().batch),
            as_tensor(self.model.data.item_rows(items), self.device).int(),
        )
        if len(rows) == 0:
            return np.empty((0, users.spans.total), np.float32)
        influence = self._method.influences(counterfactual, Question(users), rows[None])
        if not influence.isfinite().all():
            raise CfrecError(
                f"The influence solve for user {user!r} did not converge. Train with a larger penalty."
            )
        return influence.view(len(rows), -1).cpu().numpy()

    def what_if(
        self, user: Any, removed: Any, n: int = 10, candidates: Any = None, *, histories: Any = None
    ) -> Recommendations:
        """The user's n best items without the `removed` ones, under this Explainer's claim."""
        audience, counterfactual = self._audience([user], histories)
        users, rows = counterfactual.start(audience.all_known().batch), self.model.data.item_rows(removed)
        history = users.data.items[slice(*users.data.offsets[audience.rows[0] :][:2])]
        places = history.searchsorted(rows.astype(np.int32))
        if len(strangers := rows[np.append(history, -1)[places] != rows]):
            stranger = self.model.data.item_ids.item(strangers[0])
            raise InputError(f"Item {stranger!r} is not in the history of user {user!r}.")
        if len(rows):
            positions = torch.tensor(sorted(set(places.tolist())), device=self.device)
            users = counterfactual.without(
                users, Lists.packed(positions.new_full((1,), len(positions)), positions)
            )
        top = users.top(limits.check("n", n), audience.candidates(candidates))
        return Recommendations.of(self.model.data, *top, single=True)

    @cached_property
    def _liked(self) -> Liked:
        return Liked(self.model.data, self.device)

    @cached_property
    def _rescoring(self) -> Counterfactual:
        return choice.rescored(self.model, self._everyone)

    def _audience(self, users: Any, histories: Any, *parts: Any) -> tuple[Audience, Counterfactual]:
        if histories is not None and self._asked_claim == "retrained":
            raise InputError(
                "The model was not trained on histories=, so their claim can only be 'rescored'."
            )
        counterfactual = self._counterfactual if histories is None else self._rescoring
        return Audience(self._everyone, users, histories, parts), counterfactual

    def _batches(
        self, question: Question, counterfactual: Counterfactual
    ) -> Iterator[tuple[np.ndarray | slice, Question]]:
        parts: tuple[Tensor, ...] = ()
        if len(question) > 1:
            reach, memory = max(self.k, question.top_n or 0), native.working_memory(self.device)
            least = memory // (_USERS_PER_BATCH[self.device.type] * 32 // max(32, reach))
            parts = pieces(counterfactual.bytes_each(question.users, reach).clamp(min=least), memory)
        for which in parts if len(parts) > 1 else [None]:
            own, part = (slice(None), question) if which is None else (which.cpu().numpy(), question[which])
            users = counterfactual.start(part.users)
            yield own, part if users is part.users else replace(part, users=users)

    def _answer(self, counterfactual: Counterfactual, question: Question, caution: float = 1.0) -> Outcome:
        if self._method.search:
            return self._method.answer(counterfactual, question, k=self.k, max_size=self.max_size)
        margin = self.margin if caution == 1.0 else caution * max(self.margin, 1.0)
        return default_search(question, counterfactual, k=self.k, max_size=self.max_size, caution=margin)
