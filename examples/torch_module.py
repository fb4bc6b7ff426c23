"""Explain a torch module of your own."""

import torch
from torch import nn

import cfrec_fast as cf

WEIGHT_DECAY = 1e-3


class Recommender(nn.Module):
    def __init__(self, users, items):
        super().__init__()
        self.user, self.item = nn.Embedding(users, 8), nn.Embedding(items, 8)
        self.head = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, users, items):
        return self.head(self.user(users) * self.item(items))[:, 0] + 3.5


def train(module, data, steps=100, rate=0.01):
    """`data.users` and `data.items` are row numbers, in the order of the sorted IDs."""
    users, items, ratings = map(torch.tensor, (data.users, data.items, data.values))
    optimizer = torch.optim.Adam(module.parameters(), rate, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.mse_loss(module(users, items), ratings).backward()
        optimizer.step()
        schedule.step()


torch.manual_seed(0)
data = cf.generate(users=100, items=100, ratings=3_000)
module = Recommender(data.n_users, data.n_items)
train(module, data, steps=600, rate=0.05)

model = cf.wrap(module, data, loss="mse", weight_decay=WEIGHT_DECAY, retrain=train)
why = cf.Explainer(model).explain(data.user_ids[:10])
print(why[0])
print(cf.verify(model, why, group=2))
