"""What the search kernels return (csrc/core/answer.h)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor

from cfrec_fast.ops.spans import Lists, Spans
from cfrec_fast.ops.status import Status

_ROOM_FOR_ALL = 64  # up to this size limit, short histories get as much room as long ones


@lru_cache(4)
def _even_room(users: int, max_size: int, device: torch.device) -> Tensor:
    return torch.arange(users, device=device) * max_size


@dataclass
class Answers:
    """One per user. Each has room for its largest possible set, so that a later search can replace it."""

    max_size: int
    room: Tensor
    removed: Tensor
    """From `room[u]` on, `size[u]` positions in that user's history."""
    size: Tensor
    slot: Tensor
    """Where the replacement stands among the items that the search was given."""
    lead: Tensor
    status: Tensor

    @classmethod
    def empty(cls, spans: Spans, max_size: int) -> Self:
        """Without a set for anyone."""
        answers = cls.unwritten(spans, max_size)
        answers.slot.zero_()
        answers.withdraw(slice(None))
        return answers

    @classmethod
    def unwritten(cls, spans: Spans, max_size: int) -> Self:
        """For a search kernel, which answers for every user."""
        users, device = len(spans), spans.length.device
        if max_size <= _ROOM_FOR_ALL:
            room, total = _even_room(users, max_size, device), users * max_size
        else:
            packed = Spans.packed(spans.length.clamp(max=max_size))
            room, total = packed.begin, packed.total
        size = torch.empty_like(room, dtype=torch.int32)
        return cls(
            max_size,
            room,
            removed=size.new_empty(total),
            size=size,
            slot=torch.empty_like(size),
            lead=torch.empty_like(size, dtype=torch.float32),
            status=torch.empty_like(size, dtype=torch.int8),
        )

    def __getitem__(self, which: Tensor) -> "Answers":
        per_user = (self.size[which], self.slot[which], self.lead[which], self.status[which])
        return Answers(self.max_size, self.room[which], self.removed, *per_user)

    @property
    def arguments(self) -> dict[str, Any]:
        return vars(self)

    @property
    def sets(self) -> Lists:
        return Lists(Spans(self.room, self.size.long()), self.removed)

    def replace(self, which: Tensor, others: "Answers") -> None:
        """Give these users the `others`' answers."""
        self.removed[Spans(self.room[which], others.size.long()).indices()] = others.sets.entries()[1]
        for name in ("size", "slot", "lead", "status"):
            getattr(self, name)[which] = getattr(others, name)

    def withdraw(self, which: Tensor | slice, status: Status = Status.none) -> None:
        self.size[which], self.lead[which], self.status[which] = 0, torch.nan, status
