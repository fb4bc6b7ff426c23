"""Certification: check each set by real retraining, and repair and recheck those that fail."""

from collections.abc import Callable

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.explain.claims import Claims, after_retraining
from cfrec_fast.explain.question import Outcome, Question
from cfrec_fast.ops.status import Status


def certify(
    counterfactual: Counterfactual,
    question: Question,
    outcome: Outcome,
    search_again: Callable[[Question, float], Outcome] | None,
) -> Outcome:
    """A set that retraining refutes is withdrawn, unless a repair takes its place."""
    certified, pending = torch.zeros_like(outcome.item, dtype=torch.bool), question.users.positions
    proposed, cautions = outcome, list(tuning.CERTIFY_CAUTIONS if search_again else ())
    while True:
        part = question[pending]
        has_set = proposed.answers.size > 0
        holds, clearly = _check(counterfactual, part, proposed)
        proposed.answers.status[holds] = torch.where(clearly, Status.found, Status.weak)[holds].to(torch.int8)
        proposed.answers.withdraw(has_set & ~holds)
        if proposed is not outcome:
            outcome.replace(pending[holds], proposed[holds])
        certified[pending[clearly]] = True
        pending = pending[has_set & ~clearly]
        if not (search_again and cautions and len(pending)):
            confidence = outcome.details.get("confidence", torch.nan)
            outcome.details |= {"certified": certified, "confidence": torch.where(certified, 1.0, confidence)}
            return outcome
        proposed = search_again(question[pending], cautions.pop(0))


def _check(counterfactual: Counterfactual, question: Question, outcome: Outcome) -> tuple[Tensor, Tensor]:
    """Which claims hold, and which do so by more than further training would move."""
    answers, model, users = outcome.answers, counterfactual.model, question.users
    top_n = torch.full_like(outcome.item, question.top_n or 0)
    claims = Claims(users.rows, outcome.item, outcome.replacement, top_n, answers.sets, question.candidates)
    if counterfactual.claim == "rescored":
        seen = claims.look(users.without(claims.sets))
    else:
        seen, _ = after_retraining(model, claims, list(answers.size.nonzero()), protocol=model.protocol)
    if question.top_n:
        return (holds := claims.hold(seen)), holds
    if question.target is None:
        # The cheapest repair: the set did displace the item, but for another one than was predicted.
        outcome.replacement.copy_(seen.first)
    holds = claims.hold(seen)
    answers.lead[holds] = seen.lead[holds]
    return holds, holds & (seen.lead > counterfactual.clear_lead)
