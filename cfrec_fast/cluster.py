"""Runs independent tasks here or on a dask.distributed cluster, with the same results either way."""

import pickle
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count, islice
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from cfrec_fast import progress
from cfrec_fast.data.notes import note
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.identity import release

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_PER_THREAD = 2  # Enough to keep a worker busy while its last result travels.
_PIECE_BYTES = 8 << 20  # Dask warns of a task over 10 MB, and cannot send one over 4 GiB.
_MOST_DEATHS = 3  # As Dask's own allowed-failures.
_SECONDS_BETWEEN_LOOKS = 0.5
_KILLER = "One task killed several workers in turn. Give the workers more memory."


def map_tasks(
    function: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task], client: Any = None
) -> Iterator[tuple[int, Result]]:
    """Yield `(position, function(shared, task))` for each task, in the order in which they finish.

    On the cluster of `client`, each worker gets `shared` once, also one that joins or restarts later, and
    the tasks of a worker that dies run again elsewhere. Only a few results wait in memory at a time.
    """
    if client is not None:
        yield from _map_on_cluster(function, shared, enumerate(tasks), client)
        return
    for position, task in enumerate(tasks):
        with progress.listen(None):  # The caller reports on the whole.
            result = function(shared, task)
        yield position, result


@contextmanager
def connect(address: str | None) -> Iterator[Any]:
    """A client of the scheduler at `address`, or None without an address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise CfrecError("A scheduler needs Dask. Install cfrec_fast with its extra [dask].") from error
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield client


def _map_on_cluster(
    function: Callable, shared: Any, tasks: Iterator[tuple[int, Any]], client: Any
) -> Iterator[tuple[int, Any]]:
    from distributed import KilledWorker

    job = _Job(client, (function, shared))
    try:
        if not client.nthreads():
            note("The cluster has no worker yet. Waiting for one.")
        while job.hand_out(tasks):
            with suppress(Empty):  # Then look again for new and lost workers.
                future = job.finished.get(timeout=_SECONDS_BETWEEN_LOOKS)
                if task := job.running.pop(future, None):
                    yield task.position, _result(future, task.worker)
    except KilledWorker as error:
        raise CfrecError(_KILLER) from error
    except (CancelledError, OSError) as error:
        raise CfrecError(f"The cluster failed: {error}") from error
    finally:
        if client.status == "running":
            with suppress(OSError):
                client.cancel(job.pieces)  # and with them all that depends on them


def _result(future: Future, worker: str) -> Any:
    try:
        return future.result()
    except ImportError as error:
        raise CfrecError(f"The worker {worker} cannot run this job: {error}.") from error


class _Task(NamedTuple):
    position: int
    packed: bytes
    """Since Dask would search lists and tuples for work of its own."""
    worker: str = ""
    deaths: int = 0


class _Job:
    """All that is on the cluster is a future, so Dask drops it when the client goes, however that happens.

    The shared value travels as tasks that return its pieces: unlike scattered data, those wait for a first
    worker and outlive the last. Each worker unpacks its own copy. Tasks are tied to a worker, since Dask
    would keep them all beside one copy, or move that copy about.
    """

    def __init__(self, client: Any, shared: Any) -> None:
        self.client, self.name = client, f"cfrec-{uuid.uuid4().hex}"
        self.keys = count()
        packed = _pack(shared)
        self.pieces = [
            self._submit("piece", bytes, packed[start : start + _PIECE_BYTES])
            for start in range(0, len(packed), _PIECE_BYTES)
        ]
        self.copies: dict[str, Any] = {}
        self.running: dict[Future, _Task] = {}
        self.waiting: deque[_Task] = deque()
        self.finished: SimpleQueue = SimpleQueue()

    def hand_out(self, tasks: Iterator[tuple[int, Any]]) -> bool:
        """Give every worker enough to do. False once all is done."""
        threads = self.client.nthreads()
        for worker in self.copies.keys() - threads.keys():
            self._take_back(worker)
        load = Counter(task.worker for task in self.running.values())
        # The first task of every thread comes before the second of any.
        places = sorted(
            (turn / own, worker)
            for worker, own in threads.items()
            for turn in range(load[worker], _TASKS_PER_THREAD * own)
        )
        wanted = max(0, len(places) + (not threads) - len(self.waiting))
        self.waiting.extend(_Task(position, _pack(task)) for position, task in islice(tasks, wanted))
        for _, worker in places[: len(self.waiting)]:
            self._start(self.waiting.popleft()._replace(worker=worker))
        return bool(self.running or self.waiting)

    def _start(self, task: _Task) -> None:
        unpack, run = _on_worker()
        if task.worker not in self.copies:
            self.copies[task.worker] = self._submit("unpack", unpack, release(), *self.pieces, on=task.worker)
        # This kind of future ends only once its result is here, so no fetch waits on a lost worker.
        executor = self.client.get_executor(workers=task.worker, pure=False)
        future = executor.submit(run, self.copies[task.worker], task.packed)
        self.running[future] = task
        future.add_done_callback(self.finished.put)

    def _take_back(self, worker: str) -> None:
        lost = [
            future for future, task in self.running.items() if task.worker == worker and not future.done()
        ]
        self.client.cancel(self.copies.pop(worker))
        for task in map(self.running.pop, lost):
            if task.deaths == _MOST_DEATHS:
                raise CfrecError(_KILLER)
            self.waiting.append(task._replace(deaths=task.deaths + 1))

    def _submit(self, step: str, *call: Any, on: str | None = None) -> Any:
        return self.client.submit(*call, key=(f"{step}-{self.name}", next(self.keys)), workers=on)


def _pack(value: Any) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"The job cannot be sent to the workers: {error}.") from error


def _on_worker() -> tuple[Callable, Callable]:
    """Local functions travel as code, so these also run where the package is missing or differs."""

    def unpack(wanted: str, *pieces: bytes) -> partial:
        try:
            from cfrec_fast.identity import release

            found = release()
        except ImportError:
            found = "another version or none"
        if found != wanted:
            raise ImportError(
                f"the job needs cfrec_fast {wanted}, and the worker has {found}. "
                "Install the same on every machine, and restart the workers"
            )
        return partial(*pickle.loads(b"".join(pieces)))

    def run(function: partial, task: bytes) -> Any:
        return function(pickle.loads(task))

    return unpack, run
