"""What item-item models share: each item of the history adds its row of a weight matrix to the scores.

Items with the same score rank in the order of their IDs. Nothing here takes time or memory in proportion to
the catalogue if the matrix is sparse, but `score_all`.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.base import Model, Weights
from cfrec_fast.models.rows import Rows
from cfrec_fast.models.users import ALL_ITEMS, Candidates, UserBatch
from cfrec_fast.ops import native
from cfrec_fast.ops.additive import TILE, ItemWeights, lists, sums_width
from cfrec_fast.ops.records import altered
from cfrec_fast.ops.signature import call
from cfrec_fast.ops.spans import Lists, Spans


class AdditiveModel(Model):
    """score = x @ weights, where x holds the history's values or, if `binary`, 1 for each positive one."""

    binary: bool

    @property
    def reads_values(self) -> bool:
        return not self.binary

    def users(self, device: torch.device, weights: Weights | None = None) -> "AdditiveBatch":
        matrix = ItemWeights(weights or self.scoring_weights(device), self.data.n_items, self.binary)
        return AdditiveBatch.of(matrix, self.data, device)


@dataclass(frozen=True)
class AdditiveBatch(UserBatch):
    values: Tensor
    matrix: ItemWeights
    removed: Lists | None = None
    """Positions in each history."""
    refits: bool = False
    """Whether EASE is fitted again without them, for each user alone."""
    sums: tuple[Tensor, Tensor] | None = field(default=None, repr=False)
    """Scores with nothing removed, and each user's row of them."""

    @classmethod
    def of(cls, matrix: ItemWeights, data: Interactions, device: torch.device) -> Self:
        spans, items, values, _ = Rows.of(data, device).by_user
        return cls(data, torch.arange(data.n_users, device=device), spans, items, values, matrix)

    def __getitem__(self, which: Tensor) -> Self:
        removed = None if self.removed is None else self.removed[which]
        sums = self.sums and (self.sums[0], self.sums[1][which])
        return altered(self, rows=self.rows[which], spans=self.spans[which], removed=removed, sums=sums)

    def without(self, sets: Lists) -> Self:
        return altered(self, removed=sets, refits=False)

    def fold_in(self, histories: Interactions) -> Self:
        return self.of(self.matrix, histories, self.device)

    @property
    def reads_values(self) -> bool:
        return not self.matrix.binary

    def summed(self) -> Self:
        """The same users, for asking about several times. Dense scores are kept, if they fit."""
        shape = len(self), sums_width(self.matrix.count)
        fits = 4 * shape[0] * shape[1] <= 2 * native.working_memory(self.device)
        if self.sums or self.matrix.is_sparse or self.matrix.count < TILE or not fits:
            return self
        sums = self.values.new_empty(shape)
        call("item_sums", **self._model_arguments(), sums=sums)
        return altered(self, sums=(sums, self.positions))

    def arguments(self, candidates: Candidates = ALL_ITEMS) -> dict[str, Any]:
        sums, row = self.sums or (None, None)
        allowed = lists("allowed", self._allowed(candidates))
        return {**self._model_arguments(), "sums": sums, "sums_row": row, **allowed}

    def look(
        self, k: int, candidates: Candidates, named: Lists | None, ranks: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        removed, named = (None if each is None else _packed(each) for each in (self.removed, named))
        items, scores = self.items.new_empty(len(self), k), self.values.new_empty(len(self), k)
        of_named = scores.new_empty(0 if named is None else len(named.values))
        asked = lists("removed", removed) | lists("named", named) | self.arguments(candidates)
        call("item_look", **asked, top_items=items, top_scores=scores, named_scores=of_named, ranks=ranks)
        return items, scores, of_named

    def top(self, k: int, candidates: Candidates = ALL_ITEMS) -> tuple[Tensor, Tensor]:
        return self.look(k, candidates, None)[:2]

    def scan(self, k: int, among: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.top(k, Candidates(among))

    def ranks(self, items: Tensor, candidates: Candidates = ALL_ITEMS) -> Tensor:
        ranks = torch.zeros_like(self.rows)
        self.look(0, candidates, Lists.packed((items >= 0).long(), items[items >= 0]), ranks)
        return ranks

    def scores(self, items: Tensor) -> Tensor:
        named = Lists.packed(torch.full_like(self.rows, items.shape[1]), items.flatten().clamp(min=0))
        return self.look(0, ALL_ITEMS, named)[2].view_as(items).where(items >= 0, -torch.inf)

    def pair_scores(self, owners: Tensor, items: Tensor) -> Tensor:
        owners, order = owners.sort(stable=True)
        asked, counts = owners.unique_consecutive(return_counts=True)
        scores = self[asked].look(0, ALL_ITEMS, Lists.packed(counts, items[order]))[2]
        return torch.empty_like(scores).index_copy_(0, order, scores)

    def score_all(self, among: Tensor | None = None) -> Tensor:
        return self.scores(torch.arange(self.matrix.count, device=self.device).expand(len(self), -1))

    def _model_arguments(self) -> dict[str, Any]:
        own = {
            "had": self.items,
            "values": self.values,
            "diagonal": self.matrix.diagonal if self.refits else None,
        }
        return self.matrix.arguments | self.spans.arguments | own

    def _allowed(self, candidates: Candidates) -> Lists | None:
        """A list for each user, of length −1 where all items are allowed."""
        shared, own = candidates.shared, candidates.own
        usual = -1 if shared is None else len(shared)
        if own is None or candidates.has_own is None:
            spans = Spans(torch.zeros_like(self.rows), torch.full_like(self.rows, usual))
            return None if shared is None else Lists(spans, shared)
        own = _packed(own)
        begin = own.spans.begin.where(candidates.has_own, len(own.values))
        spans = Spans(begin, own.length.where(candidates.has_own, usual))
        return Lists(spans, own.values if shared is None else torch.cat([own.values, shared]))


def _packed(given: Lists) -> Lists:
    return Lists.packed(given.length, given.entries()[1])
