"""A LightGCN's users. Each is alone in changing the graph: the others keep their edges."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models.history.base import HistoryBatch
from cfrec_fast.ops import native
from cfrec_fast.ops.graph import Changes, Graph
from cfrec_fast.ops.precision import full_precision
from cfrec_fast.ops.spans import Lists, pieces

_BYTES_PER_EDGE = 96


@dataclass(frozen=True)
class GraphBatch(HistoryBatch):
    joins: bool = False
    """Whether the users are new: each one's edges are added to the graph, with a zero row of their own."""

    @property
    def graph(self) -> Graph:
        return Graph(self.weights, self.model.data.n_users + 1)

    @property
    def nodes(self) -> Tensor:
        return torch.full_like(self.rows, self.graph.new_user) if self.joins else self.rows.contiguous()

    @property
    def is_changed(self) -> bool:
        return self.joins or self.removed is not None

    def fold_in(self, histories: Interactions) -> Self:
        if self.reads_values:
            require_weights(histories)
        return replace(super().fold_in(histories), joins=True)

    def scores(self, items: Tensor) -> Tensor:
        if not self.is_changed:
            return super().scores(items)
        return self.propagated(items.clamp(min=0).int().contiguous()).where(items >= 0, -torch.inf)

    def pair_scores(self, owners: Tensor, items: Tensor) -> Tensor:
        if self.is_changed:
            return super().pair_scores(owners, items)
        final, at_once = (
            self.graph.final,
            native.working_memory(self.device) // (12 * self.graph.final.shape[1]),
        )
        pairs = zip(
            self.rows[owners].split(at_once), (items + self.graph.first_item).split(at_once), strict=True
        )
        return torch.cat([(final[user] * final[item]).sum(1) for user, item in pairs])

    def propagated(self, wanted: Tensor | None = None) -> Tensor:
        """The scores of each user's row of `wanted` items, or of all."""
        graph = self.graph
        if not self.is_changed and wanted is None:
            with full_precision():
                return graph.final[self.rows] @ graph.final[graph.first_item :].T
        edges = self.spans.length if self.joins or self.removed is None else self.removed.length
        parts = pieces(_BYTES_PER_EDGE * edges, native.working_memory(self.device))
        if len(parts) == 1:
            return graph.scores(self._changes(), wanted)
        return torch.cat(
            [graph.scores(self[own]._changes(), None if wanted is None else wanted[own]) for own in parts]
        )

    def amplification(self) -> Tensor | float:
        return 1.0 if self.joins else self.graph.amplification(self._changes())

    def _changes(self) -> Changes:
        if self.joins:
            owners = self.spans.owners()
            edges = self.spans.indices(owners)
            if self.removed is not None:
                kept = (~self.removed.mask(self.spans)).nonzero()[:, 0]
                owners, edges = owners[kept], edges[kept]
        else:  # An edge that is named twice goes once, and the order of a set must not reach the rounding.
            assert self.removed is not None
            named = (self.removed.spans.owners() * len(self.items) + self.removed.within(self.spans)).unique()
            owners, edges = named // len(self.items), named % len(self.items)
        weights = self.values[edges] if self.reads_values else self.values.new_ones(len(edges))
        items = Lists.packed(owners.bincount(minlength=len(self)), self.items.index_select(0, edges))
        return Changes(self.nodes, items, weights if self.joins else -weights)


def require_weights(data: Interactions) -> None:
    if (least := data.values.min(initial=0)) < 0:
        raise InputError(
            f"With binary=False the values weigh the edges, so they cannot be negative, but one is {least:g}."
        )
