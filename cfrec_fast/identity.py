"""Tells whether work that is resumed, or shared among machines, is the same work."""

import copyreg
import hashlib
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from cfrec_fast import __version__
from cfrec_fast.models.base import Model

_OF_THE_MACHINE = {"batch_size", "home"}
"""How a wrapped function is run follows the free memory, and changes no result."""


@cache
def release() -> str:
    """The version and a hash of the source, since every commit between two releases has one version."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return f"{__version__}+{digest([path.read_text('utf-8') for path in sources])[:8]}"


def digest(value: Any) -> str:
    """A hash of the content, the same in every process.

    A function counts with its code, defaults, closure and the globals that it names, and an object with its
    class and its state. Installed libraries count by name and version, and what cannot be pickled by type.
    """
    return _Digests().of([value])[:32]


def callers_functions(model: Model) -> list[Any]:
    """The functions and torch modules in a wrapped model, whose code its fingerprint does not cover."""
    found, seen = [], set()
    waiting: list[Any] = [model]
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if value is model or (_package(type(value)) == __package__ and hasattr(value, "__dict__")):
            waiting += _lasting(value, value.__getstate__() or {}).values()
        elif isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
        elif callable(value):
            found.append(value)
    return found


class _Digests:
    def __init__(self) -> None:
        self._known: dict[int, tuple[str, Any]] = {}  # holds each value, so that its id stays its own

    def of(self, value: Any) -> str:
        if type(value) in (type(None), bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = "cycle", value
            hashed = hashlib.sha256(type(value).__qualname__.encode())
            for part in self._parts(value):
                hashed.update(part if isinstance(part, memoryview) else f"{self.of(part)},".encode())
            self._known[id(value)] = hashed.hexdigest(), value
        return self._known[id(value)][0]

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return value
        if kind is dict:
            return value.items()
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if isinstance(value, bytes | bytearray):
            return [memoryview(value)]
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            is_short = value.is_floating_point() and value.element_size() < 4  # numpy lacks most of those
            return str(value.dtype), (value.float() if is_short else value).numpy(force=True)
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return str(value.dtype), value.shape, np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        if kind is CodeType:
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if kind is FunctionType:
            return _of_function(value)
        if isinstance(value, type | ModuleType):
            return _of_namespace(value)
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, Model):  # whose private state is its weights, its functions and caches
            state = _lasting(value, vars(value)) | {
                "protocol": value.protocol
            }  # also where it is the class's
            public = {name: state[name] for name in sorted(state.keys() - _OF_THE_MACHINE) if name[0] != "_"}
            return kind, value.fingerprint(), value.settings, value.data, public, callers_functions(value)
        return _of_object(value)


def _of_function(function: FunctionType) -> Iterator[Any]:
    yield function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)
    yield [cell.cell_contents for cell in function.__closure__ or () if cell != type(cell)()]
    if library := _library(function):
        yield library
    else:
        yield {name: function.__globals__.get(name) for name in _names(function.__code__)}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _of_namespace(space: type | ModuleType) -> Any:
    if library := _library(space):
        return library, space.__name__
    # Python adds data under such names as it goes, as when an instance is first pickled.
    own = {name: each for name, each in vars(space).items() if callable(each) or not name.startswith("__")}
    return getattr(space, "__bases__", ()), own


def _of_object(value: Any) -> Any:
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # a lock, a connection, an open file; each kind fails in its own way
        return [type(value)]
    if isinstance(reduced, str):  # known by its name, as a cached function is
        return reduced, getattr(value, "__wrapped__", None)
    build, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    state = _lasting(value, state) if isinstance(state, dict) else state
    return type(value), build, arguments, state, list(items or ()), list(pairs or ())


def _lasting(value: Any, state: dict[Any, Any]) -> dict[Any, Any]:
    """Without what is only cached."""
    return {
        name: each
        for name, each in state.items()
        if not isinstance(getattr(type(value), str(name), None), cached_property)
    }


def _module(defined: Any) -> str:
    return defined.__name__ if isinstance(defined, ModuleType) else str(defined.__module__)


def _package(defined: Any) -> str:
    return _module(defined).partition(".")[0]


def _library(defined: Any) -> str | None:
    """The module and its version, unless the code is the caller's own."""
    name = _package(defined)
    about = getattr(sys.modules.get(name), "__dict__", {})
    installed = name != "__main__" and "-packages" in str(about.get("__file__") or about.get("__path__"))
    if installed or name == __package__ or name in sys.stdlib_module_names:
        return f"{_module(defined)} {about.get('__version__')}"
    return None
