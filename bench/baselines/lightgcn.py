"""LightGCN as its paper states it, in PyTorch: each call propagates the whole graph."""

import warnings

import numpy as np
import torch


class WholeGraph:
    """The sparsity pattern is built once. Removing edges only writes new values into it."""

    def __init__(self, data, dtype=torch.float32):
        users, items = data.users.astype(np.int64), data.items.astype(np.int64) + data.n_users
        self.size, self.n_users, self.dtype = data.n_users + data.n_items, data.n_users, dtype
        rows, columns = torch.tensor(np.r_[users, items]), torch.tensor(np.r_[items, users])
        order = (rows * self.size + columns).argsort()
        self.rows, self.columns, self.places = rows[order], columns[order], order.argsort().view(2, -1)
        self.degrees = rows.bincount(minlength=self.size)
        self.pattern = torch.nn.functional.pad(self.degrees.cumsum(0), (1, 0)).int(), self.columns.int()

    def adjacency(self, dropped=()):
        """`dropped` are indices of interactions."""
        gone = self.places[:, torch.as_tensor(dropped, dtype=torch.int64)].flatten()
        degrees = self.degrees - self.rows[gone].bincount(minlength=self.size)
        roots = degrees.clamp(min=1).to(self.dtype).rsqrt()
        values = roots.index_select(0, self.rows) * roots.index_select(0, self.columns)
        with warnings.catch_warnings(action="ignore"):  # CSR tensors are "in beta"
            return torch.sparse_csr_tensor(*self.pattern, values.index_fill_(0, gone, 0), (self.size,) * 2)

    def scores(self, table, user, dropped=(), layers=3):
        final = propagate(self.adjacency(dropped), table, layers)
        return final[self.n_users :] @ final[user]


def propagate(adjacency, table, layers):
    total = table.clone()
    for _ in range(layers):
        table = adjacency @ table
        total += table
    return total / (layers + 1)


def train(data, dim=64, layers=3, steps=1000, batch=8192, rate=0.01, penalty=1e-4, seed=0):
    """The tables of users and items, by BPR and Adam."""
    random, adjacency = torch.Generator().manual_seed(seed), WholeGraph(data).adjacency()
    table = torch.randn(len(adjacency), dim, generator=random) * 0.1
    optimizer = torch.optim.Adam([table], rate)
    pairs = torch.tensor(np.stack([data.users, data.items + data.n_users])).long()
    for _ in range(steps):
        negatives = torch.randint(data.n_users, len(table), (1, batch), generator=random)
        nodes = torch.cat([pairs[:, torch.randint(len(data), (batch,), generator=random)], negatives]).ravel()
        final = propagate(adjacency, table, layers).requires_grad_()
        user, liked, other = final.index_select(0, nodes).chunk(3)
        torch.nn.functional.softplus((user * (other - liked)).sum(1)).mean().backward()
        decay = penalty / batch * nodes.bincount(minlength=len(table))[:, None] * table
        table.grad = propagate(adjacency, final.grad, layers) + decay  # propagation is its own transpose
        optimizer.step()
    return {"user": table[: data.n_users], "item": table[data.n_users :]}
