"""Timing, and the rows of the closing table."""

import os
import time
from collections.abc import Callable
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from cfrec_fast.ops import native

FAST_LEVELS = [level for level in native.simd_levels() if level != "baseline"] or ["baseline"]
SCALE = float(os.environ.get("CFREC_BENCH_SCALE", 1))
"""Below 1, shrinks the generated data and the samples: a trial run, which is not held to the targets."""

HEADER = "| Check | Ours | Peer | Ratio | Target | Met | Explained |\n|---|---|---|---|---|---|---|"


def scaled(size: int, least: int = 1) -> int:
    return max(round(size * SCALE), least)


class Row(NamedTuple):
    check: str
    ours: str
    target: str
    met: bool
    peer: str = ""
    ratio: str = ""
    explained: float | None = None

    def __str__(self) -> str:
        share = "" if self.explained is None else f"{self.explained:.1%}"
        met = ("yes" if self.met else "NO") + ("" if SCALE == 1 else f" (scale {SCALE:g})")
        return f"| {' | '.join([self.check, self.ours, self.peer, self.ratio, self.target, met, share])} |"


class Timed(NamedTuple):
    seconds: float
    result: Any


def duration(seconds: float) -> str:
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * factor:.4g} {unit}"


def share_explained(why) -> float:
    return float((why.sizes > 0).mean())


def speedup(check: str, ours: float, peer: float, least: float, explained: float | None = None) -> Row:
    """A row for two times, whose ratio is the peer's over ours."""
    target = f"≥ {least:g}x" if least >= 1 else f"≥ 1/{1 / least:g}x"
    return Row(
        check, duration(ours), target, peer / ours >= least, duration(peer), f"{peer / ours:.3g}x", explained
    )


def at_least(check: str, share: float, least: float, explained: float | None = None) -> Row:
    return Row(check, f"{share:.1%}", f"≥ {least:.0%}", share >= least, explained=explained)


def at_most(check: str, share: float, most: float) -> Row:
    return Row(check, f"{share:.1%}", f"≤ {most:.0%}", share <= most)


def within(check: str, seconds: float, most: float, explained: float | None = None) -> Row:
    return Row(check, duration(seconds), f"≤ {duration(most)}", seconds <= most, explained=explained)


def finished(work: Callable[[], Any]) -> Any:
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result


def timed(work: Callable[[], Any], rounds: int = 3) -> Timed:
    """The quickest of `rounds` runs, so a first run that warms up or compiles does not count."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        result = finished(work)
        times.append(time.perf_counter() - start)
    return Timed(min(times), result)


@contextmanager
def threads(count: int):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def timed_at_best_threads(work: Callable[[], Any], rounds: int = 3) -> Timed:
    """For PyTorch peers on the CPU, whose small operations can be quicker on one thread than on all."""
    with threads(1):
        alone = timed(work, rounds)
    return min(alone, timed(work, rounds), key=lambda run: run.seconds)
