"""Explain an autoencoder, or any other function from a row of interactions to a row of scores."""

import torch
from torch import nn

import cfrec_fast as cf

data = cf.generate(users=300, items=200, ratings=9_000)
rows = torch.zeros(data.n_users, data.n_items)
rows[data.users, data.items] = 1

torch.manual_seed(0)
network = nn.Sequential(nn.Dropout(0.5), nn.Linear(data.n_items, 32), nn.Tanh(), nn.Linear(32, data.n_items))
optimizer = torch.optim.Adam(network.parameters(), 0.01)
for _ in range(100):
    optimizer.zero_grad()
    loss = -(network(nn.functional.normalize(rows)).log_softmax(1) * rows).sum(1).mean()
    loss.backward()
    optimizer.step()

model = cf.wrap(lambda x: network(nn.functional.normalize(x)), data, reads="history", binary=True)
why = cf.Explainer(model).explain(range(1, 21))
print(why[why.sizes > 0][0])
print(cf.verify(model, why))
