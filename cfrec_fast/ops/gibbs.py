"""The factorization machine's Gibbs sampler (csrc/core/gibbs): its data, its state and its operator."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.ops.kernels import flags, floats, ints, longs, round_up
from cfrec_fast.ops.native import row_width
from cfrec_fast.ops.signature import Sizes, define


def _entities(users: int, items: int) -> int:
    return round_up(users, 32) + round_up(items, 32)


def _width(size: int, device: torch.device) -> int:
    return round_up(size + 1, row_width(device))


def _counts_fit(s: Sizes) -> bool:
    return min(s["users"], s["items"], s["D"] - 1) > 0 and s["N"] == _entities(s["users"], s["items"])


define(
    "gibbs_sweeps",
    {
        "draws": floats("D", "N", written=True),
        "centre": floats("D", "N", written=True),
        "level": floats(2, "D", written=True),
        "precision": floats(2, "D", written=True),
        "effects": floats("D", "F", written=True),
        "noise": floats(1, written=True),
        "table": floats("N", lambda s: _width(s["D"], s["draws"].device), written=True),
        "errors": floats("N", written=True),
        "users": int,
        "items": int,
        "offsets": longs(lambda s: s["N"] + 1, least=0, below=lambda s: s["R"] + 1),
        "others": ints("R", least=0, below="N"),
        "values": floats("R"),
        "dropped": flags("R"),
        "ratings": int,
        "member_offsets": longs(lambda s: s["F"] + 1, least=0, below=lambda s: s["L"] + 1),
        "members": ints("L", least=0, below="N"),
        "loadings": floats("L"),
        "user_features": int,
        "correlation": float,
        "factor_precision": float,
        "seed": int,
        "sweeps_before": int,
        "sweeps": int,
        "means": floats("sweeps", "D", "N", written=True, optional=True),
    },
    [
        (_counts_fit, "draws must hold a factor and a bias for the users and the items, each padded to 32"),
        (lambda s: 0 <= s["user_features"] <= s["F"], "user_features must be among the features"),
    ],
    ragged=False,
)


class ChainData(NamedTuple):
    """Ratings by user and then again by item, and the entities that have each feature."""

    users: int
    items: int
    offsets: Tensor
    others: Tensor
    values: Tensor
    member_offsets: Tensor
    members: Tensor
    loadings: Tensor
    user_features: int


def state_shapes(dim: int, users: int, items: int, features: int) -> dict[str, tuple[int, ...]]:
    size, entities = dim + 1, _entities(users, items)
    return {
        "draws": (size, entities),
        "centre": (size, entities),
        "level": (2, size),
        "precision": (2, size),
        "effects": (size, features),
        "noise": (1,),
    }


class Chain:
    """Starts at zero, or goes on from a copy of `state`. `dropped` marks ratings that it does not see.

    With `factor_precision`, the factors' prior is fixed and not sampled.
    """

    def __init__(
        self,
        data: ChainData,
        dim: int,
        seed: int,
        *,
        state: Mapping[str, Tensor] | None = None,
        sweeps_before: int = 0,
        dropped: Tensor | None = None,
        factor_precision: float | None = None,
    ) -> None:
        self.data, self.sweeps = data, sweeps_before
        if state is None:
            shapes = state_shapes(dim, data.users, data.items, len(data.member_offsets) - 1)
            state = {name: data.values.new_zeros(shape) for name, shape in shapes.items()}
            state["precision"].fill_(tuning.FM_FIRST_PRECISION)
            state["precision"][:, :dim] = factor_precision or tuning.FM_FIRST_PRECISION
            state["noise"].fill_(1.0)
        self.state = {name: tensor.clone() for name, tensor in state.items()}
        draws = self.state["draws"]
        table = draws.new_zeros(draws.shape[1], _width(dim + 1, draws.device))
        table[:, :dim], table[:, dim], table[:, dim + 1] = draws[:dim].T, 1.0, draws[dim]
        self._arguments = {
            **data._asdict(),
            **self.state,
            "table": table,
            "errors": torch.empty_like(draws[0]),
            "dropped": dropped,
            "ratings": (len(data.values) - (0 if dropped is None else int(dropped.count_nonzero()))) // 2,
            "correlation": tuning.FM_CORRELATION,
            "factor_precision": factor_precision or 0.0,
            "seed": seed,
        }

    def run(self, sweeps: int, means: Tensor | None = None) -> None:
        torch.ops.cfrec.gibbs_sweeps(**self._arguments, sweeps_before=self.sweeps, sweeps=sweeps, means=means)
        self.sweeps += sweeps

    def trace(self, sweeps: int) -> tuple[Tensor, Tensor]:
        """Run on, and give each sweep's conditional means of the users and of the items."""
        means = self.state["draws"].new_empty(sweeps, *self.state["draws"].shape)
        self.run(sweeps, means)
        return self.by_side(means)

    def by_side(self, by_entity: Tensor) -> tuple[Tensor, Tensor]:
        users, items = self.data.users, self.data.items
        return by_entity[..., :users], by_entity.narrow(-1, round_up(users, 32), items)
