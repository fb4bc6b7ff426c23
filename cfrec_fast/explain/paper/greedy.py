"""The paper's searches over summed influence: greedy (4.3.1, FIA) and iterative greedy (4.3.2, ACCENT)."""

from dataclasses import replace

from torch import Tensor

from cfrec_fast import limits
from cfrec_fast.explain.question import Outcome, Question, item_in_slot
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.signature import call
from cfrec_fast.ops.spans import Spans
from cfrec_fast.ops.status import Status

SEARCHES = ("greedy", "iterative")


def greedy_search(
    iterative: bool, question: Question, items: Tensor, scores: Tensor, influence: Tensor, max_size: int
) -> Outcome:
    spans, longest = question.users.spans, limits.LIMITS["history"]
    answers = Answers.unwritten(spans, longest)  # unbounded, to tell when the bound is the cause
    call(
        "greedy_search",
        spans.arguments,
        answers.arguments,
        scores=scores,
        influence=influence,
        start=Spans.packed(spans.length).begin,
        removable=question.removable,
        iterative=iterative,
    )
    if max_size < longest:
        answers = replace(answers, max_size=max_size)
        answers.withdraw(answers.size > max_size, Status.at_limit)
    return Outcome(items[:, 0], item_in_slot(items, answers), answers)
