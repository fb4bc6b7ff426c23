"""The mean of a chain's scores, kept as one product of thin matrices instead of a users × items table.

Averaging the vectors themselves would be wrong: a chain is free to rotate them.
"""

import torch
from torch import Tensor

from cfrec_fast.models.base import Weights

_NEGLIGIBLE = 1e-10


class ScoreAverage:
    """Σ over sweeps of usersᵀ·items, at no more than twice `rank`, and the sums of the biases."""

    def __init__(self, rank: int) -> None:
        self.rank, self.sweeps = rank, 0
        self.users: list[Tensor] = []
        self.items: list[Tensor] = []
        self.biases: Tensor | float = 0.0

    def add(self, users: Tensor, items: Tensor) -> None:
        """A few consecutive sweeps, as [sweeps, factors and bias, entities].

        Over so few, the items' factors stay in the span of their mean, so the users' are turned to fit that.
        """
        self.sweeps += len(users)
        self.biases = self.biases + torch.cat([users[:, -1], items[:, -1]], 1).sum(0, dtype=torch.float64)
        users, items = users[:, :-1].double(), items[:, :-1].double()
        basis = _orthonormal(total := items.sum(0)) @ total
        self.users.append((basis @ items.flatten(0, 1).T) @ users.flatten(0, 1))
        self.items.append(basis)
        if sum(map(len, self.items)) >= 2 * self.rank:
            self._truncate()

    def _truncate(self) -> None:
        """Keep the largest singular values. The items' rows become orthonormal."""
        users, items = torch.cat(self.users), torch.cat(self.items)
        to_basis = _orthonormal(items)
        to_users = to_basis @ (items @ items.T)
        strongest = torch.linalg.eigh(to_users @ (users @ users.T) @ to_users.T)[1].T.flip(0)[: self.rank]
        strongest = _signed(strongest)
        self.users, self.items = [strongest @ to_users @ users], [strongest @ to_basis @ items]

    def weights(self, mean: Tensor, spread: Tensor) -> Weights:
        """In the ratings' own units."""
        if len(self.items) > 1:
            self._truncate()
        (users,), (items,), scale = self.users, self.items, spread.double() / self.sweeps
        length = items.shape[1] ** 0.5
        user_bias, item_bias = (scale * self.biases).split([users.shape[1], items.shape[1]])
        weights = {
            "user": torch.nn.functional.pad(users.T * (scale / length), (0, self.rank - len(users))),
            "item": torch.nn.functional.pad(items.T * length, (0, self.rank - len(items))),
            "user_bias": user_bias,
            "item_bias": item_bias,
            "mean": mean,
        }
        return {name: tensor.float() for name, tensor in weights.items()}


def _orthonormal(rows: Tensor) -> Tensor:
    """The matrix that turns these rows into an orthonormal basis of their span, filled up with zeros."""
    squares, directions = torch.linalg.eigh(rows @ rows.T)
    return _signed(directions.T) * squares.rsqrt().where(squares > _NEGLIGIBLE * squares[-1], 0.0)[:, None]


def _signed(directions: Tensor) -> Tensor:
    """An eigenvector's sign is arbitrary, and could depend on rounding."""
    return directions * directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()
