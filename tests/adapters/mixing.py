"""Modules that are trained well and badly, and the ways in which their rows and the data's IDs come apart."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import cfrec_fast as cf
from adapters.styles import table


class Recipe(NamedTuple):
    loss: str
    dim: int
    steps: int
    decay: float = 0.0
    """On the summed loss."""
    hidden: int = 0
    rate: float = 0.02
    spread: float = 0.1


class Scorer(nn.Module):
    """A factorization with biases, or with `hidden` a network."""

    def __init__(self, data, recipe):
        super().__init__()
        self.user, self.item = table(data.n_users, recipe.dim + 1), table(data.n_items, recipe.dim + 1)
        for side in self.user, self.item:
            nn.init.normal_(side.weight, std=recipe.spread)
        width, self.mean = 2 * recipe.dim + 2, float(data.values.mean()) * (recipe.loss == "mse")
        self.layers = recipe.hidden and nn.Sequential(
            nn.Linear(width, recipe.hidden), nn.ReLU(), nn.Linear(recipe.hidden, 1)
        )

    def forward(self, users, items):
        user, item = self.user(users), self.item(items)
        if self.layers:
            return self.layers(torch.cat([user, item], 1))[:, 0] + self.mean
        return (user * item)[:, 1:].sum(1) + user[:, 0] + item[:, 0] + self.mean


@torch.random.fork_rng([])
def trained(data, recipe, seed=0):
    torch.manual_seed(seed)
    module = Scorer(data, recipe)
    users, items, ratings = torch.tensor(data.users), torch.tensor(data.items), torch.tensor(data.values)
    optimizer = torch.optim.Adam(module.parameters(), recipe.rate, weight_decay=recipe.decay / len(data))
    for batch in torch.randint(len(data), (recipe.steps, 2048)):
        scores = module(users[batch], items[batch])
        if recipe.loss == "mse":
            losses = (scores - ratings[batch]).square()
        else:
            others = module(users[batch], torch.randint(data.n_items, batch.shape))
            pairwise = recipe.loss == "bpr"
            losses = functional.softplus(others - scores if pairwise else torch.cat([others, -scores]))
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
    return module.eval()


def _reordered(key):
    """The module's rows lie in the order of `key`. The data's events come in a seeded order."""

    def mix(module, data, side, random):
        events, module = random.permutation(len(data)), copy.deepcopy(module)
        weight, own = getattr(module, side).weight.data, getattr(data, f"{side}s")[events]
        weight[:] = weight[key(getattr(data, f"{side}_ids"), own, random).argsort(kind="stable")]
        users, items = data.user_ids[data.users], data.item_ids[data.items]
        return module, cf.Interactions.from_arrays(users[events], items[events], data.values[events])

    return mix


def _a_fifth(ids, own, random):
    rows, some = np.arange(len(ids)), random.permutation(len(ids))[: len(ids) // 5]
    rows[some] = np.roll(some, 1)
    return rows


def _without(choose):
    """The data lacks some IDs of the module, and the others do not name their rows."""

    def mix(module, data, side, random):
        own = getattr(data, f"{side}s")
        kept = ~np.isin(own, choose(np.bincount(own), random))
        ids = {"user": data.users[kept], "item": data.items[kept], side: own[kept] + 10**6}
        return module, cf.Interactions.from_arrays(*ids.values(), data.values[kept])

    return mix


MIX_UPS = {
    "sorted as text": _reordered(lambda ids, own, random: ids.astype(str)),
    "first appearance": _reordered(lambda ids, own, random: np.unique(own, return_index=True)[1]),
    "by frequency": _reordered(lambda ids, own, random: -np.bincount(own)),
    "one filtered out": _without(lambda counts, random: len(counts) * 3 // 4),
    "some filtered out": _without(
        lambda counts, random: random.permutation(len(counts))[: len(counts) // 50]
    ),
    "the rarest filtered out": _without(
        lambda counts, random: counts.argsort(kind="stable")[: len(counts) // 10]
    ),
    "a fifth at random": _reordered(_a_fifth),
}
