"""Declares a kernel's arguments once, for both its torch schema and the checks that keep it in bounds."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from cfrec_fast.errors import InputError
from cfrec_fast.ops import native

Sizes = dict[str, Any]
"""A call's arguments by name, together with the sizes that their shapes have bound."""
Size = str | int | Callable[[Sizes], int]
Rule = tuple[Callable[[Sizes], bool], str]

_LIBRARY = torch.library.Library("cfrec", "DEF")
_SCHEMA_TYPES = {int: "int", float: "float", bool: "bool", list: "int[]"}
# More than any GPU runs at once; the back ends size their scratch by these.
_LISTED_LENGTHS = 4096


@dataclass(frozen=True)
class Array:
    """A contiguous tensor. A name in `shape` is bound where it first appears and must agree after that."""

    dtype: torch.dtype
    shape: tuple[Size, ...]
    _: KW_ONLY
    optional: bool = False
    written: bool = False
    on_host: bool = False
    least: int | None = None
    below: Size | None = None
    """With `least`, the range of the values, for tensors that index others."""


Arguments = dict[str, Array | type]


def value_range(tensor: torch.Tensor) -> tuple[int, int]:
    """Remembered until the tensor changes, since the same large tables come with every call."""
    version = None if tensor.is_inference() else tensor._version
    known = getattr(tensor, "_cfrec_range", None)
    if known is None or version is None or known[0] != version:
        low, high = torch.aminmax(tensor)
        known = tensor._cfrec_range = (version, int(low), int(high))  # type: ignore[attr-defined]
    return known[1], known[2]


def fits(start: torch.Tensor, length: torch.Tensor, total: int) -> bool:
    return len(start) == 0 or int((start + length).max()) <= total


def define(
    name: str, arguments: dict[str, Array | type], rules: Iterable[Rule] = (), *, ragged: bool = True
) -> None:
    """Register `torch.ops.cfrec.<name>`. A ragged kernel has a task per entry of `length`."""
    fields = []
    for position, (field, kind) in enumerate(arguments.items()):
        if isinstance(kind, Array):
            fields.append(
                f"Tensor{f'(out{position}!)' if kind.written else ''}{'?' if kind.optional else ''} {field}"
            )
        else:
            fields.append(f"{_SCHEMA_TYPES[kind]} {field}")
    _LIBRARY.define(f"{name}(*, {', '.join(fields)}) -> ()")

    def kernel(**given: Any) -> None:
        device = next(
            given[field].device
            for field, kind in arguments.items()
            if isinstance(kind, Array) and not (kind.optional or kind.on_host)
        )
        sizes = dict(given)
        for field, kind in arguments.items():
            if isinstance(kind, Array) and given[field] is not None:
                _check_layout(f"{name}: {field}", given[field], kind, sizes, device)
        for field, kind in arguments.items():
            if isinstance(kind, Array) and given[field] is not None:
                _check_contents(f"{name}: {field}", given[field], kind, sizes)
        for holds, demand in rules:
            if not holds(sizes):
                raise InputError(f"{name}: {demand}.")
        if ragged:
            longest, given["order"] = given["length"].sort(descending=True)
            given["longest"] = longest[:_LISTED_LENGTHS].cpu()
        native.run(name, {field: _describe(value) for field, value in given.items()}, device)

    for backend in ("CPU", "CUDA"):
        _LIBRARY.impl(name, kernel, backend)


def _describe(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return value.data_ptr(), tuple(value.shape)
    if value is None or isinstance(value, list):
        return 0, tuple(value or ())
    return value


def _resolve(size: Size, sizes: Sizes) -> int:
    return size(sizes) if callable(size) else sizes[size] if isinstance(size, str) else size


def _check_layout(label: str, tensor: torch.Tensor, kind: Array, sizes: Sizes, device: torch.device) -> None:
    if tensor.dtype != kind.dtype:
        raise InputError(f"{label} must be {kind.dtype}, not {tensor.dtype}.")
    if tensor.device != (home := torch.device("cpu") if kind.on_host else device):
        raise InputError(f"{label} must be on {home}, not on {tensor.device}.")
    if not tensor.is_contiguous() or (
        tensor.is_cuda and tensor.is_floating_point() and tensor.data_ptr() % 16
    ):
        raise InputError(f"{label} must be contiguous, and on a GPU aligned to 16 bytes.")
    if tensor.dim() != len(kind.shape):
        raise InputError(
            f"{label} must have {len(kind.shape)} dimensions, not the shape {tuple(tensor.shape)}."
        )
    for size, actual in zip(kind.shape, tensor.shape, strict=True):
        if isinstance(size, str):
            sizes.setdefault(size, actual)


def _check_contents(label: str, tensor: torch.Tensor, kind: Array, sizes: Sizes) -> None:
    shape = tuple(_resolve(size, sizes) for size in kind.shape)
    if tensor.shape != shape:
        raise InputError(f"{label} must have the shape {shape}, not {tuple(tensor.shape)}.")
    if kind.least is not None and kind.below is not None and tensor.numel():
        (low, high), below = value_range(tensor), _resolve(kind.below, sizes)
        if low < kind.least or high >= below:
            raise InputError(
                f"{label} must lie from {kind.least} to {below - 1}, but runs from {low} to {high}."
            )
