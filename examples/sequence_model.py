"""Explain a model that reads a user's latest items in order."""

import numpy as np
import torch
from torch import nn

import cfrec_fast as cf

ITEMS, LENGTH = 100, 10

# Viewers who mostly go on to one of the next few episodes. The order of the rows is that of the events.
random = np.random.default_rng(0)
watched = (random.integers(ITEMS, size=(300, 1)) + random.integers(1, 4, (300, 16)).cumsum(1)) % ITEMS
data = cf.Interactions.from_arrays(np.arange(300).repeat(16), watched.ravel())


class NextItem(nn.Module):
    def __init__(self):
        super().__init__()
        self.item = nn.Embedding(ITEMS + 1, 16, padding_idx=0)
        self.cell, self.out = nn.GRU(16, 16, batch_first=True), nn.Linear(16, ITEMS)

    def forward(self, sequences):
        """Item rows, oldest first, padded on the left with −1."""
        return self.out(self.cell(self.item(sequences + 1))[0][:, -1])


torch.manual_seed(0)
network, windows = NextItem(), torch.tensor(watched).unfold(1, LENGTH + 1, 1).flatten(0, 1)
optimizer = torch.optim.Adam(network.parameters(), 0.03)
for batch in torch.randint(len(windows), (60, 128)):
    optimizer.zero_grad()
    nn.functional.cross_entropy(network(windows[batch, :-1]), windows[batch, -1]).backward()
    optimizer.step()

model = cf.wrap(network, data, reads="sequence", length=LENGTH)
explainer = cf.Explainer(model)
print(explainer.explain(histories={"a visitor": [3, 5, 6, 5, 9, 11]})[0])
why = explainer.explain(range(20), top_n=3)
print(why[why.sizes > 0][0])
print(cf.verify(model, why))
