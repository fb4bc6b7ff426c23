"""Refit: solve the user's own vector again without the set. The whole search is a kernel."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual, Estimator
from cfrec_fast.counterfactual.calibration import Bar, bar
from cfrec_fast.counterfactual.goal import Found, Goal
from cfrec_fast.counterfactual.vector.full_influence import FullInfluence
from cfrec_fast.counterfactual.vector.influence import PairInfluence, user_influence
from cfrec_fast.errors import InputError
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor.base import FactorModel
from cfrec_fast.models.factor.objectives import packed, row_spans
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.ops.reasons import Named, Stakes
from cfrec_fast.ops.refit import Refit
from cfrec_fast.ops.sampled_rows import SampledLeverage
from cfrec_fast.ops.spans import Lists

_FEW_USERS = 4


class VectorRefit(Counterfactual):
    """Under the claim `rescored` the items stay fixed, and really folding in confirms each set."""

    model: FactorModel
    everyone: VectorBatch
    _first: tuple[Tensor, Refit] | None = None

    def __init__(self, model: FactorModel, everyone: VectorBatch, claim: str = "retrained") -> None:
        super().__init__(model, everyone)
        self.scorer, self.claim, self.exact = everyone.scorer, claim, claim == "rescored"
        self.paper_scope = "pair" if model.states_items and not self.exact else "user"
        self.calibration = (not self.exact and (model.calibration or model.prior())) or self.usual_errors()
        self._bars: dict[float, Bar] = {}

    @cached_property
    def refit(self) -> Refit:
        return self.scorer.refit() if self.exact else self._adapted()

    def refit_for(self, users: VectorBatch) -> Refit:
        return self._covering(users).for_users(users.rows, users.problems)

    def _covering(self, users: VectorBatch) -> Refit:
        """A first question about a user or two, as on the command line, needs only their own items."""
        if "refit" in vars(self) or self.exact or len(users) > _FEW_USERS:
            return self.refit
        items = users.items[users.spans.indices()]
        if (first := self._first) is None:
            marked = items.new_zeros(self.model.data.n_items, dtype=torch.bool).index_fill_(
                0, items.long(), True
            )
            first = self._first = marked, self._adapted(marked)
        marked, refit = first
        return refit if marked[items].all() else self.refit

    def _adapted(self, only: Tensor | None = None) -> Refit:
        self._first = None
        leverage, variance = self.model.item_adaptation(self.everyone.device, only)
        anchored = self.scorer.users.is_quadratic or not self.model.converged
        given = {"sampled" if isinstance(leverage, SampledLeverage) else "item_leverage": leverage}
        return self.scorer.refit(
            **given,
            item_variance=variance,
            item_feedback=self.model.item_feedback(self.everyone.device),
            reach=self.model.reach(),
            anchored=anchored,
        )

    @property
    def unit(self) -> float:
        return self.scorer.unit

    @property
    def clear_lead(self) -> float:
        return 0.0 if self.exact else tuning.CLEAR_LEAD * self.scorer.unit

    def usual_errors(self) -> Calibration:
        """Of a model with this head that stands still."""
        return Calibration.prior(self.scorer.users.head.kind, self.model.data)

    def _bar(self, caution: float) -> Bar:
        if (key := caution) not in self._bars:
            assert self.calibration is not None
            # A rescored set is confirmed, so its margin only spares retries, and one serves everybody.
            lengths = self.everyone.spans.length
            lengths = lengths.new_full((1,), tuning.USUAL_HISTORY) if self.exact else lengths
            confidence = tuning.CONFIDENCE if self.exact else self.confidence
            caution *= tuning.FOLD_IN_CAUTION if self.exact else 1.0
            self._bars[key] = bar(
                self.calibration, lengths, self.unit, confidence=confidence, caution=caution
            )
        return self._bars[key]

    def margins(self, goal: Goal) -> Tensor:
        """[users, 3], in the model's scores."""
        margins = self._bar(goal.caution).margins
        return margins.index_select(0, torch.zeros_like(goal.users.rows) if self.exact else goal.users.rows)

    def error_model(self, goal: Goal) -> dict[str, Any]:
        if self.exact:
            return {}
        margins, curve, noisy_base = self._bar(goal.caution)
        known = curve if self.model.has_trainer else None
        return {"margins": margins, "rows": goal.users.rows, "curve": known, "noisy_base": noisy_base}

    def pool_size(self, reach: int) -> int:
        return max(tuning.POOL, reach + tuning.POOL_BEYOND_LIST)

    def without(self, users: VectorBatch, sets: Lists) -> VectorBatch:
        if self.exact:
            return users.without(sets)
        # On copies of the histories, since a user may occur with several sets.
        refit, own = self.refit_for(users), row_spans(users.problems).indices()
        if refit.item_leverage is not None and refit.leverage_begin is None:
            refit = replace(refit, item_leverage=refit.item_leverage[own])
        moved = refit.vectors(packed(users.problems), sets.mask(users.spans))
        return users.at(moved.where(sets.length[:, None] > 0, users.problems.vectors))

    def kernel_search(self, goal: Goal) -> Found | None:
        users = vectors_of(goal)
        answers, moved, surplus, change = self.refit_for(users).search(
            users.problems,
            pool=goal.pool,
            k=goal.k,
            subject=goal.subject,
            removable=goal.removable,
            max_size=goal.max_size,
            margins=self.margins(goal),
            temperature=tuning.TEMPERATURE * self.scorer.unit,
            overshoot=tuning.OVERSHOOT * min(goal.caution, 1.0),
        )
        return Found(answers, surplus, users.at(moved), change=change)

    def kernel_reasons(self, goal: Goal) -> tuple[Named, Stakes] | None:
        problems = vectors_of(goal).problems
        if (
            not (self.scorer.is_native and problems.is_quadratic)
            or problems.sample_arguments["samples"] is not None
        ):
            return None
        return self.refit_for(vectors_of(goal)).reasons(
            problems,
            pool=goal.pool,
            n=goal.k,
            size=goal.max_size,
            removable=goal.removable,
            margins=self.margins(goal),
            overshoot=tuning.OVERSHOOT * min(goal.caution, 1.0),
        )

    def least_lead(self, goal: Goal, change: Tensor, size: Tensor) -> Tensor | float:
        base, share, share_of_one = self.margins(goal).T
        return 0.0 if self.exact else base + (share + share_of_one / size) * change.abs()

    def influence(self, users: VectorBatch, items: Tensor) -> Tensor:
        return user_influence(users, items)

    def estimator(self, scope: str) -> Estimator:
        if scope == "user":
            return self.influence
        if self.exact:
            raise InputError(
                f"Influence {scope!r} needs users that the model was trained on, and the claim 'retrained'. "
                "With histories=, use refit or influence='user'."
            )
        return (PairInfluence if scope == "pair" else FullInfluence)(self.model, self.everyone.device)


def vectors_of(goal: Goal) -> VectorBatch:
    assert isinstance(goal.users, VectorBatch)
    return goal.users
