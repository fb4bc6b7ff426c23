"""Ragged rows as padded batches of similar length."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

BUCKET_RATIO = 1.3


def budget(device: torch.device) -> int:
    """Floats in a batch's largest tensor: a CPU wants it in cache, a GPU wants few launches."""
    return 2**29 if device.type == "cuda" else 2**21


@contextmanager
def flushed_subnormals() -> Iterator[None]:
    """Weight decay drives whole tables towards zero, where a CPU's arithmetic can be slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Bucket(NamedTuple):
    owners: Tensor  # [batch]
    rows: Tensor  # [batch, length]: positions among all ratings
    partners: Tensor
    values: Tensor
    real: Tensor  # false in the padding


class Ragged(NamedTuple):
    """CSR: each owner (a user or an item) has its partners and their ratings."""

    offsets: Tensor
    partners: Tensor
    values: Tensor

    @classmethod
    def by_user(cls, data, device: torch.device) -> Self:
        return cls(*(torch.as_tensor(a, device=device) for a in (data.offsets, data.items, data.values)))

    def owners(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff().int(), output_size=len(self.partners))

    def transposed(self, n_partners: int, needed: Tensor | None = None) -> "Ragged":
        """The same ratings by partner, or only those of the `needed` partners."""
        owners, partners, values = self.owners(), self.partners, self.values
        if needed is not None:
            wanted = torch.zeros(n_partners, dtype=torch.bool, device=needed.device).index_fill_(0, needed, 1)
            kept = wanted.index_select(0, partners).nonzero()[:, 0]
            owners, partners, values = (column.index_select(0, kept) for column in (owners, partners, values))
        partners, order = partners.sort(stable=True)
        starts = torch.arange(n_partners + 1, dtype=partners.dtype, device=partners.device)
        return Ragged(torch.searchsorted(partners, starts), owners[order], values[order])

    def buckets(self, floats_per_row: int, floats_per_owner: int) -> Iterator[Bucket]:
        """Every owner that has a rating, once, longest first."""
        device = self.offsets.device
        lengths, owners = self.offsets.diff().sort(descending=True)
        falling = -lengths.cpu().numpy()
        start = 0
        while start < len(falling) and (longest := int(-falling[start])):
            similar = int(np.searchsorted(falling, -longest / BUCKET_RATIO, side="right"))
            fitting = budget(device) // max(longest * floats_per_row, floats_per_owner)
            batch = slice(start, min(similar, start + max(fitting, 1)))
            steps = torch.arange(longest, device=device)
            real = steps < lengths[batch, None]
            rows = self.offsets[owners[batch], None] + steps * real
            yield Bucket(owners[batch], rows, self.partners.take(rows), self.values.take(rows), real)
            start = batch.stop


def gather(table: Tensor, rows: Tensor) -> Tensor:
    return torch.nn.functional.embedding(rows, table)


def solve_shifted(grams: Tensor, shifts: Tensor, right: Tensor) -> Tensor:
    """(gram + shift·I)⁻¹ right, for grams [..., n, n], shifts [...] and right [..., n]."""
    systems = grams.expand(*right.shape, -1).clone(memory_format=torch.contiguous_format)
    systems.diagonal(dim1=-2, dim2=-1).add_(shifts[..., None])
    factor = torch.linalg.cholesky_ex(systems.mT).L  # symmetric, and LAPACK wants it by column
    half = torch.linalg.solve_triangular(factor, right[..., None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
