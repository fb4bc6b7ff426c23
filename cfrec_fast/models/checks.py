"""Checks of what callers hand to a model."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError

Value = TypeVar("Value")


def optional(check: Callable[..., Value], name: str, value: Any, **options: Any) -> Value | None:
    return None if value is None else check(name, value, **options)


def interval(name: str, value: Any) -> tuple[float, float]:
    match value:
        case [numbers.Real() as low, numbers.Real() as high] if 0 < float(high) - float(low) < math.inf:
            return float(low), float(high)
    raise InputError(f"{name} must be a lower and a higher number, such as (1, 5), not {value!r}.")


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not or_zero):
        raise InputError(f"{name} must be a number {'of at least' if or_zero else 'above'} 0, not {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not least <= int(value) < 2**62:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def interactions(data: Any) -> Interactions:
    if not isinstance(data, Interactions):
        raise InputError(
            f"The data must be Interactions, not {type(data).__name__}. "
            "Pass it through read_interactions first."
        )
    if len(data) == 0:
        raise InputError("The data holds no interactions.")
    return data


def tensors(weights: Any) -> dict[str, Tensor]:
    """Finite float32 copies on the CPU."""
    copies = {}
    for name, given in _named(weights).items():
        try:
            tensor = given.detach() if isinstance(given, Tensor) else torch.tensor(given)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The weight {name!r} is not an array of numbers: {error}.") from error
        if not tensor.is_floating_point():
            raise InputError(f"The weight {name!r} must hold floating-point numbers, not {tensor.dtype}.")
        copies[name] = tensor.to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format)
        if not copies[name].isfinite().all():
            raise InputError(f"The weight {name!r} holds NaN or infinity.")
    return copies


def last_size(weights: Any, name: str) -> int:
    """Read from the caller's own weights, so that a size past a limit is refused before any copy."""
    given = _named(weights).get(name, 0.0)
    if not (shape := given.shape if hasattr(given, "shape") else tensors({name: given})[name].shape):
        raise InputError(f"The weights lack the table {name!r}. They have: {', '.join(map(str, weights))}.")
    return shape[-1]


def _named(weights: Any) -> Mapping[str, Any]:
    if not isinstance(weights, Mapping):
        raise InputError(f"The weights must be a dict of tensors by name, not {type(weights).__name__}.")
    return weights


def shapes(
    weights: Mapping[str, Tensor], expected: Mapping[str, tuple[int, ...]], data: Interactions
) -> None:
    if missing := [name for name in expected if name not in weights]:
        raise InputError(f"The weights lack {', '.join(missing)}.")
    if extra := [str(name) for name in weights if name not in expected]:
        raise InputError(f"The weights have tensors that this model does not use: {', '.join(extra)}.")
    for name, shape in expected.items():
        if weights[name].shape != shape:
            raise InputError(
                f"The weight {name!r} has the shape {tuple(weights[name].shape)}, "
                f"but {shape} fits the others and "
                f"the data's {data.n_users:,} users and {data.n_items:,} items."
            )
