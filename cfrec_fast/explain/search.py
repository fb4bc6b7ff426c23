"""The default method: search on a pool of each user's best items, then check against the whole catalogue."""

from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Goal
from cfrec_fast.explain.loop import grow_and_prune
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.ops.aftermath import Review, aftermath
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.status import Status


def search(
    question: Question, counterfactual: Counterfactual, *, k: int, max_size: int, caution: float
) -> Outcome:
    users, candidates, reach = question.users, question.candidates, question.top_n or k
    pool, scores = users.top(counterfactual.pool_size(reach), candidates)
    goal = Goal(users, candidates, question.removable, pool, reach, max_size, caution)
    if len(question) == 0:
        return Outcome.unanswered(question, pool[:, 0], max_size)
    if question.item is None and question.target is None:
        return solve(goal, counterfactual, scores)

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
        outcome.answers.withdraw(users.broken(pool[:, 0] < 0), Status.failed)
    outcome.details["rank"] = ranks.int()
    if len(which := asked.nonzero()[:, 0]):
        outcome.replace(which, solve(goal[which], counterfactual, None if goal.targeted else scores[which]))
    return outcome


def solve(
    goal: Goal, counterfactual: Counterfactual, scores: Tensor | None = None, attempts: int = tuning.ATTEMPTS
) -> Outcome:
    """Users whose set the catalogue refutes are searched again, with the items that overtook in the pool.

    `scores` are the pool's, where they are known.
    """
    found = counterfactual.kernel_search(goal) or grow_and_prune(goal, counterfactual.proposer(goal))
    answers, users, item, exact = found.answers, goal.users, goal.item, counterfactual.exact
    after = counterfactual.without(users, answers.sets) if exact else found.after
    assert after is not None
    review = after.review(
        tuning.OUTSIDERS if goal.subject is None else goal.k + 1, goal.candidates, item, answers
    )
    by_leaders = exact or goal.subject is not None
    told = aftermath(
        answers,
        review,
        pool=goal.pool,
        pool_scores=users.scores(goal.pool[:, : goal.k]) if scores is None else scores,
        leaders_before=users.scores(review.leaders[:, : goal.rank]) if by_leaders else None,
        subject=goal.subject,
        rank=goal.rank,
        exact=exact,
        surplus=found.surplus,
        change=found.change,
        **counterfactual.error_model(goal),
    )
    details = {"confidence": told.confidence, "rival_share": told.rival_share, "resurfaces": told.resurfaces}
    outcome, refuted = Outcome(item, told.replacement, answers, details), told.overtaken
    if exact:
        refuted = _confirm(goal, answers, review)
        proved = found.smallest if attempts == tuning.ATTEMPTS else None
        details["smallest"] = (answers.size == 1) if proved is None else (answers.size == 1) | proved
    if attempts > 1 and (which := refuted.nonzero()).numel():
        which = which[:, 0]
        joining = told.outsiders[which].sort(descending=True).values
        caution = max(goal.caution, 1.0) * tuning.RETRY_CAUTION if exact else goal.caution
        again = replace(goal[which], pool=torch.cat([goal.pool[which], joining], 1), caution=caution)
        outcome.replace(
            which, solve(again, counterfactual, None if scores is None else scores[which], attempts - 1)
        )
    return outcome


def _confirm(goal: Goal, answers: Answers, review: Review) -> Tensor:
    """Keep the sets that the model itself bears out, and mark the rest."""
    leaders, scores, of_focus = review.leaders, review.scores, review.named[:, 0]
    if goal.targeted:
        of_focus = scores.where(leaders == goal.focus[:, None], -torch.inf).amax(1)
    lead, rounding = goal.lead(leaders, scores, of_focus)
    has_set = answers.size.bool()
    holds = has_set & (lead + lead > rounding)
    refuted = has_set ^ holds
    if goal.subject is None:
        over_next = scores[:, 0] - scores[:, 1]
        lead = over_next.where(over_next > 0, lead)
    torch.where(holds, lead, answers.lead, out=answers.lead)
    answers.status.masked_fill_(holds, Status.found)
    answers.withdraw(refuted)
    return refuted
