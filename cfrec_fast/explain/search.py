"""The default method: search on a pool of each user's best items, then check against the whole catalogue."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Found, Goal
from cfrec_fast.explain.loop import grow_and_prune
from cfrec_fast.explain.question import Outcome, Question, item_in_slot
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.spans import Lists
from cfrec_fast.ops.status import Status


def search(
    question: Question, counterfactual: Counterfactual, *, k: int, max_size: int, caution: float
) -> Outcome:
    users, candidates, reach = question.users, question.candidates, question.top_n or k
    pool, _ = users.top(counterfactual.pool_size(reach), candidates)
    goal = Goal(users, candidates, question.removable, pool, reach, max_size, caution)
    if len(question) == 0:
        return Outcome.unanswered(question, pool[:, 0], max_size)
    if question.item is None and question.target is None:
        return solve(goal, counterfactual)

    if question.target is not None:
        named, outcome = question.target, Outcome.unanswered(question, pool[:, 0], max_size)
        unavailable = users.have(named) | ~candidates.allow(named)
        outcome.answers.withdraw(named == pool[:, 0], Status.already_first)
        outcome.answers.withdraw(unavailable, Status.target_unavailable)
        asked = ~unavailable & (named != pool[:, 0])
        # The target takes slot 1. It pushes out its own old entry or else the last one.
        rest = pool[:, 1:].gather(1, (pool[:, 1:] == named[:, None]).byte().argsort(dim=1, stable=True))
        goal = replace(
            goal, pool=torch.cat([pool[:, :1], named[:, None], rest[:, :-1]], 1), k=2, targeted=True
        )
    elif question.item is not None:
        named = question.item.where(question.item >= 0, pool[:, 0])
        outcome, matches = Outcome.unanswered(question, named, max_size), pool[:, :reach] == named[:, None]
        asked = matches.any(1)
        outcome.answers.withdraw(~asked, Status.not_in_list)
        goal = replace(goal, subject=matches.byte().argmax(1).int())

    listed = pool == named[:, None]
    ranks = (listed.byte().argmax(1) + 1) * (listed.any(1) & (named >= 0))
    if len(far := ((outcome.answers.status == Status.not_in_list) & (ranks == 0)).nonzero()[:, 0]):
        ranks[far] = users[far].ranks(named[far], candidates[far])
    outcome.details["rank"] = ranks.int()
    if len(which := asked.nonzero()[:, 0]):
        outcome.replace(which, solve(goal[which], counterfactual))
    return outcome


def solve(goal: Goal, counterfactual: Counterfactual, attempts: int = tuning.ATTEMPTS) -> Outcome:
    """Users whose set the catalogue refutes are searched again, with the items that overtook in the pool."""
    found = counterfactual.kernel_search(goal) or grow_and_prune(goal, counterfactual.proposer(goal))
    answers, after = found.answers, _After.of(goal, found, counterfactual)
    outcome = Outcome(goal.item, item_in_slot(goal.pool, answers), answers)
    if goal.subject is not None:
        entered = _newcomers(after.leaders[:, : goal.k], goal.pool[:, : goal.k])
        outcome.replacement = after.leaders.gather(1, entered.byte().argmax(1, keepdim=True))[:, 0]
        answers.withdraw((answers.size > 0) & ~entered.any(1))
    outside = _newcomers(after.leaders, goal.pool)
    if counterfactual.exact:
        refuted = _confirm(goal, outcome, after)
        proved = found.smallest if attempts == tuning.ATTEMPTS else None
        outcome.details["smallest"] = (answers.size == 1) if proved is None else (answers.size == 1) | proved
        outcome.details["confidence"] = torch.ones_like(answers.lead)
    elif goal.subject is None and outside.any():
        refuted = _overtaken(outcome, after, outside, found.surplus)
    else:
        refuted = goal.pool.new_empty(0)  # items from outside the pool only help to push one out
    outcome.details |= after.mechanism(goal, outcome)
    if len(refuted) and attempts > 1:
        joining = after.leaders.where(outside, -1)[refuted].sort(descending=True).values
        caution = max(goal.caution, 1.0) * tuning.RETRY_CAUTION if counterfactual.exact else goal.caution
        again = replace(goal[refuted], pool=torch.cat([goal.pool[refuted], joining], 1), caution=caution)
        outcome.replace(refuted, solve(again, counterfactual, attempts - 1))
    return outcome


@dataclass(frozen=True)
class _After:
    """Without the set: each user's best items, and the scores of the explained item and the removed ones."""

    leaders: Tensor
    scores: Tensor
    of_item: Tensor
    of_removed: Tensor
    """The highest."""

    @classmethod
    def of(cls, goal: Goal, found: Found, counterfactual: Counterfactual) -> "_After":
        sets, users = found.answers.sets, goal.users
        after = counterfactual.without(users, sets) if counterfactual.exact else found.after
        assert after is not None
        named = Lists.packed(sets.length + 1, users.items.new_empty(len(users) + sets.spans.total))
        is_removed = torch.ones_like(named.values, dtype=torch.bool).index_fill_(0, named.spans.begin, False)
        named.values[is_removed] = users.items[sets.within(users.spans)]
        named.values[named.spans.begin] = goal.item.clamp(min=0)
        count = goal.rank + 1 if goal.subject is not None else tuning.OUTSIDERS
        leaders, scores, of_named = after.look(count, goal.candidates, named)
        highest = torch.segment_reduce(of_named.where(is_removed, -torch.inf), "max", lengths=named.length)
        return cls(leaders, scores, of_named[named.spans.begin], highest)

    def score(self, items: Tensor) -> Tensor:
        """−∞ for an item that is not among the leaders."""
        return self.scores.where(self.leaders == items[:, None], -torch.inf).amax(1)

    def mechanism(self, goal: Goal, outcome: Outcome) -> dict[str, Tensor]:
        item, rival = goal.users.scores(torch.stack([outcome.item, outcome.replacement], 1)).unbind(1)
        rise, fall = self.score(outcome.replacement) - rival, item - self.of_item
        return {
            "rival_share": (rise / (rise + fall)).clamp(0, 1),
            "resurfaces": self.of_removed > self.scores[:, goal.rank - 1],
        }


def _confirm(goal: Goal, outcome: Outcome, after: _After) -> Tensor:
    """Keep the sets that the model itself bears out, and give the positions of the rest."""
    answers = outcome.answers
    lead, rounding = goal.lead(
        after.leaders, after.scores, after.score(goal.focus) if goal.targeted else after.of_item
    )
    holds = (answers.size > 0) & (lead > rounding / 2)
    refuted = ((answers.size > 0) & ~holds).nonzero()[:, 0]
    if goal.subject is None:
        outcome.replacement, over_next = after.leaders[:, 0], after.scores[:, 0] - after.scores[:, 1]
        lead = over_next.where(over_next > 0, lead)
    answers.lead[holds], answers.status[holds] = lead[holds], Status.found
    answers.withdraw(refuted)
    return refuted


def _overtaken(outcome: Outcome, after: _After, outside: Tensor, surplus: Tensor) -> Tensor:
    """Weaken or withdraw the sets whose winner an item from outside the pool comes too close to."""
    answers: Answers = outcome.answers
    lead = after.score(outcome.replacement) - after.scores.where(outside, -torch.inf).amax(1)
    lead = lead.where(outside.any(1), torch.inf)
    margin = (answers.lead - surplus).where(answers.status == Status.found, 0.0)
    overtaken = ((answers.size > 0) & (lead <= margin)).nonzero()[:, 0]
    torch.minimum(answers.lead, lead, out=answers.lead)
    answers.status[overtaken] = Status.weak
    answers.withdraw(overtaken[lead[overtaken] <= 0])
    return overtaken


def _newcomers(items: Tensor, known: Tensor) -> Tensor:
    """Which of each user's `items` are not among that user's `known` ones."""
    if items.shape[1] <= tuning.OUTSIDERS:
        return (items[:, :, None] != known[:, None]).all(2) & (items >= 0)
    known = known.sort().values
    nearest = known.gather(1, torch.searchsorted(known, items.contiguous()).clamp(max=known.shape[1] - 1))
    return (nearest != items) & (items >= 0)
