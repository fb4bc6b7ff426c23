"""What is asked about a batch of users, as tensors, and the form in which every method answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.catalogue import Catalogue
from cfrec_fast.ops.problems import Problems


@dataclass(frozen=True)
class Question:
    """Why is the first item first; or why is `item` in the `top_n`; or why is `target` not first."""

    users: Tensor
    """Rows of the model's users or, if `folded_in`, of the histories given."""
    problems: Problems
    catalogue: Catalogue
    folded_in: bool = False
    removable: Tensor | None = None
    """A bool for each of all interactions."""
    item: Tensor | None = None
    top_n: int | None = None
    target: Tensor | None = None

    def __len__(self) -> int:
        return self.users.shape[0]

    def __getitem__(self, which: Tensor) -> Self:
        per_user = {
            name: value[which]
            for name in ("users", "problems", "item", "target")
            if (value := getattr(self, name)) is not None
        }
        return replace(self, **per_user)

    def parts(self, most_users: int, most_interactions: int) -> Iterator[Self]:
        """Consecutive batches within about these bounds."""
        spans = self.problems.spans
        if len(self) == 1 or (len(self) <= most_users and spans.total <= most_interactions):
            yield self
            return
        shares = (spans.length / most_interactions).clamp(min=1 / most_users).double().cumsum(0).long()
        sizes = shares.unique_consecutive(return_counts=True)[1]
        for which in torch.arange(len(self), device=self.users.device).split(sizes.tolist()):
            yield self[which]


@dataclass
class Outcome:
    item: Tensor
    """int32 item rows like `replacement`, and −1 where there is none."""
    replacement: Tensor
    answers: Answers
    certified: Tensor | None = None

    def __getitem__(self, which: Tensor) -> "Outcome":
        return Outcome(self.item[which], self.replacement[which], self.answers[which])

    def replace(self, which: Tensor, others: "Outcome") -> None:
        self.replacement[which] = others.replacement
        self.answers.replace(which, others.answers)


def item_in_slot(items: Tensor, answers: Answers) -> Tensor:
    return items.gather(1, answers.slot.long().unsqueeze(1)).view(-1)


def newcomers(items: Tensor, known: Tensor) -> Tensor:
    """Which of each user's `items` are not among that user's `known` ones."""
    known = known.sort().values
    nearest = known.gather(1, torch.searchsorted(known, items).clamp(max=known.shape[1] - 1))
    return (nearest != items) & (items >= 0)
