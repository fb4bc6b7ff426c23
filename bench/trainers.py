"""Each kind of model at its trainer's default settings, by name, for priors.py and test_confidence.py."""

import torch
from torch import nn

import cfrec_fast as cf
from adapters import outside
from cfrec_fast.models.base import CPU
from workloads import dataset, trained

WEIGHT_DECAY = 1e-4
NCF_DECAYS = {  # as in the paper, and as suits held-out ratings. Both leave only the MLP half alive
    "NCF(1e-3, 1e-3)": {"weight_decay": 1e-3, "embedding_decay": 1e-3},
    "NCF(1e-2, 5e-4)": {"weight_decay": 1e-2, "embedding_decay": 5e-4},
}


class PlainMF(nn.Module):
    def __init__(self, data):
        super().__init__()
        self.user, self.item = nn.Embedding(data.n_users, 16), nn.Embedding(data.n_items, 16)
        self.user_bias, self.item_bias = nn.Embedding(data.n_users, 1), nn.Embedding(data.n_items, 1)
        self.mean = float(data.values.mean())
        for table in self.parameters():
            nn.init.normal_(table, std=0.1)

    def forward(self, users, items):
        biases = self.user_bias(users) + self.item_bias(items)
        return (self.user(users) * self.item(items)).sum(1) + biases[:, 0] + self.mean


def adam(module, data, epochs=10):
    users, items, ratings = map(torch.tensor, (data.users, data.items, data.values))
    optimizer = torch.optim.Adam(module.parameters(), 5e-3, weight_decay=WEIGHT_DECAY, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(users)).split(4096):
            optimizer.zero_grad()
            nn.functional.mse_loss(module(users[batch], items[batch]), ratings[batch]).backward()
            optimizer.step()


def settled(model):
    """Trained on until it stands still, as `ncf-converged` was."""
    nothing = torch.zeros(1, len(model.data), dtype=torch.bool)
    for steps in (8000, 3000, 600):
        model.adopt(model.data, next(iter(model.retrainer("warm", steps, CPU).run(nothing))))
    return model


def model_of(kind, name, **options):
    """`options` go to `wrap`."""
    data = dataset(name)
    if kind == "Surprise SVD":
        return cf.wrap(outside.surprise_model(data), **options)
    if kind in ("implicit ALS", "implicit BPR"):
        matrix = outside.matrix_of(data)
        return cf.wrap(outside.implicit_model(kind[-3:].lower(), matrix), matrix, check_data=False, **options)
    if kind.startswith("RecBole"):
        name = kind.split()[1]
        return cf.wrap(*outside.recbole_model(name, data, epochs=30 if name == "BPR" else 10)[:2], **options)
    if kind == "torch MF":
        torch.manual_seed(0)
        adam(module := PlainMF(data), data, epochs=30)
        return cf.wrap(module, data, weight_decay=WEIGHT_DECAY, retrain=adam, check_data=False, **options)
    if kind == "MF(32, 3.0)":  # the default finds too little taste in sparse data to have sets
        return cf.MF(32, 3.0).fit(data, device="cpu")
    if kind in NCF_DECAYS:
        return settled(cf.NCF(**NCF_DECAYS[kind], steps=60_000, batch_size=1246).fit(data, "cpu"))
    return trained(kind, name)
