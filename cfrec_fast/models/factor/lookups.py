"""Runs a torch module with vectors of our choosing in place of the rows that it looks up.

With a vector of its own for each pair, one backward pass gives the Jacobians of a whole batch.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cfrec_fast.ops.head import KINK_BAND, pad
from cfrec_fast.ops.precision import full_precision

OTHER = {"user": "item", "item": "user"}
RELUS = (nn.functional.relu, torch.relu, Tensor.relu)
_SURE = 1e-7
# A row that `max_norm` has shortened must not count as too long by rounding.
_NORM_SLACK = 1 + 1e-6


def _as_lookup(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The table and the index, if this call picks rows."""
    if func in (nn.functional.embedding, nn.functional.embedding_bag):
        return args[1], args[0] if kwargs.get("per_sample_weights") is None else None
    if func is Tensor.__getitem__:
        index, *rest = args[1] if isinstance(args[1], tuple) and args[1] else (args[1],)
        whole_rows = all(part is ... or (isinstance(part, slice) and part == slice(None)) for part in rest)
        return args[0], index if whole_rows else None
    if func in (torch.index_select, Tensor.index_select):
        named = dict(zip(("input", "dim", "index"), args, strict=False)) | kwargs
        return named["input"], named["index"] if named["dim"] == 0 else None
    return None, None


class _Table(NamedTuple):
    """A parameter, a range of its rows, or what the module has computed from parameters row by row."""

    tensor: Tensor
    names: tuple[str, ...]
    first: int = 0
    """The parameters' row at which it starts."""
    chosen: Tensor | None = None
    """For each pair, what stands in for its row."""

    def start_of(self, part: Tensor) -> int | None:
        """The row at which `part` starts, if it is a view of some whole rows."""
        whole = self.tensor
        if part.layout != torch.strided or (part.shape[1:], part.stride()) != (
            whole.shape[1:],
            whole.stride(),
        ):
            return None
        row, rest = divmod(part.data_ptr() - whole.data_ptr(), max(1, whole.stride(0) * whole.element_size()))
        return self.first + row if rest == 0 and 0 <= row < len(whole) else None


class _Following(TorchFunctionMode):
    """Follows tables through a forward pass, and hands their lookups to `look_up`."""

    def __init__(self, tables: list[_Table]) -> None:
        self.tables = {id(table.tensor): table for table in tables}

    def look_up(self, table: _Table, rows: Tensor, call: Callable[[], Tensor], kwargs: Any) -> Tensor:
        raise NotImplementedError

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, sources = kwargs or {}, [self.tables[id(arg)] for arg in args if id(arg) in self.tables]
        if not sources:
            return func(*args, **kwargs)
        tensor, index = _as_lookup(func, args, kwargs)
        if id(tensor) in self.tables and isinstance(index, Tensor) and index.dim():
            table = self.tables[id(tensor)]
            rows = index + table.first if table.first else index
            return self.look_up(table, rows, lambda: func(*args, **kwargs), kwargs)
        result = func(*args, **kwargs)
        for part in result if isinstance(result, tuple) else (result,):
            if not isinstance(part, Tensor) or not part.dim():
                continue
            if (first := sources[0].start_of(part)) is not None:
                self.tables[id(part)] = sources[0]._replace(tensor=part, first=first)
            elif part is result and (alike := [one for one in sources if len(one.tensor) == len(part)]):
                names, chosen = sum((one.names for one in alike), ()), None
                if alike[0].chosen is not None:
                    stand_ins = {id(one.tensor): one.chosen for one in alike}
                    with suppress(RuntimeError, IndexError):  # it does not work row by row
                        chosen = func(*(stand_ins.get(id(arg), arg) for arg in args), **kwargs)
                    if chosen is None or chosen.shape != (len(alike[0].chosen), *part.shape[1:]):
                        continue
                self.tables[id(part)] = _Table(part, names, alike[0].first, chosen)
        return result


class Watching(_Following):
    """Notes each parameter that is looked up once for each of `count` pairs, with the rows."""

    def __init__(self, module: nn.Module, count: int) -> None:
        super().__init__([_Table(one, (name,)) for name, one in module.named_parameters() if one.dim()])
        self.count, self.lookups = count, list[tuple[str, Tensor]]()

    def look_up(self, table: _Table, rows: Tensor, call: Callable[[], Tensor], kwargs: Any) -> Tensor:
        if len(rows) == self.count:
            columns = rows.reshape(self.count, -1).long().T
            self.lookups += [(name, column) for name in table.names for column in columns]
        return call()


class _Replacing(_Following):
    def __init__(self, tables: list[_Table], own: Mapping[str, Tensor], softness: float | None) -> None:
        super().__init__(tables)
        self.own, self.softness = own, softness

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.softness is not None and func in RELUS and not (kwargs or {}).get("inplace"):
            return _Relu.apply(args[0], self.softness)
        return super().__torch_function__(func, types, args, kwargs)

    def look_up(self, table: _Table, rows: Tensor, call: Callable[[], Tensor], kwargs: Any) -> Tensor:
        own, chosen = self.own[table.names[0]], table.chosen
        assert chosen is not None
        if (longest := kwargs.get("max_norm")) is not None:
            lengths = torch.linalg.vector_norm(chosen, kwargs["norm_type"], 1, keepdim=True)
            chosen = chosen / (lengths / (_NORM_SLACK * longest)).clamp(min=1)
        in_bags = "offsets" in kwargs
        if torch.equal(rows.flatten(), own):
            return chosen if in_bags else chosen.reshape(*rows.shape, *chosen.shape[1:])
        found = call()
        if in_bags or len(rows) != len(own):
            return found
        # One lookup may fetch several fields of a shared table, such as the user's row and the item's.
        is_own = rows.reshape(len(own), -1, 1) == own[:, None, None]
        fields = found.reshape(*is_own.shape[:2], -1)
        return chosen.reshape(len(own), 1, -1).where(is_own, fields).view_as(found) if is_own.any() else found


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
    tables: Mapping[str, Tensor]
    """By the name of a parameter: its row for each of this side's rows of the data."""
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
        parts = zip(self._tables, self.tables.values(), strict=True)
        return pad(torch.cat([table.detach()[own].reshape(len(own), -1) for table, own in parts], 1), 4)

    def parts(self, vectors: Tensor, owners: Tensor) -> list[Tensor]:
        widths = [table[0].numel() for table in self._tables]
        return [
            part.contiguous().index_select(0, owners) for part in vectors[:, : sum(widths)].split(widths, 1)
        ]

    @full_precision()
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
        tables = [
            _Table(table, (name,), chosen=part.reshape(len(own), *table.shape[1:]))
            for name, table, part in zip(self.tables, self._tables, parts, strict=True)
        ]
        rows = {name: rows.index_select(0, own) for name, rows in self.tables.items()}
        with full_precision(), _Replacing(tables, rows, softness):
            return self._call(index, others)

    @torch.no_grad()
    def scores(self, vectors: Tensor, own: Tensor, owners: Tensor, others: Tensor) -> Tensor:
        """Of `vectors[owners[i]]`, which belongs to the row `own[owners[i]]`, for the row `others[i]`."""
        return self.replaced(self.parts(vectors, owners), own.index_select(0, owners), others)

    def tangents(
        self, vectors: Tensor, own: Tensor, owners: Tensor, others: Tensor, softness: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """The same scores, and their derivatives by the vectors."""
        with torch.inference_mode(False), torch.enable_grad(), full_precision():
            parts = [part.requires_grad_() for part in self.parts(vectors, owners)]
            # The module gets copies, since it may change in place what it has looked up.
            scores = self.replaced([part.clone() for part in parts], own[owners], others, softness)
            slopes = torch.autograd.grad(scores.sum(), parts, materialize_grads=True)
        return scores.detach(), pad(torch.cat(slopes, 1), 4)
