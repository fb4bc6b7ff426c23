"""Refit for trainers that stop while the scores still move, with the `Correction` that calibration found.

A set has to win on the model as it stands, or the drift would be its real cause. Its margin and its
confidence are about the corrected scores, which are what a retraining is expected to give.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.goal import Found, Goal, Proposer, Trials
from cfrec_fast.counterfactual.vector.correction import Corrector
from cfrec_fast.counterfactual.vector.expected_loss import tangents
from cfrec_fast.counterfactual.vector.refit import VectorRefit, vectors_of
from cfrec_fast.models.calibration import Correction
from cfrec_fast.models.factor.objectives import packed
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.ops.head import Head
from cfrec_fast.ops.precision import full_precision
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.reasons import Named, Stakes
from cfrec_fast.ops.refit import Refit
from cfrec_fast.ops.status import Status

# The kernel keeps no set that stays behind. So the goal gets this head start, and the margin grows by it.
_HEAD_START = 1.0


class Guide(NamedTuple):
    """Dot products whose vectors move as the users' do."""

    problems: Problems
    refit: Refit
    drift: Tensor | None = None
    """Where more training takes each vector in theory. It counts only where it harms a set."""


class UnsettledRefit(VectorRefit):
    """For a dot product. Its kernel's own search is faster, and serves unless a drift was measured."""

    @property
    def correction(self) -> Correction | None:
        return self.calibration.correction if self.calibration else None

    def corrector(self) -> Corrector:
        return Corrector(self.everyone, averages=True, needs_drift=True)

    def kernel_search(self, goal: Goal) -> Found | None:
        return None if self.correction else super().kernel_search(goal)

    def kernel_reasons(self, goal: Goal) -> tuple[Named, Stakes] | None:
        return None if self.correction else super().kernel_reasons(goal)

    def proposer(self, goal: Goal) -> Proposer:
        return _ByRival(self, goal)

    def bytes_each(self, users: VectorBatch, reach: int) -> Tensor:
        if self.correction is None:
            return super().bytes_each(users, reach)
        return 16 * users.problems.vectors.shape[1] * (users.spans.length + reach * self.pool_size(reach))

    def guide(self, users: VectorBatch) -> Guide:
        problems, refit = packed(users.problems), self.refit_for(users)
        rows, leverage = problems.loss.rows, refit.item_leverage
        head = Head.dot(problems.head.features[rows], problems.head.bias[rows])
        loss = replace(problems.loss, rows=torch.arange(len(rows), dtype=rows.dtype, device=rows.device))
        leverage = None if leverage is None else leverage[users.spans.indices()]
        refit = replace(refit, item_leverage=leverage, item_variance=None)
        return Guide(replace(problems, head=head, loss=loss), refit)

    @cached_property
    def gains(self) -> Tensor:
        """[all users, 1]"""
        lengths = self.everyone.spans.length
        gains = (self.correction or Correction()).gains(lengths.cpu().numpy())
        return torch.tensor(gains, dtype=torch.float32, device=lengths.device)[:, None]

    @cached_property
    def _factors(self) -> dict[str, Tensor]:
        factors = self.correction.factors if self.correction else {}
        return {side: tensor.to(self.everyone.device) for side, tensor in factors.items()}

    def measured_drift(self, goal: Goal, before: Tensor) -> Tensor | None:
        """Of the pool, whose trained scores are given."""
        if not (self.correction and self._factors):
            return None
        users, items = self._factors["users"], self._factors["items"]
        mean = (users[goal.users.rows, None] * items[goal.pool.long()]).sum(2)
        return (self.correction.drift_share * (mean - before)).where(goal.pool >= 0, 0)

    def corrected(self, goal: Goal, before: Tensor, after: Tensor) -> Tensor:
        """The pool's scores with the gain, but without the drift."""
        return before.lerp(after, self.gains[goal.users.rows]).where(goal.pool >= 0, -torch.inf)

    def shortfall(self, goal: Goal, after: VectorBatch) -> Tensor | float:
        if self.correction is None:
            return 0.0
        assert goal.subject is not None
        before, plain = (each.scores(goal.pool) for each in (goal.users, after))
        drift, slot = self.measured_drift(goal, before), goal.subject.long()[:, None]
        corrected = self.corrected(goal, before, plain) + (0 if drift is None else drift)
        return (_lead(goal, plain, slot) - _lead(goal, corrected, slot)).relu()


class _ByRival(Proposer):
    """One whole set for each rival. The state is the moved vector, the drift, margin and change."""

    rounds = 1

    def __init__(self, counterfactual: UnsettledRefit, goal: Goal) -> None:
        super().__init__(goal)
        self.counterfactual, self.users = counterfactual, vectors_of(goal)
        self.before = self.users.scores(goal.pool)

    def start(self) -> Trials:
        return Trials.empty(self.users, vectors := self.users.problems.vectors, vectors[:, 0] * 0)

    @full_precision()
    def propose(self, current: Trials) -> Trials:
        goal, counterfactual = self.goal[current.owner], self.counterfactual
        users, sign = vectors_of(goal), 1 if goal.subject is None else -1
        guide, (scores, jacobians) = counterfactual.guide(users), tangents(users.problems, goal.pool)
        if goal.subject is None:
            own = users.positions.repeat_interleave(goal.k - 1)
            slot = torch.arange(1, goal.k, device=users.device).repeat(len(users))[:, None]
        else:
            own, slot = users.positions, goal.subject.long()[:, None]
        margins, gains = counterfactual.margins(goal)[own], counterfactual.gains[users.rows[own]]

        def handicaps(drift: Tensor, most_help: Tensor | float) -> Tensor:
            """How each other item drifts against the one in the slot."""
            return sign * (sign * (drift - drift.gather(1, slot))).clamp(min=-most_help)

        if (measured := counterfactual.measured_drift(goal, self.before[current.owner])) is not None:
            # No more help than the margin, so that a set which clears that also wins without any.
            drift, guiding = measured[own], handicaps(measured[own], margins[:, :1])
        elif guide.drift is not None:
            drift = guiding = handicaps((jacobians @ guide.drift[..., None])[own, :, 0], 0.0)
        else:
            drift = guiding = torch.zeros_like(scores[own])
        head_start = _HEAD_START * users.scorer.unit
        guiding = guiding.scatter(1, slot, sign * head_start)
        jacobians *= counterfactual.gains[users.rows, :, None]
        bias = scores - (jacobians * guide.problems.vectors[:, None]).sum(2)
        problems, pool = _with_pools(guide.problems[own], jacobians, bias[own] + guiding)
        pool = pool.where(goal.pool[own] >= 0, -1)
        if goal.subject is None:  # the kernel's only rival stands in slot 1
            rival = pool.gather(1, slot)
            pool = pool.scatter(1, slot, pool[:, 1:2])
            pool[:, 1:2] = rival
            pool = pool.where(rival >= 0, -1)
        answers, moved, surplus, change = guide.refit.search(
            problems,
            pool=pool,
            k=2 if goal.subject is None else goal.k,
            subject=goal.subject,
            removable=None if goal.removable is None else goal.removable[users.spans.indices()],
            max_size=goal.max_size,
            margins=torch.cat([margins[:, :1] + head_start, margins[:, 1:] / gains], 1),
            temperature=tuning.SAMPLING_TEMPERATURE * users.scorer.unit,
            overshoot=0.0,
        )
        first = answers.status.view(len(users), -1)[:, 0]
        self.status[current.owner] = first.where(first > Status.weak, Status.none)
        vectors = users.problems.vectors[own] + (moved - problems.vectors)
        state = vectors, drift, answers.lead - surplus - head_start, change / gains[:, 0]
        return replace(current[own].extended(answers.sets), slot=slot[:, 0].int(), state=state)[
            answers.size > 0
        ]

    def confirm(self, trials: Trials) -> Trials:
        """The model's own scores have the last word, since a network bends away from its tangents."""
        (vectors, drift, margin, change), slot = trials.state, trials.slot.long()[:, None]
        goal = self.goal[trials.owner]
        plain = vectors_of(goal).at(vectors).scores(goal.pool)
        corrected = self.counterfactual.corrected(goal, self.before[trials.owner], plain) + drift
        lead, surplus = _lead(goal, plain, slot), _lead(goal, corrected, slot) - margin
        surplus = surplus.where(lead > 0, surplus.minimum(lead))
        return replace(trials, lead=lead, surplus=surplus, state=(vectors, change))

    def change(self, best: Trials) -> Tensor:
        return best.state[1]

    def after(self, best: Trials) -> VectorBatch:
        return self.users.at(best.state[0])


def _lead(goal: Goal, scores: Tensor, slot: Tensor) -> Tensor:
    bar = scores.scatter(1, slot, -torch.inf).topk(goal.rank).values[:, -1]
    return (scores.gather(1, slot)[:, 0] - bar) * (1 if goal.subject is None else -1)


def _with_pools(problems: Problems, features: Tensor, bias: Tensor) -> tuple[Problems, Tensor]:
    """The problems with a pool for each in their head, and where those stand. A user's problems are
    neighbours, and share the `features`."""
    head, (users, slots, size) = problems.head, features.shape
    known = len(head.bias)
    table = features.new_empty(known + bias.numel(), size)
    table[:known] = head.features
    table[known:].view(users, -1, slots, size).copy_(features[:, None])
    places = torch.arange(known, len(table), dtype=torch.int32, device=problems.device)
    return replace(problems, head=Head.dot(table, torch.cat([head.bias, bias.flatten()]))), places.view_as(
        bias
    )
