"""MF's weights while conjugate gradients train them."""

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.base import Weights
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops import ridge_steps  # noqa: F401 - defines the operator
from cfrec_fast.ops.head import pad
from cfrec_fast.ops.native import row_width, torch_on_one_thread

SIDES = ("user", "item")
_SAMPLED_ROWS = 8192
_TURNED_ROWS = 4096


class Sweeps:
    """Works in place, on a copy of `start`. `dropped` marks the ratings left out, by user and by item."""

    def __init__(self, start: Weights, rows: Rows, dropped: tuple[Tensor, Tensor] | None = None) -> None:
        self.dim, self.mean, self.done = start["user"].shape[1], start["mean"], 0
        self.factors = [pad(start[side], row_width(rows.device)).clone() for side in SIDES]
        self.biases = [start[f"{side}_bias"].clone() for side in SIDES]
        self.sides = rows.by_user, rows.by_item
        self.dropped = [mask.flatten() for mask in dropped] if dropped else [None, None]
        self.met = [side.others[:: -(-len(side.others) // _SAMPLED_ROWS)].long() for side in self.sides]
        """For each side, some of the other side as often as its ratings meet them."""
        self._at_last_leap: list[Tensor] = []

    @property
    def weights(self) -> Weights:
        """Views, which the next sweep changes."""
        factors = {side: table[:, : self.dim] for side, table in zip(SIDES, self.factors, strict=True)}
        biases = {f"{side}_bias": bias for side, bias in zip(SIDES, self.biases, strict=True)}
        return {**factors, **biases, "mean": self.mean}

    def run(self, penalty: float, on_biases: tuple[float, float], relaxation: float = 1.0) -> Weights:
        if self.dim and self.done in tuning.MF_TURNS:
            self._turn()
        self.done += 1
        for own, side in enumerate(self.sides):
            other = self.factors[1 - own]
            with torch_on_one_thread():
                typical = other[self.met[own]].square().mean(0)
            torch.ops.cfrec.ridge_steps(
                self.factors[own],
                self.biases[own],
                other,
                self.biases[1 - own],
                typical,
                **side.spans.arguments,
                rows=side.others,
                target=side.values,
                dropped=self.dropped[own],
                mean=float(self.mean),
                penalty=penalty,
                bias_penalty=on_biases[own],
                relaxation=relaxation,
                steps=tuning.MF_CG_STEPS if self.dim else 1,
            )
        return self.weights

    def leap(self, share: float) -> None:
        """Nesterov's momentum: go on by this share of the way since the last leap, with no turn between."""
        now = [*self.factors, *self.biases]
        ahead = self._at_last_leap or [table.clone() for table in now]
        for before, table in zip(ahead, now, strict=True):
            before.lerp_(table, 1 + share)
        self._at_last_leap, self.factors, self.biases = now, ahead[:2], ahead[2:]

    def _turn(self) -> None:
        """Onto the principal axes, where a diagonal preconditions well. Scores and penalty stay the same."""
        with torch_on_one_thread():
            met = torch.cat([self.factors[1][self.met[0]], self.factors[0][self.met[1]]])[:, : self.dim]
            axes = torch.linalg.eigh((met.double().T @ met.double()).cpu())[1].flip(1).to(met)
            for table in self.factors:
                for part in table.split(_TURNED_ROWS):
                    part[:, : self.dim] = part[:, : self.dim] @ axes


def initial_weights(rows: Rows, dim: int, spread: float, seed: int, mean: Tensor | None = None) -> Weights:
    (users, items), values = rows.shape, rows.by_user.values
    noise = torch.randn(items, dim, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)
    return {
        "user": values.new_zeros(users, dim),
        "item": (tuning.FIRST_SIZE * spread**0.5 * noise).to(rows.device),
        "user_bias": values.new_zeros(users),
        "item_bias": values.new_zeros(items),
        "mean": values.mean(dtype=torch.float64).float() if mean is None else mean,
    }
