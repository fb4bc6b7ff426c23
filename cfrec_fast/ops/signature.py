"""Declares a kernel's arguments once, for both its torch schema and the checks that keep it in bounds."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import torch

from cfrec_fast import _cpu
from cfrec_fast.errors import InputError
from cfrec_fast.ops import native
from cfrec_fast.ops.spans import ascending

Sizes = dict[str, Any]
"""A call's arguments by name, together with the sizes that their shapes have bound."""
Size = str | int | Callable[[Sizes], int]
"""A function here must not read floats or what a tensor holds: its result is remembered. A rule may."""
Rule = tuple[Callable[[Sizes], "bool | Fit"], str]
"""One that gives a `Fit` is remembered too."""

_LIBRARY = torch.library.Library("cfrec", "DEF")
_KERNELS: dict[str, "_Kernel"] = {}
_SCHEMA_TYPES = {int: "int", float: "float", bool: "bool", list: "int[]"}
_ALIGNMENT = 16
_REMEMBERED_LAYOUTS = 1024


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
    known = tensor.__dict__.get("_cfrec_range")
    if known is None or version is None or known[0] != version:
        low, high = map(int, torch.aminmax(tensor))
        known = tensor.__dict__["_cfrec_range"] = (version, (low, high))
    return known[1]


class Fit(NamedTuple):
    """Each start + min(length, most) is within `total`."""

    start: str
    length: str
    total: int
    most: int = 2**31 - 1

    def holds(self, given: Sizes) -> bool:
        start, length = given[self.start], given[self.length]
        if not start.numel() or value_range(start)[1] + min(value_range(length)[1], self.most) <= self.total:
            return True
        return int((start + length.clamp(max=self.most)).max()) <= self.total


class _Range(NamedTuple):
    field: str
    least: int
    below: int

    def holds(self, given: Sizes) -> bool:
        field, least, below = self
        low, high = value_range(given[field])
        return least <= low and high < below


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
    _LIBRARY.define(f"{name}({', '.join(fields)}) -> ()")
    kernel = _KERNELS[name] = _Kernel(name, arguments, list(rules), ragged)
    for backend in ("CPU", "CUDA"):
        _LIBRARY.impl(name, lambda *given: kernel.run(dict(zip(arguments, given, strict=True))), backend)
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")


def call(name: str, /, *groups: dict[str, Any], **arguments: Any) -> None:
    """`torch.ops.cfrec.<name>` with all its checks, less the dispatcher, which costs as much as one user.

    Arguments in `groups` cost a third of what keywords do, and those in the first next to nothing.
    """
    given = groups[0] | arguments if groups else arguments
    for group in groups[1:]:
        given |= group
    _KERNELS[name].run(given)


class _Layout(NamedTuple):
    """What follows from a call's dtypes, devices, shapes and whole numbers, once they have been checked."""

    device: torch.device
    sizes: dict[str, int]
    demands: list[_Range | Fit]
    """On the tensors' contents."""
    fit_errors: dict[Fit, str]
    rules: list[Rule]
    """Those that have to look at a tensor or a float each time."""


class _Watched(dict[str, Any]):
    """Tells whether a rule has read more than a layout settles."""

    is_settled = True

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        self.is_settled &= not isinstance(value, torch.Tensor | float)
        return value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class _Kernel:
    def __init__(self, name: str, arguments: dict[str, Array | type], rules: list[Rule], ragged: bool):
        self.name, self.rules, self.ragged = name, rules, ragged
        self.arrays = {field: kind for field, kind in arguments.items() if isinstance(kind, Array)}
        self.layouts: dict[int, _Layout] = {}

    def run(self, given: dict[str, Any]) -> None:
        read, key = _cpu.read(given)
        if (layout := self.layouts.get(key)) is None:
            if len(self.layouts) >= _REMEMBERED_LAYOUTS:
                self.layouts.clear()
            layout = self.layouts[key] = self._checked_layout(given)
        for demand in _cpu.doubtful(read, layout.demands):
            if not demand.holds(given):
                raise self._unmet(demand, given, layout)
        sizes = given | layout.sizes if layout.rules else given
        for holds, error in layout.rules:
            if not holds(sizes):
                raise InputError(f"{self.name}: {error}.")
        values: dict[str, object] = {"read": read}
        if self.ragged:
            longest, order = given["length"], None
            if longest.shape[0] > 1:
                longest = longest.index_select(0, order := ascending(-longest))
            values["order"], values["longest"] = order, longest if longest.is_cpu else longest.cpu()
        native.run(self.name, values, layout.device)

    def _checked_layout(self, given: dict[str, Any]) -> _Layout:
        arrays = {field: kind for field, kind in self.arrays.items() if given[field] is not None}
        device = next(
            given[field].device for field, kind in arrays.items() if not (kind.optional or kind.on_host)
        )
        bound: dict[str, int] = {}
        for field, kind in arrays.items():
            _check_form(f"{self.name}: {field}", given[field], kind, device)
            for size, actual in zip(kind.shape, given[field].shape, strict=True):
                if isinstance(size, str) and size not in given:
                    bound.setdefault(size, actual)
        sizes, layout = given | bound, _Layout(device, bound, [], {}, [])
        for field, kind in arrays.items():
            shape, actual = tuple(_resolve(size, sizes) for size in kind.shape), tuple(given[field].shape)
            if actual != shape:
                raise InputError(f"{self.name}: {field} must have the shape {shape}, not {actual}.")
            if kind.least is not None and kind.below is not None and given[field].numel():
                layout.demands.append(_Range(field, kind.least, _resolve(kind.below, sizes)))
        for holds, error in self.rules:
            if isinstance(verdict := holds(watched := _Watched(sizes)), Fit):
                layout.demands.append(verdict)
                layout.fit_errors[verdict] = error
            elif not verdict:
                raise InputError(f"{self.name}: {error}.")
            elif not watched.is_settled:
                layout.rules.append((holds, error))
        return layout

    def _unmet(self, demand: _Range | Fit, given: Sizes, layout: _Layout) -> InputError:
        if isinstance(demand, Fit):
            return InputError(f"{self.name}: {layout.fit_errors[demand]}.")
        low, high = value_range(given[demand.field])
        allowed = f"must lie from {demand.least} to {demand.below - 1}"
        return InputError(f"{self.name}: {demand.field} {allowed}, but runs from {low} to {high}.")


def _resolve(size: Size, sizes: Sizes) -> int:
    return size(sizes) if callable(size) else sizes[size] if isinstance(size, str) else size


def _check_form(label: str, tensor: torch.Tensor, kind: Array, device: torch.device) -> None:
    if tensor.dtype != kind.dtype:
        raise InputError(f"{label} must be {kind.dtype}, not {tensor.dtype}.")
    if tensor.device != (home := torch.device("cpu") if kind.on_host else device):
        raise InputError(f"{label} must be on {home}, not on {tensor.device}.")
    if not tensor.is_contiguous() or (
        tensor.is_cuda and tensor.is_floating_point() and tensor.data_ptr() % _ALIGNMENT
    ):
        raise InputError(f"{label} must be contiguous, and on a GPU aligned to {_ALIGNMENT} bytes.")
    if tensor.dim() != len(kind.shape):
        raise InputError(
            f"{label} must have {len(kind.shape)} dimensions, not the shape {tuple(tensor.shape)}."
        )
