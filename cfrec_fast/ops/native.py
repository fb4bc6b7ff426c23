"""The compiled modules: which one runs, on how many threads and with what memory."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch  # before _cpu, so that both use torch's OpenMP runtime

from cfrec_fast import _cpu
from cfrec_fast.errors import DeviceError
from cfrec_fast.ops import gpu

Device = str | torch.device
WARP = 32
_CACHE_LINE = 64
_HOST = torch.device("cpu")

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)

# OpenMP's threads do not survive a fork: a child that waited for them would hang.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def simd_levels() -> list[str]:
    """The levels that this processor can run, slowest first."""
    return _cpu.levels()


class Level(NamedTuple):
    """What runs the kernels on CPU tensors."""

    name: str
    row_width: int
    run: Callable[[str, dict[str, object], Callable[[int], int]], None]


def _checked_level(name: str) -> Level:
    if name not in simd_levels():
        usable = ", ".join(simd_levels())
        raise DeviceError(f"The SIMD level {name!r} cannot run here. Set CFREC_SIMD to one of: {usable}.")
    return Level(name, 16, partial(_cpu.run, name))


_level = _checked_level(os.environ.get("CFREC_SIMD") or simd_levels()[-1])


def row_width(device: torch.device) -> int:
    """What a kernel on this device wants a row of lanes padded to."""
    return WARP if device.type == "cuda" else _level.row_width


@contextmanager
def use_simd(name: str) -> Iterator[None]:
    """Run the whole process's CPU kernels at another level, for tests and benchmarks."""
    global _level
    before, _level = _level, _checked_level(name)
    try:
        yield
    finally:
        _level = before


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's kernels on this thread, for callers that bring their own parallelism."""
    token = _thread_limit.set(1)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@contextmanager
def torch_on_one_thread() -> Iterator[None]:
    """For torch's matrix products, whose rounding depends on the thread count. The kernels keep theirs."""
    before = torch.get_num_threads()
    token = _thread_limit.set(_thread_limit.get() or before)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        _thread_limit.reset(token)


@contextmanager
def stopped_by(event: threading.Event) -> Iterator[None]:
    """Start no more kernels on this thread once `event` is set. Ctrl-C itself reaches only the main one."""
    token = _stop.set(event)
    try:
        yield
    finally:
        _stop.reset(token)


def info() -> dict[str, Any]:
    facts = {
        "simd": _level.name,
        "threads": torch.get_num_threads(),
        "cuda_built": gpu.built(),
        "cuda_available": torch.cuda.is_available(),
    }
    return facts | {"cuda_built_for": gpu.module().built_for()} if gpu.built() else facts


def choose_device(name: Device) -> torch.device:
    """Resolve "auto", "cpu", "cuda" or "cuda:N", or say why it cannot be used."""
    if name == "auto":
        return torch.device("cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise DeviceError(f"Unknown device {name!r}. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    if device.type == "cpu":
        return torch.device("cpu")
    if obstacle := gpu.obstacle(device.index):
        raise DeviceError(f"{obstacle} Or use device='cpu'.")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def working_memory(device: torch.device) -> int:
    """Bytes that one piece of work should keep to."""
    if device.type == "cpu":
        return 128 << 20
    held = torch.cuda.memory_stats_as_nested_dict(device)  # memory_reserved() takes longer than most kernels
    cached = (
        held["reserved_bytes"]["all"]["current"] - held["allocated_bytes"]["all"]["current"] if held else 0
    )
    return (torch.cuda.mem_get_info(device)[0] + cached) // 4


def _allocate(scratch: list[Any], device: torch.device, size: int) -> int:
    scratch.clear()
    if device == _HOST:  # glibc reuses torch's aligned blocks poorly, so its heap would grow with each batch
        scratch.append(np.empty(size + _CACHE_LINE, np.uint8))
        return int(-(-scratch[0].ctypes.data // _CACHE_LINE) * _CACHE_LINE)
    scratch.append(torch.empty(size, dtype=torch.uint8, device=device))
    return scratch[0].data_ptr()


def run(kernel: str, values: dict[str, object], device: torch.device) -> None:
    """Call a kernel with checked arguments; see csrc/bindings/call.h."""
    if (stop := _stop.get()) and stop.is_set():
        raise KeyboardInterrupt
    allocate = partial(_allocate, [], device)
    if device == _HOST:
        values["threads"] = _thread_limit.get() or torch.get_num_threads()
        _level.run(kernel, values, allocate)
        return
    with torch.cuda.device(device):
        values["device"] = device.index
        values["stream"] = (torch.cuda.current_stream().cuda_stream, ())
        values["scratch_budget"] = working_memory(device)
        gpu.module().run("gpu", kernel, values, allocate)
