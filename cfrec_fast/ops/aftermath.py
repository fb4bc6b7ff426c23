"""The check of each set against the whole catalogue (csrc/core/aftermath.h)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.kernels import array, floats, ints
from cfrec_fast.ops.signature import call, define

define(
    "aftermath",
    {
        "pool": ints("B", "K"),
        "pool_scores": floats("B", "S"),
        "subject": ints("B", least=0, below="S", optional=True),
        "rank": int,
        "exact": bool,
        "leaders": ints("B", "L"),
        "scores": floats("B", "L"),
        "named": floats("B", 2),
        "leaders_before": floats("B", "rank", optional=True),
        "surplus": floats("B"),
        "slot": ints("B", least=0, below="K"),
        **dict.fromkeys(("size", "replacement"), ints("B", written=True)),
        **dict.fromkeys(("lead", "rival_share"), floats("B", written=True)),
        "status": array(torch.int8, "B", written=True),
        "outsiders": ints("B", "L", written=True),
        **dict.fromkeys(("resurfaces", "overtaken"), array(torch.bool, "B", written=True)),
    },
    [
        (
            lambda s: 0 < s["rank"] <= s["L"] and s["S"] > 0,
            "leaders must fill the list, and pool_scores a slot",
        ),
        (
            lambda s: not (s["exact"] or s["subject"] is not None) or s["leaders_before"] is not None,
            "a subject or an exact search needs leaders_before",
        ),
    ],
    ragged=False,
)


class Review(NamedTuple):
    """How things stand for users without their sets."""

    leaders: Tensor
    scores: Tensor
    named: Tensor
    """[users, 2]: the score of the explained item, and the highest of the removed ones."""


class Aftermath(NamedTuple):
    replacement: Tensor
    rival_share: Tensor
    resurfaces: Tensor
    outsiders: Tensor
    """The leaders that the pool lacks, and −1 for the others."""
    overtaken: Tensor


def aftermath(answers: Answers, review: Review, **goal: Any) -> Aftermath:
    """It weakens or withdraws the answers that do not stand."""
    size, lead, new = answers.size, answers.lead, torch.empty_like
    resurfaces = new(size, dtype=torch.bool)
    told = Aftermath(new(size), new(lead), resurfaces, new(review.leaders), new(resurfaces))
    call(
        "aftermath",
        leaders=review.leaders,
        scores=review.scores,
        named=review.named,
        slot=answers.slot,
        size=size,
        lead=lead,
        status=answers.status,
        **told._asdict(),
        **goal,
    )
    return told
