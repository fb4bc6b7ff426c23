"""Refit, the default method: search on a pool of each user's best items, then check against the catalogue."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast.data.notes import counted
from cfrec_fast.explain.question import Outcome, Question, item_in_slot, newcomers
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.refit import Refit
from cfrec_fast.ops.status import Status

log = logging.getLogger("cfrec_fast")

POOL = 48
_POOL_BEYOND_K = 16
_ATTEMPTS = 4
_OUTSIDERS = 8


def refit_search(question: Question, refit: Refit, *, k: int, max_size: int, caution: float) -> Outcome:
    reach = question.top_n or k
    pool, _ = question.catalogue.top(question.problems, max(POOL, reach + _POOL_BEYOND_K))
    search = _Search(refit, max_size, caution)
    if question.top_n is not None:
        return search.push_out(question, pool, question.top_n)
    if question.target is not None:
        return search.why_not(question, pool, question.target.int())
    return search.put_first(question, pool, k)


class _Search:
    def __init__(self, refit: Refit, max_size: int, caution: float) -> None:
        self.refit, self.max_size, self.caution = refit, max_size, caution

    def _on_pool(
        self, question: Question, pool: Tensor, k: int, subject: Tensor | None = None
    ) -> tuple[Answers, Tensor, Tensor]:
        return self.refit.search(
            question.problems,
            pool,
            k=k,
            max_size=self.max_size,
            caution=self.caution,
            removable=question.removable,
            subject=subject,
        )

    def _unanswered(self, question: Question, item: Tensor) -> Outcome:
        return Outcome(item, torch.full_like(item, -1), Answers.empty(question.problems.spans, self.max_size))

    def put_first(self, question: Question, pool: Tensor, k: int, attempts: int = _ATTEMPTS) -> Outcome:
        """An item from outside the pool may overtake the winner. It then joins for another attempt."""
        answers, moved, surplus = self._on_pool(question, pool, k)
        outcome = Outcome(pool.select(1, 0), item_in_slot(pool, answers), answers)
        leaders, scores = question.catalogue.top(replace(question.problems, vectors=moved), _OUTSIDERS)
        distance_to_pool = leaders.unsqueeze(2).sub(pool.unsqueeze(1)).abs_().amin(2)
        if not distance_to_pool.any():
            return outcome
        outside = (distance_to_pool > 0) & (leaders >= 0)
        own = scores.where(leaders == outcome.replacement[:, None], -torch.inf).amax(1)
        lead = (own - scores.where(outside, -torch.inf).amax(1)).where(outside.any(1), torch.inf)
        margin = (answers.lead - surplus).where(answers.status == Status.found, 0.0)
        overtaken = ((answers.size > 0) & (lead <= margin)).nonzero()[:, 0]
        torch.minimum(answers.lead, lead, out=answers.lead)
        if len(overtaken) == 0:
            return outcome
        answers.status[overtaken] = Status.weak
        answers.withdraw(overtaken[lead[overtaken] <= 0])
        if attempts > 1:
            joining = leaders.where(outside, -1)[overtaken].sort(descending=True).values
            outcome.replace(
                overtaken,
                self.put_first(
                    question[overtaken], torch.cat([pool[overtaken], joining], 1), k, attempts - 1
                ),
            )
        return outcome

    def why_not(self, question: Question, pool: Tensor, target: Tensor) -> Outcome:
        outcome = self._unanswered(question, pool[:, 0])
        spans, possible = question.problems.spans, question.catalogue.place_of_item[target] >= 0
        owners = spans.owners()
        possible[owners[question.problems.loss.items[spans.indices()] == target[owners]]] = False
        outcome.answers.withdraw(~possible, Status.no_candidates)
        _note(~possible, "had the target already, or it is not among the candidates")
        _note(target == pool[:, 0], "had the target first already")
        asked = (possible & (target != pool[:, 0])).nonzero()[:, 0]
        # The target takes slot 1. It pushes out its own old entry or else the last one.
        rest, target = pool[asked, 1:], target[asked, None]
        rest = rest.gather(1, (rest == target).byte().argsort(dim=1, stable=True))[:, :-1]
        outcome.replace(
            asked, self.put_first(question[asked], torch.cat([pool[asked, :1], target, rest], 1), k=2)
        )
        return outcome

    def push_out(self, question: Question, pool: Tensor, top_n: int) -> Outcome:
        """Items from outside the pool can only help here, so one attempt is enough."""
        outcome = self._unanswered(question, pool[:, 0] if question.item is None else question.item.int())
        matches = pool[:, :top_n] == outcome.item[:, None]
        outcome.answers.withdraw(~matches.any(1), Status.no_candidates)
        _note(~matches.any(1), f"did not have the item in their top {top_n}")
        asked = matches.any(1).nonzero()[:, 0]
        question, pool = question[asked], pool[asked]
        answers, moved, _ = self._on_pool(question, pool, top_n, matches[asked].byte().argmax(1).int())
        after, _ = question.catalogue.top(replace(question.problems, vectors=moved), top_n)
        entered = newcomers(after, pool[:, :top_n])
        answers.withdraw((answers.size > 0) & ~entered.any(1))
        outcome.replace(
            asked, Outcome(pool[:, 0], after.gather(1, entered.byte().argmax(1, keepdim=True))[:, 0], answers)
        )
        return outcome


def _note(users: Tensor, what: str) -> None:
    if count := int(users.sum()):
        log.warning(f"{counted(count, 'user')} {what}, so there is nothing to explain.")
