"""The users of a model that reads their latest events in order."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.base import Weights
from cfrec_fast.models.history.base import HistoryBatch
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.ops.spans import Lists, Spans


@dataclass(frozen=True)
class SequenceBatch(HistoryBatch):
    """A removed item loses all of its events, and older ones move up into the window."""

    length: int = 0
    events: Lists = None  # type: ignore[assignment]
    """For each row of `data`, oldest first: the interaction of each event."""
    repeats: Tensor = None  # type: ignore[assignment]
    """How many events each interaction has."""

    @classmethod
    def of(cls, model: Any, weights: Weights, data: Interactions, device: torch.device) -> Self:
        offsets, own = (as_tensor(each, device) for each in data.events)
        events, repeats = Lists(Spans.of_offsets(offsets), own), own.bincount(minlength=len(data))
        return replace(
            super().of(model, weights, data, device), length=model.length, events=events, repeats=repeats
        )

    def sequences(self) -> Tensor:
        """int64 [users, length]: item rows, oldest first, padded on the left with −1."""
        owners, columns, interactions = self.window()
        sequences = self.rows.new_full((len(self), self.length), -1)
        sequences[owners, columns] = self.items[interactions].long()
        return sequences

    def window(self) -> tuple[Tensor, Tensor, Tensor]:
        """Of each event that the model reads: its user, its column and its interaction."""
        whole, reach = self.as_read().spans, torch.full_like(self.rows, self.length)
        if self.removed is not None:
            reach.index_add_(0, self.removed.spans.owners(), self.repeats[self.removed.within(self.spans)])
        reach = reach.minimum(whole.length)
        owners, own = Lists(Spans(whole.begin + whole.length - reach, reach), self.events.values).entries()
        if self.removed is not None:
            kept = ~self.removed.mask(self.spans)[self.places(owners, own)]
            owners, own = owners[kept], own[kept]
        ends = owners.bincount(minlength=len(self)).cumsum(0)
        columns = torch.arange(self.length, self.length + len(own), device=self.device) - ends[owners]
        inside = columns >= 0
        return owners[inside], columns[inside], own[inside]

    def places(self, owners: Tensor, interactions: Tensor) -> Tensor:
        """Where these interactions stand in the histories of the batch, end to end."""
        return interactions + (Spans.packed(self.spans.length).begin - self.spans.begin)[owners]

    def as_read(self) -> Lists:
        return self.events[self.rows]

    def recency(self) -> Tensor:
        owners, columns, interactions = self.window()
        recency = columns.new_zeros(self.spans.total)
        return recency.scatter_reduce_(0, self.places(owners, interactions), columns + 1, "amax")
