"""Refit for trainers with sampled negatives: the kernel searches on the moves of expected_loss.py.

These trainers stop while the scores still move. So where retraining goes on from there (`warm`), a set has
to win both on the model as it stands and after the drift that more training would add.
"""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.goal import Goal, Proposer, Trials
from cfrec_fast.counterfactual.vector.expected_loss import Expansion, ExpectedLoss, tangents
from cfrec_fast.counterfactual.vector.refit import VectorRefit, vectors_of
from cfrec_fast.models.factor.scorer import dot_schedules
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.head import Head
from cfrec_fast.ops.precision import full_precision
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.refit import Refit
from cfrec_fast.ops.spans import Lists, Spans
from cfrec_fast.ops.status import Status

# The kernel keeps no set that stays behind. So the goal gets this head start, and the margin grows by it.
_HEAD_START = 1.0


class ExpectedRefit(VectorRefit):
    @cached_property
    def loss(self) -> ExpectedLoss:
        training = self.model.training()
        assert training is not None
        return ExpectedLoss(training, Rows.of(self.model.data, self.everyone.device).by_user)

    def expand(self, users: VectorBatch) -> Expansion:
        return self.loss.expand(users.problems, users.top(tuning.HARD_NEGATIVES)[0])

    def without(self, users: VectorBatch, sets: Lists) -> VectorBatch:
        moves = self.expand(users).moves[sets.within(Spans.packed(users.spans.length))]
        return users.at(users.problems.vectors + sets.spans.sums(moves))

    def kernel_search(self, goal: Goal) -> None:
        return None

    def kernel_reasons(self, goal: Goal) -> None:
        return None

    def proposer(self, goal: Goal) -> Proposer:
        return _OnMoves(self, goal)

    def bytes_each(self, users: VectorBatch, reach: int) -> Tensor:
        return 16 * users.problems.vectors.shape[1] * (users.spans.length + reach * self.pool_size(reach))


class _OnMoves(Proposer):
    """One whole set for each rival. The state is the moved vector, the handicaps, margin and change."""

    rounds = 1

    def __init__(self, counterfactual: ExpectedRefit, goal: Goal) -> None:
        super().__init__(goal)
        self.counterfactual, self.users = counterfactual, vectors_of(goal)
        self.sign = 1 if goal.subject is None else -1

    def start(self) -> Trials:
        return Trials.empty(self.users, vectors := self.users.problems.vectors, vectors[:, 0] * 0)

    @full_precision()
    def propose(self, current: Trials) -> Trials:
        goal, sign = self.goal[current.owner], self.sign
        users = vectors_of(goal)
        moves, drift = self.counterfactual.expand(users)
        scores, jacobians = tangents(users.problems, goal.pool)
        if goal.subject is None:
            own = users.positions.repeat_interleave(goal.k - 1)
            slot = torch.arange(1, goal.k, device=users.device).repeat(len(users))[:, None]
        else:
            own, slot = users.positions, goal.subject.long()[:, None]
        # How each other item drifts against the one in the slot, where that harms the goal.
        drift = (jacobians @ drift[..., None])[own, :, 0] * (self.counterfactual.model.protocol == "warm")
        handicaps = sign * (sign * (drift - drift.gather(1, slot))).relu()
        head_start = _HEAD_START * users.scorer.unit
        ahead = torch.zeros_like(handicaps).scatter_(1, slot, sign * head_start)
        spans = Spans.packed(users.spans.length)[own]
        additive, pool = _additive(moves, spans, scores[own] + handicaps + ahead, jacobians[own])
        pool = pool.where(goal.pool[own] >= 0, -1)
        if goal.subject is None:  # the kernel's only rival stands in slot 1
            rival = pool.gather(1, slot)
            pool = pool.scatter(1, slot, pool[:, 1:2])
            pool[:, 1:2] = rival
            pool = pool.where(rival >= 0, -1)
        margins = self.counterfactual.margins(goal)[own]
        margins[:, 0] += head_start
        answers, move, surplus, change = Refit(dot_schedules(additive), anchored=True).search(
            additive,
            pool=pool,
            k=2 if goal.subject is None else goal.k,
            subject=goal.subject,
            removable=None if goal.removable is None else goal.removable[users.spans.indices()],
            max_size=goal.max_size,
            margins=margins,
            temperature=tuning.SAMPLING_TEMPERATURE * users.scorer.unit,
            overshoot=0.0,
        )
        first = answers.status.view(len(users), -1)[:, 0]
        self.status[current.owner] = first.where(first > Status.weak, Status.none)
        state = (users.problems.vectors[own] + move, handicaps, answers.lead - surplus - head_start, change)
        return replace(current[own].extended(answers.sets), slot=slot[:, 0].int(), state=state)[
            answers.size > 0
        ]

    def confirm(self, trials: Trials) -> Trials:
        """The model's own scores have the last word, since a network bends away from its tangents."""
        (vectors, handicaps, margin, change), slot = trials.state, trials.slot.long()[:, None]
        real = self.users[trials.owner].at(vectors).scores(self.goal.pool[trials.owner])

        def lead(scores: Tensor) -> Tensor:
            bar = scores.scatter(1, slot, -torch.inf).topk(self.goal.rank).values[:, -1]
            return self.sign * (scores.gather(1, slot)[:, 0] - bar)

        surplus = lead(real + handicaps) - margin
        return replace(trials, lead=lead(real), surplus=surplus, state=(vectors, change))

    def change(self, best: Trials) -> Tensor:
        return best.state[1]

    def after(self, best: Trials) -> VectorBatch:
        return self.users.at(best.state[0])


def _additive(moves: Tensor, spans: Spans, scores: Tensor, jacobians: Tensor) -> tuple[Problems, Tensor]:
    """Problems whose solution is the sum of the `moves` removed, and where their pools stand in the head.

    Under the penalty 1, a row of slope 1 and no curvature moves the vector by its features when it leaves.
    """
    zeros = moves.new_zeros(len(moves))
    head = Head.dot(torch.cat([moves, jacobians.flatten(0, 1)]), torch.cat([zeros, scores.flatten()]))
    places = torch.arange(len(head.bias), dtype=torch.int32, device=moves.device)
    loss = Loss(places[: len(moves)], target=zeros - 1, penalty=1.0, curvature=zeros)
    problems = Problems(moves.new_zeros(len(spans), moves.shape[1]), spans, head, loss)
    return problems, places[len(moves) :].view_as(scores)
