"""A researcher's own influence or search, as a plain function on numpy arrays, called once for each user."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.explain.question import Outcome, Question, item_in_slot
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.models.users import UserBatch
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.status import Status

InfluenceFunction = Callable[[Any, np.ndarray, np.ndarray], Any]
"""(user, history, items), all IDs, gives [items, history]: how much each interaction raises each score."""
SearchFunction = Callable[[np.ndarray, np.ndarray], tuple[Sequence[int], int] | None]
"""(scores [items], influence [items, history]) gives (columns to remove, the replacement's row), or None."""


def name_of(part: Any) -> str:
    return part if isinstance(part, str) else getattr(part, "__name__", type(part).__name__)


def custom_influence(
    function: InfluenceFunction, data: Interactions, users: UserBatch, items: Tensor
) -> Tensor:
    if users.data is not data:
        raise InputError(
            "An influence function is asked about users that the model was trained on. "
            "With histories=, use refit or influence='user'."
        )
    blocks = [np.empty(0, np.float32)]
    for user, rows in zip(data.user_ids[users.rows.cpu().numpy()].tolist(), items.cpu().numpy(), strict=True):
        history, own = np.array(data.history(user)), data.item_ids[rows[rows >= 0]]
        block = np.zeros((len(rows), len(history)), np.float32)
        if len(own) and len(history):
            given = function(user, history, own)
            block[: len(own)] = _checked_influence(given, function, user, (len(own), len(history)))
        blocks.append(block.ravel())
    return as_tensor(np.concatenate(blocks), items.device)


def _checked_influence(
    given: Any, function: InfluenceFunction, user: Any, shape: tuple[int, int]
) -> np.ndarray:
    demand = f"For user {user!r}, {name_of(function)} must return numbers of the shape {shape}"
    try:
        influence = np.asarray(given, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{demand}: {error}.") from error
    if influence.shape != shape:
        raise InputError(f"{demand}, which is (items, history), not {influence.shape}.")
    return influence


def custom_search(
    search: SearchFunction,
    question: Question,
    items: Tensor,
    scores: Tensor,
    influences: Tensor,
    max_size: int,
) -> Outcome:
    """The function sees only removable interactions. A set beyond the limits counts as no set."""
    spans, k = question.users.spans, items.shape[1]
    answers = Answers.empty(spans, max_size)
    blocks = influences.cpu().split((k * spans.length).tolist() or [0])
    for user, (begin, length) in enumerate(zip(spans.begin.tolist(), spans.length.tolist(), strict=True)):
        own = scores[user, items[user] >= 0].cpu().numpy()
        influence = blocks[user].view(k, length)[: len(own)].numpy()
        if len(own) < 2 or length == 0 or not np.isfinite(influence).all():
            trouble = Status.failed if length else Status.no_history
            answers.status[user] = Status.no_candidates if len(own) < 2 else trouble
            continue
        positions = np.arange(length)
        if question.removable is not None:
            positions = positions[question.removable[begin : begin + length].cpu().numpy()]
        if len(positions) == 0 or (answer := search(own.copy(), influence[:, positions])) is None:
            continue
        columns, slot = _checked_answer(answer, search, len(own), len(positions))
        if len(chosen := positions[columns]) <= min(max_size, length - 1):
            after = own - influence[:, chosen].sum(1)
            answers.removed.narrow(0, int(answers.room[user]), len(chosen)).copy_(torch.from_numpy(chosen))
            answers.size[user], answers.slot[user], answers.status[user] = len(chosen), slot, Status.found
            answers.lead[user] = float(after[slot] - after[0])
    return Outcome(items[:, 0], item_in_slot(items, answers), answers)


def _checked_answer(answer: Any, search: SearchFunction, items: int, history: int) -> tuple[np.ndarray, int]:
    try:
        columns, slot = np.array(list(answer[0])), answer[1].__index__()
        whole = len(answer) == 2 and columns.ndim == 1 and columns.dtype.kind in "iu"
    except (TypeError, ValueError, LookupError, AttributeError):
        whole = False
    if not (whole and 0 < slot < items and len(set(columns) & set(range(history))) == len(columns)):
        raise InputError(
            f"{name_of(search)} must return None or (columns, row): one or more distinct columns from 0 to "
            f"{history - 1}, and the replacement's row from 1 to {items - 1}. It returned {answer!r}."
        )
    return columns, slot
