"""The paper's searches over summed influence: greedy (4.3.1, FIA) and iterative greedy (4.3.2, ACCENT)."""

from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast import limits
from cfrec_fast.explain.question import Outcome, Question, item_in_slot
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.spans import Spans
from cfrec_fast.ops.status import Status

SEARCHES = ("greedy", "iterative")


def greedy_search(
    iterative: bool, question: Question, items: Tensor, scores: Tensor, influence: Tensor, max_size: int
) -> Outcome:
    spans = question.users.spans
    answers = Answers.empty(spans, limits.LIMITS["history"])  # unbounded, to tell when the bound is the cause
    torch.ops.cfrec.greedy_search(
        **spans.arguments,
        **answers.arguments,
        scores=scores,
        influence=influence,
        start=Spans.packed(spans.length).begin,
        removable=question.removable,
        iterative=iterative,
    )
    answers = replace(answers, max_size=max_size)
    answers.withdraw(answers.size > max_size, Status.at_limit)
    return Outcome(items[:, 0], item_in_slot(items, answers), answers)
