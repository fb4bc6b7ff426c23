"""Ragged batches: each problem's stretch of one long array. A single one has shortcuts, for services."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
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
        return cls(
            torch.zeros_like(length) if length.shape[0] == 1 else length.cumsum(0).sub_(length), length
        )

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
        if self.length.is_cpu:  # torch would wake its threads even for two spans
            return torch.from_numpy(np.arange(len(self)).repeat(self.length.numpy()))
        return torch.repeat_interleave(self.length)

    def owners_of(self, indices: Tensor) -> Tensor:
        """Which span holds each of these places in the long array. The spans must follow one another."""
        return torch.searchsorted(self.begin.contiguous(), indices, right=True) - 1

    def indices(self, owners: Tensor | None = None) -> Tensor:
        """For each entry of each span in turn, where it lies in the long array. `owners` saves work."""
        if self.length.shape[0] == 1:
            return torch.arange(first := int(self.begin), first + int(self.length), device=self.begin.device)
        shift = self.begin - Spans.packed(self.length).begin
        shifts = shift.index_select(0, self.owners() if owners is None else owners)
        return shifts.add_(torch.arange(shifts.shape[0], device=shifts.device))

    def sums(self, values: Tensor) -> Tensor:
        """Of `values`, which hold the spans end to end. Unlike `index_add`, it is reproducible on a GPU."""
        return torch.segment_reduce(values, "sum", lengths=self.length, unsafe=True)


@dataclass(frozen=True)
class Lists:
    """A list for each of a batch, such as the positions in a history that are removed."""

    spans: Spans
    values: Tensor

    @classmethod
    def packed(cls, length: Tensor, values: Tensor) -> Self:
        return cls(Spans.packed(length), values)

    @classmethod
    def of_padded(cls, matrix: Tensor) -> Self:
        """From rows that end in −1."""
        begin = torch.arange(len(matrix), device=matrix.device) * matrix.shape[1]
        return cls(Spans(begin, (matrix >= 0).sum(1)), matrix.flatten())

    @classmethod
    def of_mask(cls, named: Tensor, histories: Spans) -> Self:
        """The reverse of `mask`. The histories must follow one another."""
        places = named.nonzero()[:, 0]
        owners = histories.owners_of(places)
        return cls.packed(owners.bincount(minlength=len(histories)), places - histories.begin[owners])

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, which: Tensor) -> "Lists":
        return Lists(self.spans[which], self.values)

    @property
    def length(self) -> Tensor:
        return self.spans.length

    def entries(self) -> tuple[Tensor, Tensor]:
        """All lists end to end: which list each entry is in, and its value."""
        owners = self.spans.owners()
        return owners, self.values.index_select(0, self.spans.indices(owners))

    def within(self, histories: Spans) -> Tensor:
        """For lists of positions in `histories`: all of them, as indices into the array that those span."""
        owners, positions = self.entries()
        return histories.begin.index_select(0, owners).add_(positions)

    def mask(self, histories: Spans) -> Tensor:
        """For the same: whether each entry of the histories, end to end, is named."""
        named = torch.zeros(histories.total, dtype=torch.bool, device=self.values.device)
        return named.index_fill_(0, self.within(Spans.packed(histories.length)), True)


def ascending(keys: Tensor) -> Tensor:
    """A stable `argsort` of int64 keys, where the largest times their number is under 2⁶².

    On a CPU, NumPy's vectorised sort of the keys with their positions takes a tenth of torch's time.
    """
    if not keys.is_cpu:
        return keys.argsort(stable=True)
    bits = keys.shape[0].bit_length()
    packed = keys.numpy() << bits | np.arange(keys.shape[0])
    packed.sort()
    return torch.from_numpy(packed & (1 << bits) - 1)


def descending(values: Tensor) -> Tensor:
    """The same for float32 values, from the largest down."""
    words = (values + 0.0).view(torch.int32)  # which turns −0 into 0
    return ascending((words >> 31).bitwise_and_(2**31 - 1).bitwise_xor_(words).long().neg_())


def places_among(owners: Tensor) -> Tensor:
    """For ascending `owners`: where each entry stands among those of its owner."""
    return torch.arange(len(owners), device=owners.device) - torch.searchsorted(owners, owners)


def pieces(costs: Tensor, budget: float) -> tuple[Tensor, ...]:
    """Consecutive groups of positions, each of which costs about `budget` at most."""
    if costs.sum() < budget:
        return (torch.arange(len(costs), device=costs.device),)
    sizes = (costs.double().cumsum(0) // budget).unique_consecutive(return_counts=True)[1]
    return torch.arange(len(costs), device=costs.device).split(sizes.tolist() or [0])
