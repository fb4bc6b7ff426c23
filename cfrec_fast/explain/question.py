"""What is asked about a batch of users, as tensors, and the form in which every method answers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import limits
from cfrec_fast.errors import InputError
from cfrec_fast.models.audience import Audience
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.models.users import ALL_ITEMS, Candidates, UserBatch
from cfrec_fast.ops.answers import Answers

DEFAULT_TOP_N = 10


@dataclass
class Question:
    """Why is the first item first; or why is `item` in the `top_n`; or why is `target` not first."""

    users: UserBatch
    candidates: Candidates = ALL_ITEMS
    removable: Tensor | None = None
    """A bool for each of all interactions."""
    item: Tensor | None = None
    """int32 like `target`. −1 stands for the user's first item."""
    top_n: int | None = None
    target: Tensor | None = None

    def __len__(self) -> int:
        return self.users.rows.shape[0]

    def __getitem__(self, which: Tensor) -> Self:
        names = ("users", "candidates", "item", "target")
        return replace(
            self, **{name: part[which] for name in names if (part := getattr(self, name)) is not None}
        )


def questions_of(
    audience: Audience, *, item: Any, top_n: Any, target: Any, removable: Any, candidates: Any
) -> Iterator[tuple[np.ndarray, Question]]:
    """One question for each kind and length of list that is asked about, and its users' positions."""
    whole = Question(audience.batch, audience.candidates(candidates), audience.removable(removable))
    if item is None and top_n is None and target is None:
        yield np.arange(len(audience.rows)), whole
        return
    items = audience.one_each("item", item, audience.data.item_rows)
    targets = audience.one_each("target", target, audience.data.item_rows)
    lengths = audience.one_each("top_n", top_n, _list_lengths)
    lengths[(lengths < 0) & (items >= 0)] = DEFAULT_TOP_N
    if ((targets >= 0) & (lengths > 0)).any():
        raise InputError(
            "target= asks why an item is not first, and item= and top_n= why one is in the list. "
            "Ask one at a time."
        )
    kinds = np.where(targets >= 0, 0, lengths)
    for kind in np.unique(kinds).tolist() or [-1]:
        own = np.flatnonzero(kinds == kind)
        question = whole if len(own) == len(whole) else whole[as_tensor(own, audience.device)]
        named = as_tensor((items if kind else targets)[own].astype(np.int32), audience.device)
        if kind >= 0:
            question = replace(question, item=named, top_n=kind) if kind else replace(question, target=named)
        yield own, question


def _list_lengths(given: Any) -> np.ndarray:
    lengths = np.atleast_1d(given)
    for each in (np.unique(lengths) if (lengths.dtype.kind, lengths.ndim) == ("i", 1) else lengths).tolist():
        limits.check("top_n", each)
    return lengths.astype(int)


@dataclass
class Outcome:
    item: Tensor
    """int32 item rows like `replacement`, and −1 where there is none."""
    replacement: Tensor
    answers: Answers
    details: dict[str, Tensor] = field(default_factory=dict)
    """Further columns of the result, by their names there. What is NaN, or an integer 0, is unknown."""

    @classmethod
    def unanswered(cls, question: Question, item: Tensor, max_size: int) -> Self:
        return cls(item, torch.full_like(item, -1), Answers.empty(question.users.spans, max_size))

    def __getitem__(self, which: Tensor) -> "Outcome":
        details = {name: column[which] for name, column in self.details.items()}
        return Outcome(self.item[which], self.replacement[which], self.answers[which], details)

    def replace(self, which: Tensor, others: "Outcome") -> None:
        self.replacement[which] = others.replacement
        self.answers.replace(which, others.answers)
        for name, column in others.details.items():
            self.details.setdefault(name, column.new_zeros(len(self.item)))[which] = column


def item_in_slot(items: Tensor, answers: Answers) -> Tensor:
    return items.gather(1, answers.slot.long().unsqueeze(1)).view(-1)
