"""Ragged batches: each problem's stretch of one long array."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Spans:
    begin: Tensor
    length: Tensor

    @classmethod
    def of_offsets(cls, offsets: Tensor) -> Self:
        return cls(offsets[:-1], offsets.diff())

    @classmethod
    def packed(cls, length: Tensor) -> Self:
        """Spans of these lengths that follow one another without gaps."""
        return cls(length.cumsum(0).sub_(length), length)

    def __len__(self) -> int:
        return self.length.shape[0]

    def __getitem__(self, which: Tensor | slice) -> "Spans":
        return Spans(self.begin[which], self.length[which])

    @cached_property
    def total(self) -> int:
        return int(self.length.sum())

    @property
    def arguments(self) -> dict[str, Any]:
        return {"begin": self.begin, "length": self.length}

    def owners(self) -> Tensor:
        """For each entry of each span in turn, which span it is in."""
        return torch.repeat_interleave(self.length)

    def owners_of(self, indices: Tensor) -> Tensor:
        """Which span holds each of these places in the long array. The spans must follow one another."""
        return torch.searchsorted(self.begin.contiguous(), indices, right=True) - 1

    def indices(self, owners: Tensor | None = None) -> Tensor:
        """For each entry of each span in turn, where it lies in the long array. `owners` saves work."""
        shift = self.begin - Spans.packed(self.length).begin
        shifts = shift.index_select(0, self.owners() if owners is None else owners)
        return shifts.add_(torch.arange(shifts.shape[0], device=shifts.device))
