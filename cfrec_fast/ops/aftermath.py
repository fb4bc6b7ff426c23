"""The check of each set against the whole catalogue (csrc/core/aftermath.h)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.kernels import array, floats, ints
from cfrec_fast.ops.signature import Array, call, define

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
        "change": floats("B", optional=True),
        "margins": floats("U", 3, optional=True),
        "rows": Array(torch.int64, ("B",), optional=True, least=0, below="U"),
        "curve": floats(2, "C", optional=True),
        "noisy_base": float,
        "slot": ints("B", least=0, below="K"),
        **dict.fromkeys(("size", "replacement"), ints("B", written=True)),
        **dict.fromkeys(("lead", "rival_share", "confidence"), floats("B", written=True)),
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
        (
            lambda s: s["margins"] is None or (s["rows"] is not None and s["change"] is not None),
            "margins need rows and change",
        ),
        (lambda s: s["curve"] is None or s["C"] > 0, "a curve needs a knot"),
    ],
    ragged=False,
)
_NO_ERROR_MODEL = {"margins": None, "rows": None, "curve": None, "noisy_base": 0.0}


class Review(NamedTuple):
    """How things stand for users without their sets."""

    leaders: Tensor
    scores: Tensor
    named: Tensor
    """[users, 2]: the score of the explained item, and the highest of the removed ones."""


class Aftermath(NamedTuple):
    replacement: Tensor
    rival_share: Tensor
    confidence: Tensor
    resurfaces: Tensor
    outsiders: Tensor
    """The leaders that the pool lacks, and −1 for the others."""
    overtaken: Tensor


def aftermath(answers: Answers, review: Review, **goal: Any) -> Aftermath:
    """It weakens or withdraws the answers that do not stand."""
    size, lead, new = answers.size, answers.lead, torch.empty_like
    resurfaces = new(size, dtype=torch.bool)
    told = Aftermath(new(size), new(lead), new(lead), resurfaces, new(review.leaders), new(resurfaces))
    call(
        "aftermath",
        _NO_ERROR_MODEL,
        goal,
        told._asdict(),
        leaders=review.leaders,
        scores=review.scores,
        named=review.named,
        slot=answers.slot,
        size=size,
        lead=lead,
        status=answers.status,
    )
    return told
