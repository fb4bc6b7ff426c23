"""The paper's searches over summed influence: greedy (4.3.1, FIA) and iterative greedy (4.3.2, ACCENT)."""

import torch

from cfrec_fast.explain.influence import Estimator
from cfrec_fast.explain.question import Outcome, Question, item_in_slot
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.spans import Spans

SEARCHES = ("greedy", "iterative")


def greedy_search(question: Question, estimator: Estimator, search: str, *, k: int, max_size: int) -> Outcome:
    spans = question.problems.spans
    items, scores = question.catalogue.top(question.problems, k)
    answers = Answers.empty(spans, max_size)
    torch.ops.cfrec.greedy_search(
        **spans.arguments,
        **answers.arguments,
        scores=scores,
        influence=estimator(question, items),
        start=Spans.packed(spans.length).begin,
        removable=question.removable,
        iterative=search == "iterative",
    )
    return Outcome(items[:, 0], item_in_slot(items, answers), answers)
