"""Runs independent tasks here or on a dask.distributed cluster, with the same results either way."""

import pickle
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from cfrec_fast import progress
from cfrec_fast.data.notes import note
from cfrec_fast.errors import CfrecError, InputError

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_PER_THREAD = 2  # Enough to keep a worker busy while its last result travels.
_building = threading.Lock()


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
    import cloudpickle
    from distributed import KilledWorker, WorkerPlugin
    from distributed.client import FutureCancelledError

    # The scheduler keeps a plugin and hands it to every worker. Scattered data dies with its workers.
    class Parcel(WorkerPlugin):
        def __init__(self, packed: bytes) -> None:
            self.packed = packed

    name = f"cfrec-{uuid.uuid4().hex}"
    running: dict[Any, int] = {}
    finished: SimpleQueue = SimpleQueue()
    try:
        client.register_plugin(Parcel(cloudpickle.dumps(shared)), name=name)
        if not client.nthreads():
            note("The cluster has no worker yet. Waiting for one.")
        while True:
            room = _TASKS_PER_THREAD * max(1, sum(client.nthreads().values())) - len(running)
            for position, task in islice(tasks, max(0, room)):
                # Packed, since Dask would search lists and tuples for work of its own.
                packed = cloudpickle.dumps((function, task))
                future = client.submit(_run, name, packed, key=(name, position))
                running[future] = position
                future.add_done_callback(finished.put)
            if not running:
                return
            try:
                future = finished.get(timeout=1)
            except Empty:
                continue  # Look again for new workers.
            yield running.pop(future), future.result()
    except KilledWorker as error:
        raise CfrecError("One task killed several workers in turn. Give the workers more memory.") from error
    except (FutureCancelledError, OSError) as error:
        raise CfrecError(f"The cluster failed: {error}") from error
    finally:
        if client.status == "running":
            with suppress(OSError, ValueError):
                client.cancel(list(running))
                client.unregister_worker_plugin(name)


def _run(name: str, packed: bytes) -> Any:
    from distributed import get_worker

    parcel: Any = get_worker().plugins[name]
    with _building:
        if parcel.packed is not None:
            parcel.shared, parcel.packed = pickle.loads(parcel.packed), None
    function, task = pickle.loads(packed)
    return function(parcel.shared, task)
