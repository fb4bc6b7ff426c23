"""Many retrainings side by side: one per thread on the CPU, and as many as fit at once on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event
from typing import TypeVar

import torch
from torch import Tensor

from cfrec_fast import progress
from cfrec_fast.models.base import Model
from cfrec_fast.models.users import UserBatch
from cfrec_fast.ops import native

Result = TypeVar("Result")

# One retraining of this many interactions keeps all threads busy, and a copy for each would waste memory.
_LARGE = 2_000_000
_MOST_ABREAST = 512


def retrain_each(
    model: Model,
    removals: Sequence[Tensor],
    look: Callable[[int, UserBatch], Result],
    *,
    protocol: str,
    steps: int | None,
    device: torch.device,
) -> list[Result]:
    """Retrain once without each tensor of interactions, and give look(its position, all users afterwards)."""
    retrainer = model.retrainer(protocol, steps, device)
    on_cpu = device.type == "cpu"
    abreast = (
        1 if on_cpu else max(1, min(_MOST_ABREAST, native.working_memory(device) // retrainer.bytes_each))
    )

    def run(first: int) -> list[Result]:
        own = removals[first : first + abreast]
        dropped = torch.zeros(len(own), len(model.data), dtype=torch.bool, device=device)
        for mask, removal in zip(dropped, own, strict=True):
            mask[removal] = True
        retrained = map(model.retrained_users, retrainer.run(dropped), dropped)
        return [look(position, everyone) for position, everyone in enumerate(retrained, first)]

    def run_alone(first: int) -> list[Result]:
        with native.single_threaded(), native.stopped_by(over):
            return run(first)

    starts, results = range(0, len(removals), abreast), []
    threads = torch.get_num_threads() if on_cpu and len(model.data) < _LARGE and len(removals) > 1 else 1
    progress.report("Retraining", 0, len(removals))
    pool, over = ThreadPoolExecutor(threads), Event()
    try:
        for part in _in_turn(pool, run_alone, starts) if threads > 1 else map(run, starts):
            results += part
            progress.report("Retraining", len(results), len(removals))
    finally:
        over.set()
        pool.shutdown(cancel_futures=True)
    return results


def _in_turn(pool: ThreadPoolExecutor, work: Callable[[int], Result], tasks: range) -> Iterator[Result]:
    """Like `pool.map`, but it keeps waking up: with Polars imported, Ctrl-C does not end a plain wait."""
    for future in [pool.submit(work, task) for task in tasks]:
        while not wait([future], timeout=0.1).done:
            pass
        yield future.result()
