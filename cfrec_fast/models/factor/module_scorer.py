"""Ranking and refitting for a torch module whose head the kernels cannot read."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.factor.linearised import ModuleProblems
from cfrec_fast.models.factor.objectives import derivatives, row_spans
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.refit import Refit, Schedule


class ModuleRefit(Refit):
    def vectors(self, problems: ModuleProblems, absent: Tensor | None, rounds: int = 1) -> Tensor:  # type: ignore[override]
        moved, schedule = problems.vectors.clone(), self.schedules[0]
        for piece in problems.pieces() if len(problems) else ():
            part = problems[piece]
            own = None if absent is None else absent[part.spans.indices()]
            moved[piece] = self.descend(part, own, schedule._replace(steps=rounds * schedule.steps))
        return moved

    def adaptation(self, problems: Problems, schedule: Schedule) -> Tensor | None:
        if self.item_leverage is None:
            return None
        return schedule.adaptation * self.item_leverage[row_spans(problems).indices()]

    def descend(self, problems: ModuleProblems, absent: Tensor | None, schedule: Schedule) -> Tensor:
        """Gauss-Newton steps on fresh tangents, shortened on a cosine so that they settle on ReLU's kinks."""
        softness, start = schedule.softness, problems.vectors
        linear, _ = problems.linearised(softness=softness)
        loss, penalty = linear.loss, linear.loss.penalty + linear.loss.damping
        slope, bend = derivatives(loss, linear.scores())
        # The linear terms, of the damping and of the anchor, only move the centre of the penalty.
        centre = start * (loss.damping / penalty)
        if self.anchored:
            centre = start + row_spans(linear).sums(slope[:, None] * linear.jacobians() / penalty)
        adaptation = self.adaptation(problems, schedule)
        give = torch.ones_like(slope) if adaptation is None else 1 / (1 + adaptation * bend)
        loss = weighted(loss, give)
        loss = replace(loss, target=loss.target - (1 - give) * slope, penalty=penalty, damping=0.0)
        loss = loss if absent is None else weighted(loss, ~absent.repeat_interleave(loss.per))
        owners, vectors = row_spans(linear).owners().repeat(1 if loss.against is None else 2), start
        for step in torch.arange(schedule.steps) * torch.pi / schedule.steps:
            here = replace(problems, vectors=vectors).linearised(softness=softness)[0] if step else linear
            head = here.head
            head.bias[: len(owners)] += (head.features[: len(owners)] * centre[owners]).sum(1)
            centred = replace(linear, vectors=vectors - centre, head=head, loss=loss)
            vectors = centre + centred.newton_step(relaxation=schedule.rate * float(1 + step.cos()) / 2)
        return vectors


def weighted(loss: Loss, weights: Tensor) -> Loss:
    curvature = weights.float() if loss.curvature is None else weights * loss.curvature
    return replace(loss, curvature=curvature, target=weights * loss.target)


class ModuleScorer(Scorer):
    is_native = False

    def refit(self, **options: Any) -> ModuleRefit:
        return ModuleRefit(self.network_schedules(tuning.MODULE_STEPS), **options)
