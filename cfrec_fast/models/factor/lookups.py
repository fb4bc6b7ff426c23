"""Runs a torch module with vectors of our choosing in place of the rows that it looks up.

With a vector of its own for each pair, one backward pass gives the Jacobians of a whole batch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cfrec_fast.ops.head import KINK_BAND, pad

OTHER = {"user": "item", "item": "user"}
RELUS = (nn.functional.relu, torch.relu, Tensor.relu)
_SURE = 1e-7


def _as_lookup(func: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, Any]:
    """The table and the index, if this call picks rows."""
    if func is nn.functional.embedding:
        return args[1], args[0]
    if func is Tensor.__getitem__:
        index, *rest = args[1] if isinstance(args[1], tuple) and args[1] else (args[1],)
        whole_rows = all(part is ... or (isinstance(part, slice) and part == slice(None)) for part in rest)
        return args[0], index if whole_rows else None
    if func in (torch.index_select, Tensor.index_select) and len(args) == 3 and args[1] == 0:
        return args[0], args[2]
    return None, None


def _same(index: Any, wanted: Tensor) -> bool:
    return index is wanted or (isinstance(index, Tensor) and torch.equal(index.flatten(), wanted))


class Watching(TorchFunctionMode):
    """Notes the tensors whose rows are looked up by this index."""

    def __init__(self, index: Tensor) -> None:
        self.index, self.tables = index, set[int]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        table, index = _as_lookup(func, args)
        if _same(index, self.index):
            self.tables.add(id(table))
        return func(*args, **kwargs or {})


class _Replacing(TorchFunctionMode):
    def __init__(self, index: Tensor, rows: Mapping[int, Tensor], softness: float | None) -> None:
        self.index, self.rows, self.softness = index, rows, softness

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        table, index = _as_lookup(func, args)
        if id(table) in self.rows and _same(index, self.index):
            return self.rows[id(table)].reshape(*index.shape, *table.shape[1:])
        if self.softness is not None and func in RELUS and not (kwargs or {}).get("inplace"):
            return _Relu.apply(args[0], self.softness)
        return func(*args, **kwargs or {})


class _Relu(torch.autograd.Function):
    """With the slope of csrc/core/network.h, so that rounding does not decide it on a kink."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, softness: float) -> Tensor:
        sign = (
            z * (z * z + softness**2).rsqrt() if softness else nn.functional.hardshrink(z, KINK_BAND).sign_()
        )
        ctx.slope = sign.add_(1).mul_(0.5)
        return z.clamp(min=0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.slope, None


@dataclass(frozen=True, eq=False)
class Forward:
    """A module as one side sees it. A vector is that side's rows of all its tables, end to end and padded."""

    module: nn.Module
    score: Callable[[nn.Module, Tensor, Tensor], Tensor]
    side: str
    tables: list[str]
    index: Mapping[str, Tensor]
    """By side: what the module takes for each row of the data."""
    probabilities: bool = False

    @cached_property
    def _tables(self) -> list[Tensor]:
        return [self.module.get_parameter(name) for name in self.tables]

    @property
    def others(self) -> int:
        return len(self.index[OTHER[self.side]])

    @property
    def width(self) -> int:
        return sum(table[0].numel() for table in self._tables)

    def trained_vectors(self) -> Tensor:
        own = self.index[self.side]
        return pad(torch.cat([table.detach()[own].reshape(len(own), -1) for table in self._tables], 1), 4)

    def parts(self, vectors: Tensor, owners: Tensor) -> list[Tensor]:
        widths = [table[0].numel() for table in self._tables]
        return [
            part.contiguous().index_select(0, owners) for part in vectors[:, : sum(widths)].split(widths, 1)
        ]

    def plain(self, own: Tensor, others: Tensor) -> Tensor:
        """The scores of these pairs of rows, with nothing replaced."""
        return self._call(self.index[self.side][own], self.index[OTHER[self.side]][others])

    def _call(self, own: Tensor, others: Tensor) -> Tensor:
        scores = self.score(self.module, *((own, others) if self.side == "user" else (others, own)))
        scores = scores.reshape(len(own)).float()
        return scores.logit(_SURE) if self.probabilities else scores

    def replaced(
        self, parts: list[Tensor], own: Tensor, others: Tensor, softness: float | None = None
    ) -> Tensor:
        index = self.index[self.side].index_select(0, own)
        others = self.index[OTHER[self.side]].index_select(0, others)
        with _Replacing(index, dict(zip(map(id, self._tables), parts, strict=True)), softness):
            return self._call(index, others)

    @torch.no_grad()
    def scores(self, vectors: Tensor, own: Tensor, owners: Tensor, others: Tensor) -> Tensor:
        """Of `vectors[owners[i]]`, which belongs to the row `own[owners[i]]`, for the row `others[i]`."""
        return self.replaced(self.parts(vectors, owners), own.index_select(0, owners), others)

    def tangents(
        self, vectors: Tensor, own: Tensor, owners: Tensor, others: Tensor, softness: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """The same scores, and their derivatives by the vectors."""
        with torch.inference_mode(False), torch.enable_grad():
            parts = [part.requires_grad_() for part in self.parts(vectors, owners)]
            # The module gets copies, since it may change in place what it has looked up.
            scores = self.replaced([part.clone() for part in parts], own[owners], others, softness)
            slopes = torch.autograd.grad(scores.sum(), parts, materialize_grads=True)
        return scores.detach(), pad(torch.cat(slopes, 1), 4)
