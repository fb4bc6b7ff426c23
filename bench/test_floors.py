"""Each kernel's time against its floor: the longer of its least arithmetic and its least traffic.

The two ceilings are measured here, by float32 multiply-adds and a copy. `-k cpu` or `-k cuda` chooses.
"""

import ctypes
import subprocess
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.ops import gpu, native, signature
from least_work import LEAST_WORK
from measure import Row, duration, scaled, timed
from test_gpu import LARGE, SETTINGS, short_schedules  # noqa: F401
from workloads import ROOT, trained

WORKLOADS = {
    "cpu": {"MF": ("a tenth of ML-25M", SETTINGS["MF"]), "NCF": ("like ML-100K", {})},
    "cuda": {kind: (LARGE, settings) for kind, settings in SETTINGS.items()},
}
ROUNDS, NOTABLE_SHARE = 3, 0.02


def cpu_operations():
    """Per second, of bare multiply-adds. The libraries' matrix products can be far from that."""
    with TemporaryDirectory() as folder, ThreadPoolExecutor(cores := torch.get_num_threads()) as pool:
        flags = "-std=c++20", "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-DCFREC_LEVEL=native"
        source, library = ROOT / "bench" / "multiply_adds.cpp", f"{folder}/multiply_adds.so"
        subprocess.run(["c++", *flags, "-fPIC", "-I", ROOT / "csrc", source, "-o", library], check=True)
        loop = ctypes.CDLL(library).multiply_adds
        loop.restype = ctypes.c_double
        seconds, operations = timed(
            lambda: sum(
                pool.map(lambda _: loop(30_000_000, ctypes.byref(ctypes.c_float(0.5))), range(cores))
            ),
            8,
        )
    return operations / seconds


def gpu_operations():
    square = torch.randn(8192, 8192, device="cuda")
    return 2 * len(square) ** 3 / timed(lambda: square @ square).seconds


@cache
def ceilings(device):
    """Operations and bytes per second."""
    long, copy = torch.ones(2, scaled(2**27), device=device)
    traffic = 2 * long.nbytes / timed(lambda: copy.copy_(long), 8).seconds
    return np.array([cpu_operations() if device == "cpu" else gpu_operations(), traffic])


def by_kernel(work, monkeypatch):
    """The seconds of each kernel's calls in the quickest round, and their least work."""
    rounds, least, run, checked = [], defaultdict(lambda: np.zeros(2)), native.run, signature._Kernel.run

    def clocked(kernel, values, device):
        timed(lambda: None, 1)  # waits for what came before
        rounds[-1][kernel] += timed(lambda: run(kernel, values, device), 1).seconds

    def counted(kernel, given):
        checked(kernel, given)
        if kernel.name in LEAST_WORK:
            least[kernel.name] += LEAST_WORK[kernel.name](given)

    with monkeypatch.context() as patch:
        patch.setattr(signature._Kernel, "run", counted)
        work()
    with monkeypatch.context() as patch:
        patch.setattr(native, "run", clocked)
        for _ in range(ROUNDS):
            rounds.append(Counter())
            work()
    return {kernel: min(each[kernel] for each in rounds) for kernel in rounds[0]}, least


@pytest.mark.parametrize("kind", ["MF", "NCF"])
@pytest.mark.parametrize("device", WORKLOADS)
def test_floors(device, kind, report, monkeypatch):
    if device == "cuda" and gpu.obstacle():
        pytest.skip("needs the CUDA build and a GPU")
    name, settings = WORKLOADS[device][kind]
    model, (operations, traffic) = trained(kind, name, device, **settings), ceilings(device)
    retrain = model.retrainer("warm", 2 if kind == "MF" else scaled(100), native.choose_device(device)).run
    nothing = torch.zeros(1, len(model.data), dtype=torch.bool, device=device)
    runs = {
        "refit": lambda: cf.Explainer(model, device=device).explain(),
        "accent": lambda: cf.Explainer(model, "accent", device=device).explain(),
        "retraining": lambda: list(retrain(nothing)),
    }
    if kind == "MF":
        runs["training"] = lambda: cf.MF(**settings, sweeps=4, solver="cg").fit(model.data, device=device)
    report(
        Row(f"ceilings, {device}", f"{operations / 1e9:,.0f} GFLOP/s, {traffic / 1e9:,.0f} GB/s", "", True)
    )
    for job, work in runs.items():
        spent, least = by_kernel(work, monkeypatch)
        for kernel, seconds in spent.items():
            if seconds < NOTABLE_SHARE * sum(spent.values()):
                continue
            shown = ("no floor is known",)
            if kernel in least:
                floor, bound = max(
                    zip(least[kernel] / ceilings(device), ("arithmetic", "bandwidth"), strict=True)
                )
                shown = f"{duration(floor)} ({bound})", f"{seconds / floor:.2g}x the floor"
            report(Row(f"{kind}, {name}, {job}: {kernel}", duration(seconds), "", True, *shown))
