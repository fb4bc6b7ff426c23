"""The kernels of LightGCN (csrc/core/propagation.h and own_sum.h), and their signatures.

In shapes: N nodes, E edges in both directions, H layers with the 0th, D the padded size of a vector, B trials
or users, R their edges, K items for each.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cfrec_fast.ops.kernels import SPANS, SPANS_RULE, array, flags, floats, ints, longs
from cfrec_fast.ops.signature import Arguments, Rule, Sizes, call, define
from cfrec_fast.ops.spans import Lists, Spans

_EMPTY = 1e-12
"""The share of a degree that rounding may leave once all edges are gone."""


class Changes(NamedTuple):
    """For each trial: a user's node, and the edges that it gains or loses."""

    user: Tensor
    items: Lists
    """Item rows, end to end, none of them twice in a trial."""
    weights: Tensor
    """Beside `items.values`. Negative for an edge that goes."""


@dataclass(frozen=True)
class Graph:
    """The nodes are the users, then one without edges and with zero rows for a new user, then the items."""

    tensors: Mapping[str, Tensor]
    first_item: int

    @property
    def new_user(self) -> int:
        return self.first_item - 1

    @property
    def final(self) -> Tensor:
        return self.tensors["layers"][0]

    def _arguments(self, *names: str) -> dict[str, Any]:
        named = {name: self.tensors[name] for name in ("layers", "table", "alpha", *names)}
        return {**named, "first_item": self.first_item}

    def scores(self, changes: Changes, wanted: Tensor | None = None) -> Tensor:
        """Exact. Of each trial's row of `wanted` items, or of all."""
        spans, ends = changes.items.spans, changes.items.values + self.first_item
        weights = changes.weights.double()
        user_root, user_stretch = self._roots(changes.user, spans.sums(weights))
        root, stretch = self._roots(ends, weights)
        link = weights.mul_(root).mul_(user_root.repeat_interleave(spans.length)).float()
        columns = len(self.final) - self.first_item if wanted is None else wanted.shape[1]
        scores = self.final.new_empty(len(spans), columns)
        call(
            "propagate_change",
            **self._arguments("offsets", "neighbours", "strengths"),
            **spans.arguments,
            user=changes.user,
            user_stretch=user_stretch,
            ends=ends,
            stretch=stretch,
            link=link,
            wanted=wanted,
            scores=scores,
        )
        return scores

    def amplification(self, changes: Changes) -> Tensor:
        """Of the rounding in `scores`. What remains of a sum is a difference, scaled to the new degrees."""
        spans, weights = changes.items.spans, changes.weights.double()
        _, of_user = self._roots(changes.user, spans.sums(weights))
        _, of_items = self._roots(changes.items.values + self.first_item, weights)
        of_item = torch.segment_reduce(of_items, "max", lengths=spans.length, unsafe=True, initial=0)
        return (1 + of_user.clamp(min=0)) * (1 + of_item)

    def _roots(self, nodes: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
        """1 / √degree, and by what share the change raises it. A node without edges may have any."""
        before = self.tensors["degrees"].index_select(0, nodes)
        root, after = before.rsqrt().masked_fill_(before == 0, 1), before + change
        return root, after.rsqrt().div_(root).masked_fill_(after <= _EMPTY * before, 0).sub_(1).float()

    def removal_order(self, histories: Spans, width: int, **goal: Any) -> tuple[Tensor, Tensor]:
        """Positions to remove in turn, and −1 past the last; and how many of them seem to be enough."""
        order = torch.empty(len(histories), width, dtype=torch.int32, device=self.final.device)
        enough = order.new_empty(len(histories))
        call(
            "own_sum",
            **self._arguments("degrees"),
            **histories.arguments,
            **goal,
            removals=order,
            enough=enough,
        )
        return order, enough


def _items(sizes: Sizes) -> int:
    return sizes["N"] - sizes["first_item"]


_LAYERS: Arguments = {
    "layers": floats("H", "N", "D"),
    "table": floats("N", "D"),
    "alpha": floats("H"),
    "first_item": int,
    **SPANS,
    "user": longs("B", least=0, below="first_item"),
}
_RULES: list[Rule] = [
    (
        lambda s: s["H"] > 1 and s["D"] % 32 == 0 and 0 < s["first_item"] < s["N"],
        "there must be a layer, a user and an item, and vectors must be padded to 32",
    ),
    SPANS_RULE,
]

define(
    "propagate_change",
    {
        **_LAYERS,
        "neighbours": ints("E", least=0, below="N"),
        "strengths": floats("E"),
        "offsets": longs(lambda s: s["N"] + 1, least=0, below=lambda s: s["E"] + 1),
        "user_stretch": floats("B"),
        "ends": ints("R", least=0, below="N"),
        "stretch": floats("R"),
        "link": floats("R"),
        "wanted": ints("B", "K", least=0, below=_items, optional=True),
        "scores": floats("B", lambda s: s.get("K", _items(s)), written=True),
    },
    _RULES,
    ragged=False,
)
define(
    "own_sum",
    {
        **_LAYERS,
        "degrees": array(torch.float64, "N"),
        "items": ints("R", least=0, below=_items),
        "values": floats("R", optional=True),
        "joins": bool,
        "removable": flags("R"),
        "removed": ints("B", "S", least=-1, below="R"),
        "pool": ints("B", "K", least=-1, below=_items),
        "scores": floats("B", "K"),
        "focus": longs("B", least=0, below="K"),
        "need": int,
        "targeted": bool,
        "room": longs("B", least=0, below=lambda s: s["W"] + 1),
        "reach": float,
        "removals": ints("B", "W", written=True),
        "enough": ints("B", written=True),
    },
    _RULES,
)
