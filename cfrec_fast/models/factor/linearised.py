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
        return in_pieces(self, 2 * self.loss.per * self.spans.length + extra)

    def scores(self) -> Tensor:
        """Like `jacobians`, this is for packed problems."""
        return self.linearised()[0].scores()

    def jacobians(self) -> Tensor:
        return self.linearised()[0].jacobians()

    def grams(self, out: Tensor) -> None:
        for which in self.pieces():
            self[which].linearised()[0].grams(out[int(which[0]) : int(which[-1]) + 1])

    def leverage(self, destination: Tensor, out: Tensor, item_variance: Tensor | None = None) -> None:
        for which in self.pieces():
            self[which].linearised()[0].leverage(destination[self.spans[which].indices()], out)


def in_pieces(problems: Problems, rows: Tensor) -> tuple[Tensor, ...]:
    """Consecutive groups that fit in memory, if each problem needs this many `rows` of Jacobians."""
    most = native.working_memory(problems.device) // (16 * problems.vectors.shape[1])
    sizes = (rows.cumsum(0) // most).unique_consecutive(return_counts=True)[1]
    return torch.arange(len(problems), device=problems.device).split(sizes.tolist() or [0])


def pool_scores(problems: Problems, vectors: Tensor, pool: Tensor) -> Tensor:
    owners = torch.arange(len(pool), device=pool.device).repeat_interleave(pool.shape[1])
    scores = replace(problems, vectors=vectors).pair_scores(owners, pool.flatten().clamp(min=0))
    return scores.view_as(pool).where(pool >= 0, -torch.inf)


class ModuleCatalogue:
    """As `Catalogue`, by the module's own forward pass."""

    def __init__(self, items: Tensor, n_items: int) -> None:
        self.items = items
        self.place_of_item = torch.full((n_items,), -1, dtype=torch.int32, device=items.device)
        self.place_of_item[items] = torch.arange(len(items), dtype=torch.int32, device=items.device)

    def top(self, users: ModuleProblems, k: int) -> tuple[Tensor, Tensor]:
        count, device = len(self.items), users.device
        items = torch.full((len(users), k), -1, dtype=torch.int32, device=device)
        best = users.vectors.new_full((len(users), k), -torch.inf)
        abreast = max(1, 16 * _PAIRS_PER_CALL[device.type] // max(1, count))
        owners, rows = (
            torch.arange(abreast, device=device).repeat_interleave(count),
            self.items.repeat(abreast),
        )
        for which in torch.arange(len(users), device=device).split(abreast) if count else ():
            part, pairs = users[which], len(which) * count
            scores = part.pair_scores(owners[:pairs], rows[:pairs]).view(len(which), count)
            had = self.place_of_item[part.loss.items[part.spans.indices()]]
            scores[part.spans.owners()[had >= 0], had[had >= 0]] = -torch.inf
            values, places = scores.topk(min(k, count))
            best[which, :count] = values
            items[which, :count] = self.items[places].int().where(values > -torch.inf, -1)
        return items, best
