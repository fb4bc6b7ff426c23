"""The work that a caller's torch code does, by the number and the size of its operations."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from cfrec_fast import tuning


class _TooMuch(BaseException):
    """No `except Exception` in the caller's code may swallow it."""


class _Meter(TorchFunctionMode):
    def __init__(self, most: float) -> None:
        super().__init__()
        self.most, self.cost = most, tuning.TORCH_COST[0]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
        each, per_number, per_product = tuning.TORCH_COST
        # Optimisers change lists of tensors in place. Reading an attribute costs nothing.
        made = [] if name == "__get__" else [result] if isinstance(result, Tensor) or not args else args[0]
        tensors = [one for one in made if isinstance(one, Tensor)] if isinstance(made, list) else []
        if name in ("linear", "matmul", "mm", "bmm") and args and isinstance(result, Tensor):
            self.cost += per_product * result.numel() * args[0].shape[-1]
        self.cost += sum(each + per_number * one.numel() for one in tensors)
        if self.cost > self.most:
            raise _TooMuch
        return result


def cost_of(work: Callable[[], object], most: float) -> float:
    """In seconds of a usual core, and the same on every machine. Past `most`, the work is stopped."""
    try:
        with _Meter(most) as meter:
            work()
    except _TooMuch:
        return math.inf
    return meter.cost
