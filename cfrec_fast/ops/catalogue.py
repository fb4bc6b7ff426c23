"""The catalogue scan (csrc/core/catalogue.h)."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from cfrec_fast.ops.aftermath import Review
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.head import pad
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.signature import call
from cfrec_fast.ops.spans import descending

_ROUNDING = 1e-4
_SAMPLED_USERS = 1024
_ITEMS_AT_ONCE = 65_536


class ScoreBounds:
    """How high each item can score, so that the scan may stop before the long tail of a catalogue.

    With d = an item's features − the `centre` of all, and Δ = a user's vector − the `typical` one,

        score ≤ centre's score + bias + typical·d + the network's largest rise over d + ‖Δ·spread‖·‖d/spread‖

    `spread` is scaled so that ‖Δ·spread‖ is 1 for the median user, which gives each item's `bound`.
    """

    def __init__(self, users: Problems) -> None:
        self.head = head = users.head
        first = sum(head.widths[:1])
        vectors = users.vectors[:: -(-len(users) // _SAMPLED_USERS) or 1, : head.features.shape[1] - first]
        typical, self.centre = vectors.mean(0), head.features.mean(0)
        pieces, centre = head.features.split(_ITEMS_AT_ONCE), self.centre[first:]
        variance = reduce(torch.add, ((piece[:, first:] - centre).square_().sum(0) for piece in pieces))
        spread = (variance / len(head.bias)).sqrt_()
        spread = spread / ((vectors - typical) * spread).norm(dim=1).median().clamp(min=1e-10)
        low, high = head.slope_range()
        parts: list[tuple[Tensor, Tensor, Tensor]] = []
        for piece in pieces:
            lifted, linear = (piece - self.centre).tensor_split([first], 1)
            radius = (linear / spread.clamp(min=1e-15)).norm(dim=1)
            parts.append(
                (radius, (linear * typical).sum(1), torch.maximum(lifted * low, lifted * high).sum(1))
            )
        self.radius, usual, rise = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        self.bound = head.bias + (usual + rise) + self.radius
        self.rows = [head.bias, rise.add_(self.bound.abs(), alpha=_ROUNDING)] if first else [head.bias]
        """What the catalogue holds for each item after its features."""
        self.typical, self.spread = pad(typical, 32), pad(spread, 32)
        self.order = descending(self.bound)


class Catalogue:
    """The items that may be recommended, laid out for the top-K scan with the best prospects first."""

    def __init__(self, bounds: ScoreBounds, candidates: Tensor | None = None) -> None:
        head, items = bounds.head, bounds.order
        if candidates is not None:
            allowed = torch.zeros_like(items, dtype=torch.bool)
            allowed[candidates.to(items.device)] = True
            items = items[allowed[items]]
        self.head = head
        self.items = items
        self.item_at_place = pad(items.int(), 128, value=-1)
        self.place_of_item = torch.full((len(head.bias),), -1, dtype=torch.int32, device=items.device)
        self.place_of_item.put_(items, torch.arange(len(items), dtype=torch.int32, device=items.device))
        blocks, width = len(self.item_at_place) // 32, head.features.shape[1]
        self.blocks = head.features.new_empty(blocks, width + len(bounds.rows), 32)
        pieces = self.blocks.split(_ITEMS_AT_ONCE // 32), pad(items, 128).split(_ITEMS_AT_ONCE)
        for piece, own in zip(*pieces, strict=True):
            piece[:, :width] = head.features.index_select(0, own).view(len(piece), 32, width).mT
        for place, row in enumerate(bounds.rows, width):
            self.blocks[:, place] = pad(row.take(items), 128, value=-torch.inf).view(blocks, 32)
        bound = bounds.bound.take(items[::128])
        radius = pad(bounds.radius.take(items), 128).view(-1, 128).amax(1).flip(0).cummax(0).values.flip(0)
        self.arguments = {
            **head.arguments,
            "catalogue": self.blocks,
            "place_of_item": self.place_of_item,
            "item_at_place": self.item_at_place,
            "centre": bounds.centre,
            "typical": bounds.typical,
            "spread": bounds.spread,
            "ceiling": torch.stack([bound + _ROUNDING * (bound.abs() + radius) + 1e-30, radius], 1),
        }

    def top(self, users: Problems, k: int) -> tuple[Tensor, Tensor]:
        """Each user's k best items outside their history, and their scores; −1 and −∞ past the last."""
        return self._scan("top_items", users, k, {})

    def ranks(self, users: Problems, item: Tensor) -> Tensor:
        """Where each user's one item stands in that list, from 1; or 0 if it is not there."""
        return self._scan("ranks", users, 1, {"item": item.int().contiguous()})[0].view(-1).long()

    def review(self, users: Problems, k: int, item: Tensor, answers: Answers) -> Review:
        named = users.vectors.new_empty(len(users), 2)
        given = {
            "named": named,
            "item": item.contiguous(),
            "room": answers.room,
            "removed": answers.removed,
            "size": answers.size,
        }
        return Review(*self._scan("review", users, k, given), named)

    def _scan(self, kernel: str, users: Problems, k: int, more: dict[str, Any]) -> tuple[Tensor, Tensor]:
        scores = users.vectors.new_empty(len(users), k)
        items = torch.empty_like(scores, dtype=torch.int32)
        call(
            kernel,
            self.arguments,
            more,
            begin=users.spans.begin,
            length=users.spans.length,
            vectors=users.vectors,
            rows=users.loss.items,
            items=items,
            scores=scores,
        )
        return items, scores
