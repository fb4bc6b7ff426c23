"""What the kernels of csrc/core/reasons.h return, for each of the n items of each user's list."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from cfrec_fast.ops.signature import call
from cfrec_fast.ops.spans import Lists, Spans


class Named(NamedTuple):
    positions: Tensor
    """int32 [users, n, size]: in the history, strongest first, and −1 past the last."""
    falls: Tensor

    @classmethod
    def empty(cls, histories: Spans, n: int, size: int) -> Self:
        shape, device = (len(histories), n, size), histories.length.device
        positions = torch.full(shape, -1, dtype=torch.int32, device=device)
        return cls(positions, torch.zeros(shape, dtype=torch.float32, device=device))

    @property
    def sets(self) -> Lists:
        return Lists.of_padded(self.positions.flatten(0, 1))


class Stakes(NamedTuple):
    """What removing each item's reasons does."""

    surplus: Tensor
    """[users, n]: how far beyond the margin the item falls out of the list. NaN if the numbers broke down."""
    entering: Tensor
    """An item that then passes it. A kernel gives its slot in the pool."""

    @classmethod
    def none(cls, users: int, n: int, device: torch.device) -> Self:
        entering = torch.zeros(users, n, dtype=torch.int32, device=device)
        return cls(torch.zeros_like(entering, dtype=torch.float32), entering)


def strongest(influence: Tensor, histories: Spans, removable: Tensor | None, n: int, size: int) -> Named:
    """The largest positive entries of each row, in a block [n, history] for each user in turn."""
    named, start = Named.empty(histories, n, size), Spans.packed(histories.length).begin
    call(
        "strongest",
        **histories.arguments,
        start=start,
        influence=influence,
        removable=removable,
        **named._asdict(),
    )
    return named
