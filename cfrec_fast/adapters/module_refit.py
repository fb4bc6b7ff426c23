"""Refit on a torch module: the native search proposes sets on its tangents, and the module confirms them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cfrec_fast.models.factor.linearised import ModuleCatalogue, ModuleProblems, pool_scores
from cfrec_fast.models.factor.objectives import derivatives, packed, row_spans
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.problems import Loss
from cfrec_fast.ops.refit import MIXED_MARGIN, Margin, Refit, Schedule
from cfrec_fast.ops.spans import Spans
from cfrec_fast.ops.status import Status

_SCHEDULES = (Schedule(0.7, 0.002, 0.7, 24), Schedule(0.3, 0.0, 0.3, 24))
_ROUNDS = 12
# A round aims to close this share of the gaps. Tangents do not hold for the whole way, and on them alone a
# goal may seem out of reach that the module does reach.
_STRIDE = 0.5


class ModuleRefit(Refit):
    def search(  # type: ignore[override]
        self,
        problems: ModuleProblems,
        pool: Tensor,
        *,
        max_size: int,
        removable: Tensor | None,
        subject: Tensor | None = None,
        **goal: Any,
    ) -> tuple[Answers, Tensor, Tensor]:
        answers = Answers.empty(problems.spans, max_size)
        moved, surplus = problems.vectors.clone(), torch.zeros_like(answers.lead)
        for piece in problems.pieces(pool.shape[1]) if len(problems) else ():
            part = problems[piece]
            own = replace(self, item_leverage=_at(self.item_leverage, row_spans(part).indices()))
            allowed = _at(removable, part.spans.indices())
            found, moved[piece], surplus[piece] = own._grow(
                packed(part), pool[piece], max_size, allowed, _at(subject, piece), goal
            )
            answers.replace(piece, found)
        return answers, moved, surplus

    def _grow(
        self,
        problems: ModuleProblems,
        pool: Tensor,
        max_size: int,
        removable: Tensor | None,
        subject: Tensor | None,
        goal: dict[str, Any],
    ) -> tuple[Answers, Tensor, Tensor]:
        """Each round extends the sets that fell short, on the tangents at the place where they led."""
        best, grown = (Answers.empty(problems.spans, max_size) for _ in range(2))
        moved, surplus = problems.vectors.clone(), torch.zeros_like(best.lead)
        absent = torch.zeros(problems.spans.total, dtype=torch.bool, device=problems.device)
        limit = (problems.spans.length - 1).clamp(max=max_size)
        users, vectors = torch.arange(len(problems), device=problems.device), problems.vectors
        scores = trained = pool_scores(problems, vectors, pool)
        rank = None if subject is None else goal["k"]
        for turn in range(_ROUNDS):
            here = replace(problems[users], vectors=vectors)
            more = self._propose(
                here,
                pool[users],
                _STRIDE * scores,
                absent,
                removable,
                subject=_at(subject, users),
                max_size=max_size,
                **goal,
            )
            if turn == 0:
                best.status.copy_(more.status.where(more.size == 0, Status.none))
            more.size.clamp_(max=(limit - grown.size)[users].clamp(min=0).int())
            absent[more.interactions(here.spans)] = True
            places = Spans(grown.room[users] + grown.size[users], more.size.long())
            grown.removed[places.indices()] = more.removed[more.sets.indices()]
            grown.size[users] += more.size
            grown.slot[users] = more.slot
            users = users[more.size > 0]
            if len(users) == 0:
                break
            vectors, scores, lead = self._judge(problems[users], pool[users], absent, grown.slot[users], rank)
            margin = goal["caution"] * self._margin(scores - trained[users], grown[users], rank)
            confirmed = lead > margin
            kept = confirmed | (lead > best.lead[users].nan_to_num(0.0))
            status = torch.where(confirmed, Status.found, Status.weak).to(torch.int8)
            best.replace(users[kept], replace(grown[users], lead=lead, status=status)[kept])
            moved[users[kept]], surplus[users[kept]] = vectors[kept], (lead - margin)[kept]
            users, vectors, scores = users[~confirmed], vectors[~confirmed], scores[~confirmed]
        return best, moved, surplus

    def _propose(
        self,
        problems: ModuleProblems,
        pool: Tensor,
        scores: Tensor,
        absent: Tensor,
        removable: Tensor | None,
        **goal: Any,
    ) -> Answers:
        """What else the native search would remove if the pool had these `scores`."""
        linear, slots = problems.linearised(pool, self._softness(_SCHEDULES[0]))
        linear.head.bias[slots[pool >= 0]] += (scores - pool_scores(problems, problems.vectors, pool))[
            pool >= 0
        ]
        own = problems.spans.indices()
        linear = replace(linear, loss=_weighted(linear.loss, ~absent[own].repeat_interleave(linear.loss.per)))
        guide = Refit(
            self.unit, self._leverage_used(problems, _SCHEDULES[0]), anchored=True, margins=self.margins
        )
        allowed = ~absent[own] if removable is None else removable[own] & ~absent[own]
        return guide.search(linear, slots, removable=allowed, **goal)[0]

    def _margin(self, change: Tensor, sets: Answers, rank: int | None) -> Tensor:
        """As in csrc/core/refit/goal.h, for whole sets that `change` the pool's scores this much."""
        base, share, share_of_one = Margin(*self.margins or MIXED_MARGIN)
        gap_change = change.gather(1, sets.slot.long()[:, None])[:, 0] - change[:, rank or 0]
        return base * self.unit + (share + share_of_one / sets.size) * gap_change.abs()

    def vectors(self, problems: ModuleProblems, absent: Tensor | None, rounds: int = 1) -> Tensor:  # type: ignore[override]
        moved = problems.vectors.clone()
        schedule = _SCHEDULES[0]._replace(steps=rounds * _SCHEDULES[0].steps)
        for piece in problems.pieces() if len(problems) else ():
            part = problems[piece]
            moved[piece] = self._descend(
                part, None if absent is None else absent[part.spans.indices()], schedule
            )
        return moved

    def _softness(self, schedule: Schedule) -> float:
        return schedule.softness * self.unit**0.5

    def _leverage_used(self, problems: ModuleProblems, schedule: Schedule) -> Tensor | None:
        if self.item_leverage is None:
            return None
        return schedule.adaptation * self.item_leverage[row_spans(problems).indices()]

    def _judge(
        self, problems: ModuleProblems, pool: Tensor, absent: Tensor, slot: Tensor, rank: int | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors without the `absent`, and the pool's scores and the lead by the less kind schedule.

        The slot has to pass all others or, with a `rank`, to fall behind that many.
        """
        absent, slot = absent[problems.spans.indices()], slot.long()[:, None]
        moved = [self._descend(problems, absent, schedule) for schedule in _SCHEDULES]
        scores = torch.stack([pool_scores(problems, vectors, pool) for vectors in moved])
        slots = slot.expand(len(moved), -1, -1)
        bars = scores.scatter(2, slots, -torch.inf).topk(rank or 1).values[..., -1]
        lead, worse = ((scores.gather(2, slots)[..., 0] - bars) * (-1 if rank else 1)).min(0)
        return moved[0], scores[worse, torch.arange(len(pool), device=pool.device)], lead

    def _descend(self, problems: ModuleProblems, absent: Tensor | None, schedule: Schedule) -> Tensor:
        """Gauss-Newton steps on fresh tangents, shortened on a cosine so that they settle on ReLU's kinks."""
        softness, start = self._softness(schedule), problems.vectors
        linear, _ = problems.linearised(softness=softness)
        loss, penalty = linear.loss, linear.loss.penalty + linear.loss.damping
        slope, bend = derivatives(loss, linear.scores())
        # The linear terms, of the damping and of the anchor, only move the centre of the penalty.
        centre = start * (loss.damping / penalty)
        if self.anchored:
            centre = start.index_add(
                0, row_spans(linear).owners(), slope[:, None] * linear.jacobians() / penalty
            )
        adaptation = self._leverage_used(problems, schedule)
        give = torch.ones_like(slope) if adaptation is None else 1 / (1 + adaptation * bend)
        loss = _weighted(loss, give)
        loss = replace(loss, target=loss.target - (1 - give) * slope, penalty=penalty, damping=0.0)
        loss = loss if absent is None else _weighted(loss, ~absent.repeat_interleave(loss.per))
        owners, vectors = row_spans(linear).owners().repeat(1 if loss.against is None else 2), start
        for step in torch.arange(schedule.steps) * torch.pi / schedule.steps:
            head = (
                replace(problems, vectors=vectors).linearised(softness=softness)[0].head
                if step
                else linear.head
            )
            head.bias[: len(owners)] += (head.features[: len(owners)] * centre[owners]).sum(1)
            centred = replace(linear, vectors=vectors - centre, head=head, loss=loss)
            vectors = centre + centred.newton_step(relaxation=schedule.rate * float(1 + step.cos()) / 2)
        return vectors


def _at(values: Tensor | None, places: Tensor) -> Tensor | None:
    return None if values is None else values[places]


def _weighted(loss: Loss, weights: Tensor) -> Loss:
    curvature = weights.float() if loss.curvature is None else weights * loss.curvature
    return replace(loss, curvature=curvature, target=weights * loss.target)


class ModuleScorer(Scorer):
    users: ModuleProblems
    refit = ModuleRefit

    def catalogue(self, candidates: Tensor | None = None) -> Any:
        count, device = self.users.head.others, self.users.device
        items = torch.arange(count, device=device) if candidates is None else candidates.to(device).unique()
        return ModuleCatalogue(items, count)
