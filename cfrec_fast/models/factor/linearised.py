"""Problems whose scores come from a torch module. The native kernels work on their tangents, as dot heads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cfrec_fast.models.factor.lookups import Forward
from cfrec_fast.models.factor.objectives import packed, row_spans
from cfrec_fast.ops import native
from cfrec_fast.ops.head import Head
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.spans import pieces

# A CPU is quickest while a batch's activations stay in its cache.
_PAIRS_PER_CALL = {"cpu": 1 << 14, "cuda": 1 << 19}


@dataclass(frozen=True)
class ModuleProblems(Problems):
    head: Forward  # type: ignore[assignment]
    own: Tensor
    """Each vector's row in the data."""

    def __getitem__(self, which: Tensor) -> Self:
        return replace(super().__getitem__(which), own=self.own[which])

    @property
    def is_quadratic(self) -> bool:
        return False

    def _batches(self, owners: Tensor, rows: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        size = _PAIRS_PER_CALL[self.device.type]
        for first in range(0, len(rows), size):
            part = owners[first : first + size]
            low, high = (int(end) for end in part.aminmax())
            yield (
                self.vectors[low : high + 1],
                self.own[low : high + 1],
                part - low,
                rows[first : first + size],
            )

    def pair_scores(self, owners: Tensor, rows: Tensor) -> Tensor:
        parts = [self.head.scores(*batch) for batch in self._batches(owners, rows)]
        return torch.cat(parts) if parts else self.vectors.new_empty(0)

    def score_all(self, count: int, among: Tensor | None) -> Tensor:
        return self.score_by_pairs(count, among)

    def tangents(self, owners: Tensor, rows: Tensor, softness: float = 0.0) -> Head:
        """A dot head with a row for each pair, which agrees with the module near the owner's vector."""
        features, bias = (
            self.vectors.new_zeros(max(1, len(rows)), self.vectors.shape[1]),
            self.vectors.new_zeros(max(1, len(rows))),
        )
        done = 0
        for vectors, own, local, others in self._batches(owners, rows):
            scores, jacobians = self.head.tangents(vectors, own, local, others, softness)
            place, done = slice(done, done + len(scores)), done + len(scores)
            features[place], bias[place] = (
                jacobians,
                scores - (jacobians * vectors.index_select(0, local)).sum(1),
            )
        return Head.dot(features, bias)

    def linearised(self, items: Tensor | None = None, softness: float = 0.0) -> tuple[Problems, Tensor]:
        """Native problems with their rows end to end, and where each one's `items` stand in their head."""
        items = self.loss.rows.new_empty(len(self), 0) if items is None else items
        own = packed(self)
        loss, owners = own.loss, row_spans(own).owners()
        lists = [loss.rows] if loss.against is None else [loss.rows, loss.against]
        of_items = torch.arange(len(self), device=self.device).repeat_interleave(items.shape[1])
        rows = torch.cat([*lists, items.flatten().clamp(min=0)])
        head = self.tangents(torch.cat([owners] * len(lists) + [of_items]), rows, softness)
        places = torch.arange(len(rows), dtype=torch.int32, device=self.device)
        first, *against, slots = places.split([len(owners)] * len(lists) + [items.numel()])
        loss = replace(loss, rows=first, against=against[0] if against else None)
        return Problems(self.vectors, own.spans, head, loss), slots.view_as(items).where(items >= 0, -1)

    def pieces(self, extra: int = 0) -> tuple[Tensor, ...]:
        """Consecutive groups whose tangents fit in memory, with `extra` more rows for each problem."""
        return pieces(self.bytes_each(extra), native.working_memory(self.device))

    def bytes_each(self, extra: int) -> Tensor:
        return 16 * self.vectors.shape[1] * (2 * self.loss.per * self.spans.length + extra)

    def natively(self, items: Tensor) -> Iterator[tuple[Tensor | slice, Problems, Tensor]]:
        for which in self.pieces(items.shape[1]):
            yield which, *self[which].linearised(items[which])

    def pair_head(self, owners: Tensor, rows: Tensor) -> tuple[Head, Tensor]:
        return self.tangents(owners, rows), torch.arange(len(rows), dtype=torch.int32, device=self.device)

    def scores(self) -> Tensor:
        """Like `jacobians`, this is for packed problems."""
        return self.linearised()[0].scores()

    def jacobians(self) -> Tensor:
        return self.linearised()[0].jacobians()

    def grams(self, out: Tensor) -> None:
        for which in self.pieces():
            self[which].linearised()[0].grams(out[int(which[0]) : int(which[-1]) + 1])

    def blank_variances(self) -> None:
        return None

    def leverage(self, destination: Tensor, out: Tensor, item_variance: Tensor | None = None) -> None:
        for which in self.pieces():
            self[which].linearised()[0].leverage(destination[self.spans[which].indices()], out)
