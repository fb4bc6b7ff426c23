import os
import socket
import time

import pytest

from cfrec_fast.cluster import connect, map_tasks
from cfrec_fast.errors import InputError


def test_tasks_run_here_without_a_client():
    assert list(map_tasks(lambda base, task: base + task, 10, [3, 4])) == [(0, 13), (1, 14)]


def test_each_worker_unpacks_the_shared_value_once(client):
    def count_calls(calls, task):
        time.sleep(0.02)
        calls.append(task)
        return os.getpid(), len(calls), task

    tasks = [(len, "a tuple that Dask would call"), *range(19)]
    results = dict(map_tasks(count_calls, [], tasks, client))
    assert [results[position][2] for position in range(20)] == tasks
    workers = {pid for pid, _, _ in results.values()}
    assert len(workers - {os.getpid()}) == 2
    assert sum(calls == 1 for _, calls, _ in results.values()) == 2


def test_an_error_arrives_as_itself_and_the_workers_are_left_clean(client):
    def refuse(_, task):
        raise InputError(f"Not {task}.")

    with pytest.raises(InputError, match="Not 5"):
        list(map_tasks(refuse, None, [5], client))
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in plugins.values() for name in names if name.startswith("cfrec")]


def test_only_a_few_tasks_are_under_way(client):
    tasks = iter(range(1000))
    results = map_tasks(lambda _, task: task, None, tasks, client)
    next(results)
    results.close()
    assert next(tasks) <= 8


def test_an_unreachable_scheduler_is_bad_input():
    dask = pytest.importorskip("dask")
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach"), connect(f"127.0.0.1:{unused.getsockname()[1]}"):
            pass
