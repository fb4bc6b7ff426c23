"""How one side's vectors score the other side's rows (csrc/core/head.h), and the catalogue scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor

from cfrec_fast.ops.kernels import round_up
from cfrec_fast.tuning import KINK_BAND


def pad(tensor: Tensor, *multiples: int, value: float = 0.0) -> Tensor:
    """Pad the last dimensions up to these multiples, into new memory."""
    shape, extra = tensor.shape, list[int]()
    for axis in range(-1, -len(multiples) - 1, -1):
        extra += 0, -shape[axis] % multiples[axis]
    if any(extra):
        return torch.constant_pad_nd(tensor, extra, value).contiguous()
    return tensor.clone(memory_format=torch.contiguous_format)


def side_by_side(*parts: Tensor) -> Tensor:
    """The columns of each part, padded to four."""
    return torch.cat([pad(part, 4) if part.shape[1] % 4 else part for part in parts], 1)


def with_column(factors: Tensor, column: Tensor | float) -> Tensor:
    """[factors, column], padded to four: the table that `factors` are a view of if it is that, or a copy."""
    (count, dim), width = factors.shape, round_up(factors.shape[1] + 1, 4)
    layout = factors.stride(), factors.storage_offset(), factors.untyped_storage().nbytes()
    if layout == ((width, 1), 0, count * width * factors.element_size()):
        whole = factors.as_strided((count, width), (width, 1))
        if (whole[:, dim] == column).all() and not whole[:, dim + 1 :].any():
            return whole
    joined = factors.new_zeros(count, width)
    joined[:, :dim], joined[:, dim] = factors, column
    return joined


def pack_network(layers: Sequence[tuple[Tensor, Tensor]], output: Tensor) -> Tensor:
    """The layers after the first, shaped as in `torch.nn.Linear`, in the order of csrc/core/network.h."""
    parts = []
    for weight, bias in layers:
        padded = pad(weight, 4, 4)
        parts += [padded.T.flatten(), pad(bias, 4), padded.flatten()]
    return torch.cat([*parts, pad(output, 4)])


@dataclass(frozen=True)
class Head:
    """score = bias + vector.linear · features.linear + network(lift · vector.embedded + features.first)

    A vector is [linear | embedded] and a row of features is [first | linear], each part padded to four.
    """

    features: Tensor
    bias: Tensor
    network: Tensor
    lift: Tensor
    lift_transposed: Tensor
    widths: list[int] = field(default_factory=list)

    @classmethod
    def dot(cls, features: Tensor, bias: Tensor) -> Self:
        if features.shape[1] % 4 or features.data_ptr() % 64 or not features.is_contiguous():
            features = pad(features, 4)
        return cls(features, bias.contiguous(), bias.new_empty(0), bias.new_empty(0, 0), bias.new_empty(0, 0))

    @classmethod
    def mlp(
        cls,
        *,
        linear: Tensor,
        first: Tensor,
        bias: Tensor,
        lift: Tensor,
        layers: Sequence[tuple[Tensor, Tensor]],
        output: Tensor,
    ) -> Self:
        return cls(
            features=side_by_side(first, linear),
            bias=bias.contiguous(),
            network=pack_network(layers, output),
            lift=pad(lift, 4, 32),
            lift_transposed=pad(lift.T, 4, 32),
            widths=[round_up(weight.shape[0], 4) for weight in (lift, *(weight for weight, _ in layers))],
        )

    @property
    def kind(self) -> str:
        """A "dot" product, one "mixed" with a network that does little but add biases, or a "network"."""
        if not self.widths:
            return "dot"
        return (
            "mixed"
            if self.features.shape[1] > self.widths[0] and len(self.lift_transposed) <= 4
            else "network"
        )

    def slope_range(self) -> tuple[Tensor, Tensor]:
        """Bounds on the network's derivative by each first pre-activation, whichever units are active."""
        end = len(self.network) - sum(self.widths[-1:])
        low, high = self.network[end:].clamp(max=0), self.network[end:].clamp(min=0)
        for inputs, outputs in reversed(list(pairwise(self.widths))):
            end -= (2 * inputs + 1) * outputs
            weights = self.network[end : end + inputs * outputs].view(inputs, outputs)
            ends = torch.stack([weights * low, weights * high])
            low, high = ends.amin(0).sum(1).clamp(max=0), ends.amax(0).sum(1).clamp(min=0)
        return low, high

    @cached_property
    def scorer(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("widths", "network", "lift", "lift_transposed")}

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return {**self.scorer, "features": self.features, "bias": self.bias, "band": KINK_BAND}
