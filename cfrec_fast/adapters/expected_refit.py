"""Refit for trainers with sampled negatives: the native search on the moves of adapters/expected_loss.py.

These trainers stop while the scores still move. So a set has to win both on the model as it stands and after
the drift that more training would add.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cfrec_fast.adapters.expected_loss import ExpectedLoss, tangents
from cfrec_fast.models.factor.linearised import in_pieces, pool_scores
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.head import Head
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.refit import Refit
from cfrec_fast.ops.spans import Spans
from cfrec_fast.ops.status import Status

# In units, and about the noise of a retraining, which can bring up a rival from that far behind.
_TEMPERATURE = 0.1
# The kernel keeps no set that stays behind. So the goal gets this head start, and the margin grows by it.
_HEAD_START = 1.0


@dataclass(frozen=True)
class _Goals:
    """Each user's goals in turn. The item in `slot` has to pass (+1) or fall behind (−1) `rank` others."""

    user: Tensor
    slot: Tensor
    """A column."""
    rank: int
    sign: int

    @classmethod
    def of(cls, pool: Tensor, k: int, subject: Tensor | None) -> "_Goals":
        users = torch.arange(len(pool), device=pool.device)
        if subject is not None:
            return cls(users, subject.long()[:, None], k, -1)
        slots = torch.arange(1, k, device=pool.device).repeat(len(pool))
        return cls(users.repeat_interleave(k - 1), slots[:, None], 1, 1)

    def lead(self, scores: Tensor) -> Tensor:
        bar = scores.scatter(1, self.slot, -torch.inf).topk(self.rank).values[:, -1]
        return self.sign * (scores.gather(1, self.slot)[:, 0] - bar)

    def handicaps(self, drift: Tensor) -> Tensor:
        """How each rival drifts against the goal's item, where that harms the goal."""
        return self.sign * (self.sign * (drift - drift.gather(1, self.slot))).relu()

    def for_kernel(self, pool: Tensor) -> dict[str, Any]:
        """The arguments that make this the search's only goal."""
        if self.sign < 0:
            return {"pool": pool, "k": self.rank, "subject": self.slot[:, 0].int()}
        own = pool.gather(1, self.slot)
        pool = pool.scatter(1, self.slot, pool[:, 1:2])
        pool[:, 1:2] = own
        return {"pool": pool.where(own >= 0, -1), "k": 2}


@dataclass(frozen=True, kw_only=True)
class ExpectedRefit(Refit):
    loss: ExpectedLoss
    catalogue: Any

    def vectors(self, problems: Problems, absent: Tensor | None, rounds: int = 1) -> Tensor:
        if absent is None:
            return problems.vectors.clone()
        moves = self.loss.expand(problems, self.catalogue).moves * absent[problems.spans.indices(), None]
        return problems.vectors.index_add(0, problems.spans.owners(), moves)

    def search(
        self,
        problems: Problems,
        pool: Tensor,
        *,
        k: int,
        max_size: int,
        caution: float,
        removable: Tensor | None,
        subject: Tensor | None = None,
    ) -> tuple[Answers, Tensor, Tensor]:
        assert self.margins is not None
        base, share = (caution * margin for margin in self.margins[:2])
        guide = Refit(self.unit, anchored=True, margins=(base + _HEAD_START, share), temperature=_TEMPERATURE)
        answers = Answers.empty(problems.spans, max_size)
        moved, surplus = problems.vectors.clone(), torch.zeros_like(answers.lead)
        for piece in in_pieces(problems, problems.spans.length + k * pool.shape[1]) if len(pool) else ():
            part = problems[piece]
            goals = _Goals.of(pool[piece], k, None if subject is None else subject[piece])
            allowed = None if removable is None else removable[part.spans.indices()]
            each = self._for_each_goal(guide, part, pool[piece], goals, max_size, allowed)
            chosen = _best_goals(each[0], each[2], len(piece))
            answers.replace(piece, each[0][chosen])
            moved[piece], surplus[piece] = each[1][chosen], each[2][chosen]
        return answers, moved, surplus

    def _for_each_goal(
        self,
        guide: Refit,
        problems: Problems,
        pool: Tensor,
        goals: _Goals,
        max_size: int,
        removable: Tensor | None,
    ) -> tuple[Answers, Tensor, Tensor]:
        moves, drift = self.loss.expand(problems, self.catalogue)
        scores, jacobians = tangents(problems, pool)
        handicaps = goals.handicaps((jacobians @ drift[..., None])[goals.user, :, 0])
        head_start = _HEAD_START * self.unit
        ahead = torch.zeros_like(handicaps).scatter_(1, goals.slot, goals.sign * head_start)
        spans, pool = Spans.packed(problems.spans.length)[goals.user], pool[goals.user]
        additive, slots = _additive(
            moves, spans, scores[goals.user] + handicaps + ahead, jacobians[goals.user]
        )
        question = goals.for_kernel(slots.where(pool >= 0, -1))
        answers, move, surplus = guide.search(
            additive, **question, max_size=max_size, caution=1.0, removable=removable
        )

        # The model's own scores have the last word, since a network bends away from its tangents.
        moved = problems.vectors[goals.user] + move
        real = pool_scores(problems[goals.user], moved, pool)
        surplus = goals.lead(real + handicaps) - (answers.lead - surplus - head_start)
        status = torch.where(surplus > 0, Status.found, Status.weak).to(torch.int8)
        status = status.where(answers.size > 0, answers.status)
        answers = replace(answers, slot=goals.slot[:, 0].int(), lead=goals.lead(real), status=status)
        answers.withdraw((answers.size > 0) & ~(answers.lead > 0))
        answers.lead.masked_fill_(answers.size == 0, torch.nan)
        has_set = answers.size > 0
        return (
            answers,
            moved.where(has_set[:, None], problems.vectors[goals.user]),
            surplus.where(has_set, 0.0),
        )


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


def _best_goals(answers: Answers, surplus: Tensor, users: int) -> Tensor:
    """Each user's smallest accepted set, or else the set that comes closest, or else the first goal."""
    size, found, surplus = (
        column.view(users, -1) for column in (answers.size, answers.status == Status.found, surplus)
    )
    cost = size.where(found, answers.max_size + 1)
    open_to_choice = (size > 0) & (cost == cost.amin(1, keepdim=True))
    first = size.shape[1] * torch.arange(users, device=size.device)
    return first + surplus.where(open_to_choice, -torch.inf).argmax(1)


class ExpectedScorer(Scorer):
    """Ranks as `inner` does, which also refits the users that are folded in."""

    def __init__(self, inner: Scorer, loss: ExpectedLoss) -> None:
        super().__init__(inner.users)
        self.inner, self.loss = inner, loss

    def catalogue(self, candidates: Tensor | None = None) -> Any:
        return self.inner.catalogue(candidates)

    def refit(self, unit: float, item_leverage: Tensor | None = None, **options: Any) -> Refit:  # type: ignore[override]
        if not options.get("anchored"):
            return self.inner.refit(unit, item_leverage, **options)
        return ExpectedRefit(unit, **options, loss=self.loss, catalogue=self.catalogue())
