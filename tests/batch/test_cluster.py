import gc
import os
import socket
import subprocess
import sys
import threading
import time
import zlib
from subprocess import PIPE

import pytest

from cfrec_fast import cluster
from cfrec_fast.cluster import connect, map_tasks
from cfrec_fast.errors import CfrecError, InputError


def left_on(client):
    """The scheduler's tasks, the workers' data, and the models in their memory."""

    def on_worker(dask_worker):
        return len(dask_worker.data) + sum(type(each).__name__ == "MF" for each in gc.get_objects())

    tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return tasks + sum(client.run(on_worker).values())


def assert_left_clean(client):
    deadline = time.monotonic() + 30
    while left_on(client):
        assert time.monotonic() < deadline
        time.sleep(0.1)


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
    assert_left_clean(client)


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


def test_a_killed_client_leaves_no_model_behind(client, model_file):
    program = f"""
import cfrec_fast as cf, distributed
from cfrec_fast import progress
with progress.listen(lambda task, done, total: done == 9 and (print(flush=True), input())):
    client = distributed.Client({client.scheduler.address!r})
    cf.explain_in_shards(cf.Explainer(cf.load({str(model_file)!r})), client=client, shard_size=1)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=PIPE, stdout=PIPE) as process:
        try:
            assert process.stdout.readline()
            assert left_on(client)
        finally:
            process.kill()
    assert_left_clean(client)


def test_a_large_value_travels_in_pieces_and_the_scheduler_holds_it_once(client, monkeypatch):
    def sizes(dask_scheduler):
        return [len(cloudpickle.dumps(task.run_spec)) for task in dask_scheduler.tasks.values()]

    cloudpickle = pytest.importorskip("cloudpickle")
    monkeypatch.setattr(cluster, "_PIECE_BYTES", 50_000)
    value = os.urandom(1_000_000)
    results = map_tasks(lambda value, _: (os.getpid(), zlib.crc32(value)), value, range(4), client)
    answers = [next(results)[1] for _ in range(4)]
    held = client.run_on_scheduler(sizes)
    assert list(results) == []
    assert len(set(answers)) == 2
    assert {checksum for _, checksum in answers} == {zlib.crc32(value)}
    assert max(held) < 51_000
    assert len(value) < sum(held) < 1.1 * len(value)


def test_a_worker_with_another_version_is_refused(client, monkeypatch):
    monkeypatch.setattr(cluster, "release", lambda: "0.0.1")
    with pytest.raises(
        CfrecError, match=r"worker tcp://127\S+ cannot .* needs cfrec_fast 0.0.1, and the worker"
    ):
        list(map_tasks(max, 1, [2], client))


def test_what_cannot_be_pickled_is_bad_input(client):
    with pytest.raises(InputError, match=r"cannot be sent.*lock"):
        list(map_tasks(max, threading.Lock(), [2], client))


@pytest.fixture
def empty():
    """A cluster without workers. Those that it gets are threads, which start at once."""
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(
            n_workers=0, processes=False, protocol="tcp://", silence_logs=50, **local
        ) as own,
        distributed.Client(own, set_as_default=False) as client,
    ):
        yield client


def test_a_job_waits_for_a_first_worker_and_outlives_the_last(empty, caplog):
    threading.Timer(0.2, empty.cluster.scale, [1]).start()
    results = map_tasks(lambda base, task: base + task, 100, range(40), empty)
    first = next(results)
    assert "no worker yet" in caplog.text
    (worker,) = empty.cluster.workers.values()
    empty.sync(worker.close)
    threading.Timer(0.2, empty.cluster.scale, [2]).start()
    assert sorted([first, *results]) == [(task, 100 + task) for task in range(40)]


def test_an_adaptive_cluster_sees_the_demand(empty):
    empty.cluster.adapt(minimum=0, maximum=1, interval="50ms")
    assert list(map_tasks(max, 1, [2], empty)) == [(0, 2)]


def test_a_task_that_kills_every_worker_ends_the_job(client, monkeypatch):
    monkeypatch.setattr(cluster, "_MOST_DEATHS", 0)
    with pytest.raises(CfrecError, match="killed several workers"):
        list(map_tasks(lambda *_: os.kill(os.getpid(), 9), None, [1], client))
