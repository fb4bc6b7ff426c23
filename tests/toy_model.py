"""A model of a new kind in one file, as docs/architecture.md describes it."""

import torch

from cfrec_fast.models.history.base import HistoryModel


class Loudest(HistoryModel):
    """An item scores as much as the two strongest ties that it has to the history. Nothing adds up."""

    kind = "loudest"

    @property
    def settings(self):
        return {}

    def weight_shapes(self, data):
        return {"ties": (data.n_items, data.n_items)}

    def fit(self, data):
        ties = torch.rand(data.n_items, data.n_items, generator=torch.Generator().manual_seed(0))
        return self.adopt(data, {"ties": ties})

    def score(self, users):
        return (users.matrix()[:, :, None] * users.weights["ties"]).topk(2, dim=1).values.sum(1)
