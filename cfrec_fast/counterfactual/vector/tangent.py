"""Refit on a torch module: the kernel proposes removals on its tangents, and the module confirms them."""

from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.goal import Goal, Proposer, Trials
from cfrec_fast.counterfactual.vector.refit import VectorRefit, vectors_of
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor.linearised import ModuleProblems
from cfrec_fast.models.factor.module_scorer import ModuleRefit, weighted
from cfrec_fast.models.factor.scorer import dot_schedules
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.ops.refit import Refit
from cfrec_fast.ops.status import Status


class TangentRefit(VectorRefit):
    refit: ModuleRefit

    def usual_errors(self) -> Calibration:
        return Calibration.prior("mixed", self.model.data)

    def kernel_search(self, goal: Goal) -> None:
        return None

    def proposer(self, goal: Goal) -> Proposer:
        return _OnTangents(self, goal)

    def bytes_each(self, users: VectorBatch, reach: int) -> Tensor:
        return _problems(users).bytes_each(self.pool_size(reach))


class _OnTangents(Proposer):
    """Each round extends a set on the tangents where it led. The state is the vector, its scores
    and the change of the gap."""

    rounds = tuning.TANGENT_ROUNDS

    def __init__(self, counterfactual: TangentRefit, goal: Goal) -> None:
        super().__init__(goal)
        self.counterfactual, self.refit, self.users = counterfactual, counterfactual.refit, vectors_of(goal)
        self.trained = self.users.scores(goal.pool)

    def start(self) -> Trials:
        return Trials.empty(self.users, self.users.problems.vectors, self.trained, self.trained[:, 0] * 0)

    def propose(self, current: Trials) -> Trials:
        goal, (vectors, scores, _), schedule = (
            self.goal[current.owner],
            current.state,
            self.refit.schedules[0],
        )
        here, listed = vectors_of(goal).at(vectors), goal.pool >= 0
        linear, slots = _problems(here).linearised(goal.pool, schedule.softness)
        linear.head.bias[slots[listed]] += (tuning.TANGENT_STRIDE * scores - here.scores(goal.pool))[listed]
        left = ~current.sets.mask(here.spans)
        linear = replace(linear, loss=weighted(linear.loss, left.repeat_interleave(linear.loss.per)))
        guide = Refit(dot_schedules(linear), self.refit.adaptation(here.problems, schedule), anchored=True)
        more, *_ = guide.search(
            linear,
            pool=slots,
            k=goal.k,
            subject=goal.subject,
            removable=left if goal.removable is None else left & goal.removable[here.spans.indices()],
            max_size=goal.max_size,
            margins=self.counterfactual.margins(goal),
            temperature=tuning.TEMPERATURE * here.scorer.unit,
            overshoot=0.0,
        )
        self.status[current.owner] = more.status.where(more.size == 0, Status.none)
        more.size.clamp_(max=(goal.size_limit - current.size).int())
        return replace(current.extended(more.sets), slot=more.slot)[more.size > 0]

    def confirm(self, trials: Trials) -> Trials:
        """By the less kind of the schedules. The margin is that of csrc/core/refit/goal.h."""
        goal = self.goal[trials.owner]
        users, slot, pushes_out = vectors_of(goal), trials.slot.long()[:, None], goal.subject is not None
        absent = trials.sets.mask(users.spans)
        moved = [self.refit.descend(_problems(users), absent, each) for each in self.refit.schedules]
        scores = torch.stack([users.at(vectors).scores(goal.pool) for vectors in moved])
        slots = slot.expand(len(moved), -1, -1)
        bars = scores.scatter(2, slots, -torch.inf).topk(goal.rank).values[..., -1]
        lead, worse = ((scores.gather(2, slots)[..., 0] - bars) * (-1 if pushes_out else 1)).min(0)
        scores = scores[worse, users.positions]
        change = scores - self.trained[trials.owner]
        gap_change = (change.gather(1, slot)[:, 0] - change[:, goal.k if pushes_out else 0]).abs()
        base, share, share_of_one = self.counterfactual.margins(goal).T
        margin = base + (share + share_of_one / trials.size) * gap_change
        return replace(trials, lead=lead, surplus=lead - margin, state=(moved[0], scores, gap_change))

    def change(self, best: Trials) -> Tensor:
        return best.state[2]

    def after(self, best: Trials) -> VectorBatch:
        return self.users.at(best.state[0])


def _problems(users: VectorBatch) -> ModuleProblems:
    assert isinstance(users.problems, ModuleProblems)
    return users.problems
