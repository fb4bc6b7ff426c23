"""A copy of somebody's callable that has torch modules of its own, so that theirs are never touched."""

import copy
from collections.abc import Iterable
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfrec_fast.adapters.module import plain_copy
from cfrec_fast.data.interactions import Interactions

_DEPTH, _MOST_MEMBERS = 4, 64


class PrivateCopy:
    """Follows closures, named globals, bound methods, partials, attributes and short lists to the modules."""

    @torch.inference_mode(False)  # a copy made in that mode could not be differentiated
    @torch.no_grad()
    def __init__(self, function: Any) -> None:
        self.numbers: list[Tensor | np.ndarray] = []
        """All tensors and arrays that were met."""
        self._copies: dict[int, tuple[Any, Any]] = {}
        self.function = self._of(function, _DEPTH)
        if isinstance(function, nn.Module):
            self.function.float()

    @property
    def device(self) -> torch.device:
        devices = [each.device for each in self.numbers if isinstance(each, Tensor)]
        return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))

    def _of(self, value: Any, depth: int) -> Any:
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value  # ends a cycle, and keeps the id taken
            self._copies[id(value)] = value, self._made(value, depth - 1)
        return self._copies[id(value)][1]

    def _made(self, value: Any, depth: int) -> Any:
        if isinstance(value, nn.Module):
            self.numbers += [each for each in value.state_dict().values() if isinstance(each, Tensor)]
            module = plain_copy(value).eval()
            for parameter in module.parameters():
                parameter.grad, parameter.requires_grad = None, False
            return module
        if isinstance(value, Tensor | np.ndarray):
            self.numbers.append(value)
        elif depth < 0 or isinstance(value, type | ModuleType | Interactions):
            pass
        elif isinstance(value, FunctionType):
            return self._function(value, depth)
        elif isinstance(value, MethodType):
            if changed := self._changed(enumerate([value.__self__]), depth):
                return MethodType(value.__func__, changed[0])
        elif type(value) in (list, tuple, dict):
            members = value if isinstance(value, dict) else dict(enumerate(value[: _MOST_MEMBERS + 1]))
            if len(members) <= _MOST_MEMBERS and (changed := self._changed(members.items(), depth)):
                return value | changed if members is value else type(value)((members | changed).values())
        elif isinstance(value, partial):
            parts: dict[int, Any] = dict(enumerate([value.func, *value.args]))
            changed, keywords = (self._changed(each.items(), depth) for each in (parts, value.keywords))
            if changed or keywords:
                first, *rest = (parts | changed).values()
                return partial(first, *rest, **value.keywords | keywords)
        elif changed := self._changed(list(getattr(value, "__dict__", {}).items()), depth):
            vars(value := copy.copy(value)).update(changed)
        return value

    def _changed(self, named: Iterable[tuple[Any, Any]], depth: int) -> dict[Any, Any]:
        return {name: own for name, value in named if (own := self._of(value, depth)) is not value}

    def _function(self, function: FunctionType, depth: int) -> FunctionType:
        space, closure = function.__globals__, function.__closure__ or ()
        defaults, keywords = dict(enumerate(function.__defaults__ or ())), function.__kwdefaults__ or {}
        held = (
            [(name, space[name]) for name in _names(function.__code__) if name in space],
            [(place, cell.cell_contents) for place, cell in enumerate(closure) if cell != CellType()],
            defaults.items(),
            keywords.items(),
        )
        named, cells, given, by_name = changes = [self._changed(each, depth) for each in held]
        if not any(changes):
            return function
        closure = tuple(CellType(cells[i]) if i in cells else cell for i, cell in enumerate(closure))
        own = FunctionType(function.__code__, space | named, None, (*(defaults | given).values(),), closure)
        own.__kwdefaults__ = keywords | by_name
        return own


def _names(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each)]
    return [*code.co_names, *inner]
