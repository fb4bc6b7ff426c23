"""What all models that read a history share. A new one states its weights and `score`."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.base import Model, Weights
from cfrec_fast.models.rows import Rows
from cfrec_fast.models.users import Candidates, Objective, UserBatch
from cfrec_fast.ops.spans import Lists


class HistoryModel(Model):
    @abstractmethod
    def score(self, users: "HistoryBatch") -> Tensor:
        """float32 [users, items], from `users.weights` and `users.matrix()`, on the users' device."""

    def slopes(self, users: "HistoryBatch", objective: Objective) -> Tensor | None:
        """See `UserBatch.slopes`."""
        return None

    def users(self, device: torch.device, weights: Weights | None = None) -> "HistoryBatch":
        return HistoryBatch.of(self, weights or self.scoring_weights(device), self.data, device)


@dataclass(frozen=True)
class HistoryBatch(UserBatch):
    values: Tensor
    model: HistoryModel
    weights: Weights
    removed: Lists | None = None
    """Positions in each history."""

    @classmethod
    def of(cls, model: HistoryModel, weights: Weights, data: Interactions, device: torch.device) -> Self:
        spans, items, values, _ = Rows.of(data, device).by_user
        return cls(data, torch.arange(data.n_users, device=device), spans, items, values, model, weights)

    def __getitem__(self, which: Tensor) -> Self:
        removed = None if self.removed is None else self.removed[which]
        return replace(self, rows=self.rows[which], spans=self.spans[which], removed=removed)

    def without(self, sets: Lists) -> Self:
        return replace(self, removed=sets)

    def fold_in(self, histories: Interactions) -> Self:
        return self.of(self.model, self.weights, histories, self.device)

    def matrix(self) -> Tensor:
        """[users, items]: the value of each interaction that remains, and 0 elsewhere."""
        owners = self.spans.owners()
        own = self.spans.indices(owners)
        matrix = self.values.new_zeros(len(self), self.data.n_items)
        matrix[owners, self.items[own]] = self.values[own]
        if self.removed is not None:
            matrix[self.removed.spans.owners(), self.items[self.removed.within(self.spans)]] = 0
        return matrix

    @cached_property
    def _scores(self) -> Tensor:
        return self.model.score(self)

    def score_all(self, among: Tensor | None = None) -> Tensor:
        return self._scores

    @property
    def reads_values(self) -> bool:
        return self.model.reads_values

    def slopes(self, objective: Objective) -> Tensor | None:
        return self.model.slopes(self, objective)

    def look(self, k: int, candidates: Candidates, named: Lists) -> tuple[Tensor, Tensor, Tensor]:
        """Piece by piece, so that the model runs once for each user."""
        parts = (UserBatch.look(part, k, candidates[own], named[own]) for own, part in self.dense_pieces())
        items, scores, of_named = map(torch.cat, zip(*parts, strict=True))
        return items, scores, of_named
