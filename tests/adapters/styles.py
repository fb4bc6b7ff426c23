"""One factorization, written and trained in the ways that people do, and a judge that is plain torch."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import cfrec_fast as cf

DIM = 6


def table(rows, width=DIM, kind=nn.Embedding, **options):
    layer = kind(rows, width, **options)
    nn.init.normal_(layer.weight, std=0.1)
    return layer


class Plain(nn.Module):
    def __init__(self, data, spare=0, kind=nn.Embedding, **options):
        super().__init__()
        self.user = table(data.n_users + spare, kind=kind, **options)
        self.item = table(data.n_items + spare, **options)
        self.user_bias, self.item_bias = table(data.n_users + spare, 1), table(data.n_items + spare, 1)

    def vectors(self, users, items):
        return self.user(users), self.item(items)

    def forward(self, users, items):
        user, item = self.vectors(users, items)
        return (user * item).sum(1) + (self.user_bias(users) + self.item_bias(items))[:, 0] + 3.5


class Normalised(Plain):
    def vectors(self, users, items):
        return functional.normalize(self.user.weight)[users], self.item(items)


class DividedByNorm(Plain):
    def vectors(self, users, items):
        return (self.user.weight / self.user.weight.norm(dim=1, keepdim=True))[users], self.item(items)


class Bags(Plain):
    def vectors(self, users, items):
        return self.user(users[:, None]), self.item(items)


class Tower(Plain):
    def __init__(self, data):
        super().__init__(data)
        self.tower = nn.Sequential(nn.Linear(DIM, DIM), nn.Tanh())

    def vectors(self, users, items):
        return self.tower(self.user(users)), self.item(items)


class WithAge(Plain):
    def __init__(self, data):
        super().__init__(data)
        self.age, self.age_of = table(5), nn.Buffer(torch.arange(data.n_users) % 5)

    def vectors(self, users, items):
        return self.user(users) + self.age(self.age_of[users]), self.item(items)


class OneTable(nn.Module):
    """The caller adds the items' offset."""

    def __init__(self, data):
        super().__init__()
        self.nodes, self.n_users = table(data.n_users + data.n_items, DIM + 1), data.n_users

    def vectors(self, users, items):
        return self.nodes(users), self.nodes(items)

    def forward(self, users, items):
        user, item = self.vectors(users, items)
        return (user * item)[:, 1:].sum(1) + user[:, 0] + item[:, 0] + 3.5


class InnerOffset(OneTable):
    def vectors(self, users, items):
        return self.nodes(users), self.nodes(items + self.n_users)


class Fields(OneTable):
    def vectors(self, users, items):
        return self.nodes(torch.stack([users, items + self.n_users], 1)).unbind(1)


class Split(OneTable):
    def vectors(self, users, items):
        of_users, of_items = self.nodes.weight.tensor_split([self.n_users])
        return of_users[users], of_items[items]


class Graph(Plain):
    def __init__(self, data):
        super().__init__(data)
        had = torch.zeros(data.n_users, data.n_items)
        had[data.users, data.items] = 1
        self.had = nn.Buffer(functional.normalize(had, p=1))

    def vectors(self, users, items):
        nodes = torch.cat([self.user.weight + self.had @ self.item.weight, self.item.weight])
        return nodes[users], nodes[items + len(self.had)]


class HistoryBag(Plain):
    """SVD++: the user is also the mean of a second table over their history."""

    def __init__(self, data):
        super().__init__(data)
        self.history = table(data.n_items, kind=nn.EmbeddingBag)
        self.latest = nn.Buffer(torch.tensor(data.items[data.offsets[1:, None] - np.arange(1, 6)]))

    def vectors(self, users, items):
        return self.user(users) + self.history(self.latest[users]), self.item(items)


class OneHot(Plain):
    def vectors(self, users, items):
        return functional.one_hot(users, len(self.user.weight)).float() @ self.user.weight, self.item(items)


class Cached(Plain):
    """Serves vectors that it computed when training ended."""

    def vectors(self, users, items):
        if self.training:
            self.served = self.user.weight.detach().clone()
        return self.user(users) if self.training else self.served[users], self.item(items)


def in_order(data):
    return np.arange(data.n_users), np.arange(data.n_items)


def after_users(data):
    return np.arange(data.n_users), data.n_users + np.arange(data.n_items)


def after_padding(data):
    return 1 + np.arange(data.n_users), 1 + np.arange(data.n_items)


def mixed_up(users, items):
    """These shares of the users and the items have changed places."""

    def rows(data):
        random, sides = np.random.default_rng(1), in_order(data)
        for own, share in zip(sides, (users, items), strict=True):
            some = random.permutation(len(own))[: round(share * len(own))]
            own[some] = np.roll(some, 1)
        return sides

    return rows


def compiled_in_parts(module):
    module = copy.deepcopy(module)
    module.user = torch.compile(module.user)
    module.item.forward = torch.compile(module.item.forward)
    return torch.compile(module)


@dataclass
class Style:
    build: Callable = Plain
    rows: Callable = in_order
    stated: bool = False
    optimizer: type = torch.optim.Adam
    epochs: int | None = None
    """Of small batches. Without, it trains on whole ones until it stands still."""
    reduction: str = "mean"
    decay: Callable = lambda data: 16 / len(data)
    handed_over: Callable = lambda module: module
    native: bool = True
    refusal: str | None = None


STYLES = {
    "plain": Style(),
    "padding row": Style(lambda data: Plain(data, spare=1), after_padding),
    "spare rows": Style(lambda data: Plain(data, spare=7)),
    "tanh tower": Style(Tower, native=False),
    "user features": Style(WithAge, native=False),
    "one table, the caller's offset": Style(OneTable, after_users),
    "one table, its own offset": Style(InnerOffset),
    "one table, one lookup": Style(Fields),
    "one table, split": Style(Split),
    "other order, stated": Style(rows=mixed_up(1, 1), stated=True),
    "normalize(weight)[users]": Style(Normalised, native=False),
    "weight / norm": Style(DividedByNorm, native=False),
    "EmbeddingBag of one": Style(lambda data: Bags(data, kind=nn.EmbeddingBag)),
    "max_norm": Style(lambda data: Plain(data, max_norm=0.7), native=False),
    "AdamW": Style(optimizer=torch.optim.AdamW, epochs=10, decay=lambda data: 0.01),
    "summed loss": Style(reduction="sum", decay=lambda data: 16.0),
    "torch.compile": Style(handed_over=compiled_in_parts),
    "other order": Style(rows=mixed_up(0, 1), refusal="no better than it does with other items"),
    "a fifth of the items mixed up": Style(rows=mixed_up(0, 0.2), refusal="rows of other items"),
    "a fifth of the users mixed up": Style(rows=mixed_up(0.2, 0), refusal="rows of other users"),
    "graph": Style(Graph, refusal="reads 'user.weight' for a user in another way"),
    "EmbeddingBag of the history": Style(HistoryBag, refusal="reads 'history.weight' for a user"),
    "one-hot product": Style(OneHot, refusal="reads 'user.weight' for a user in another way"),
    "cached vectors": Style(Cached, refusal="reads 'user.weight' for a user in another way"),
}


class Trial:
    def __init__(self, style, data, steps):
        self.style, self.data, self.steps = style, data, steps
        self.users, self.items = map(torch.tensor, style.rows(data))
        self.module = self.from_scratch(np.ones(len(data), bool))

    def from_scratch(self, kept):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            module = self.style.build(self.data)
            if self.style.epochs is None:
                return self.trained(module, kept, 0.1, [slice(None)] * 2 * self.steps)
            epochs = [torch.randperm(len(kept)).chunk(20) for _ in range(self.style.epochs)]
            return self.trained(module, kept, 0.02, sum(epochs, ()))

    def trained(self, module, kept, rate, batches):
        data, style = self.data, self.style
        users, items = self.users[data.users], self.items[data.items]
        ratings, kept = torch.tensor(data.values), torch.tensor(kept)
        optimizer = style.optimizer(module.train().parameters(), rate, weight_decay=style.decay(data))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
        for batch in batches:
            optimizer.zero_grad()
            losses = kept[batch] * (module(users[batch], items[batch]) - ratings[batch]).square()
            getattr(losses, style.reduction)().backward()
            optimizer.step()
            schedule.step()
        return module.eval()

    def wrap(self):
        options = {"weight_decay": self.style.decay(self.data)}
        if self.style.stated:
            options["user_rows"] = dict(zip(self.data.user_ids.tolist(), self.users.tolist(), strict=True))
            options["item_rows"] = self.data.item_ids[self.items.argsort()]
        return cf.wrap(self.style.handed_over(self.module), self.data, **options)

    @torch.no_grad()
    def first(self, module, user):
        scores = module(self.users[self.data.user_rows([user])].repeat(len(self.items)), self.items)
        scores[self.data.item_rows(self.data.history(user))] = -torch.inf
        return self.data.item_ids[int(scores.argmax())]

    def retrained(self, explanations):
        """Without all of these sets: trained on, or from the same seed if training stopped early."""
        data, kept = self.data, np.ones(len(self.data), bool)
        for one in explanations:
            kept &= (data.user_ids[data.users] != one.user) | ~np.isin(data.item_ids[data.items], one.removed)
        if self.style.epochs:
            return self.from_scratch(kept)
        return self.trained(copy.deepcopy(self.module), kept, 0.03, [slice(None)] * self.steps)

    def share_that_holds(self, explanations, group):
        held = []
        for start in range(0, len(explanations), group):
            module = self.retrained(explanations[start : start + group])
            held += [self.first(module, one.user) == one.replacement for one in explanations[start:][:group]]
        return np.mean(held)
