"""Runs the CUDA sources on the host, in place of the CPU's kernels. See docs/kernels.md."""

import ctypes
import fcntl
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "stand-in"
SCRATCH_BUDGET = 4 << 20  # small, so that tests reach it


class Card(NamedTuple):
    shared_per_processor: int
    shared_per_block: int
    blocks_per_processor: int
    tf32: bool


CARDS = {
    "h100": Card(228 << 10, 227 << 10, 32, True),
    "a10": Card(100 << 10, 99 << 10, 16, True),
    "t4": Card(64 << 10, 64 << 10, 16, False),
}
SETUPS = [f"{card}-{order}" for card in CARDS for order in ("forward", "reversed")]

_one_call = threading.Lock()


def build():
    settings = ["-DCFREC_STAND_IN=ON", "-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={sys.executable}"]
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for arguments in (["-S", ROOT, "-B", BUILD, "-G", "Ninja", *settings], ["--build", BUILD]):
            done = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"The stand-in does not build:\n{done.stdout}{done.stderr}")


@cache
def load():
    """The module `_cuda`, and the controls of the runtime beneath it."""
    path = BUILD / "stand_in.so"
    controls = ctypes.CDLL(path)
    controls.use_scratch.argtypes = ctypes.c_void_p, ctypes.c_size_t
    controls.streams_have_joined.restype = ctypes.c_bool
    return module_from_spec(spec_from_file_location("_cuda", path)), controls


@contextmanager
def use(setup):
    """Send kernel calls on CPU tensors to the CUDA sources, except inside `native.use_simd`."""
    from cfrec_fast.ops import native

    module, controls = load()
    card, order = setup.split("-")

    def run(kernel, values, allocate):
        def allocate_watched(size):
            address = allocate(size)
            controls.use_scratch(address, size)
            return address

        values |= {"device": 0, "stream": (0, ()), "scratch_budget": SCRATCH_BUDGET}
        with _one_call:
            controls.begin_call(*CARDS[card], order == "reversed")
            module.run("gpu", kernel, values, allocate_watched)
            assert controls.streams_have_joined(), "the main stream does not wait for the side one"

    with patch.object(native, "_level", native.Level(setup, native.WARP, run)):
        yield
