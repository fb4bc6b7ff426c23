"""Small untrained networks that read a history, as `cf.wrap(..., reads=...)` takes them."""

import torch
from torch import nn


def _seeded(module):
    random = torch.Generator().manual_seed(0)
    for parameter in module.parameters():
        parameter.data = torch.randn(parameter.shape, generator=random) * (parameter.dim() > 1) / 2


class Autoencoder(nn.Sequential):
    def __init__(self, items):
        super().__init__(nn.Dropout(0.5), nn.Linear(items, 12), nn.Tanh(), nn.Linear(12, items))
        _seeded(self)

    def forward(self, x):
        return super().forward(nn.functional.normalize(x))


class Recurrent(nn.Module):
    def __init__(self, items):
        super().__init__()
        self.item, self.cell = nn.Embedding(items + 1, 8), nn.GRU(8, 8, batch_first=True)
        _seeded(self)

    def forward(self, sequences):
        return self.cell(self.item(sequences + 1))[0].mean(1) @ self.item.weight[1:].T
