"""Certification: check each set by real retraining, and repair and recheck those that fail."""

from collections.abc import Callable

import torch

from cfrec_fast.explain.claims import Claims, Seen
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.ops.spans import Spans
from cfrec_fast.ops.status import Status

CAUTIONS = (2.5, 6.0, 15.0)
"""The factor on the margin in each round of repairs."""
_CLEAR_LEAD = 0.002


def certify(
    question: Question,
    outcome: Outcome,
    *,
    observe: Callable[[Question, Claims], Seen],
    search_again: Callable[[Question, float], Outcome] | None,
    unit: float,
) -> Outcome:
    """A set that retraining refutes is withdrawn, unless a repair takes its place."""
    outcome.certified = torch.zeros(len(question), dtype=torch.bool, device=question.users.device)
    pending = torch.arange(len(question), device=question.users.device)
    proposed, cautions = outcome, list(CAUTIONS if search_again else ())
    while True:
        part = question[pending]
        has_set = proposed.answers.size > 0
        holds, clearly = _check(part, proposed, observe, _CLEAR_LEAD * unit)
        proposed.answers.status[holds] = torch.where(clearly, Status.found, Status.weak)[holds].to(torch.int8)
        proposed.answers.withdraw(has_set & ~holds)
        if proposed is not outcome:
            outcome.replace(pending[holds], proposed[holds])
        outcome.certified[pending[clearly]] = True
        pending = pending[has_set & ~clearly]
        if not (search_again and cautions and len(pending)):
            return outcome
        proposed = search_again(question[pending], cautions.pop(0))


def _check(
    question: Question, outcome: Outcome, observe: Callable[[Question, Claims], Seen], clear_lead: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Which claims hold, and which do so by more than further training would move."""
    answers = outcome.answers
    claims = Claims(
        question.users,
        outcome.item,
        outcome.replacement,
        torch.full_like(outcome.item, question.top_n or 0),
        Spans.packed(answers.size.long()),
        answers.interactions(question.problems.spans),
        question.catalogue.items,
    )
    seen = observe(question, claims)
    if question.top_n:
        return (holds := claims.hold(seen)), holds
    if question.target is None:
        # The cheapest repair: the set did displace the item, but for another one than was predicted.
        outcome.replacement.copy_(seen.first)
    holds = claims.hold(seen)
    answers.lead[holds] = seen.lead[holds]
    return holds, holds & (seen.lead > clear_lead)
