import errno
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow.parquet as pq
import pytest

import cfrec_fast as cf
from cfrec_fast import progress
from cfrec_fast.batch.plan import Plan
from cfrec_fast.errors import CfrecError, DeviceError, InputError
from cfrec_fast.results.writing import shard_name


def questions(model):
    users, items = model.data.user_ids, model.data.item_ids
    third = model.recommend(users, 3).items[:, 2]
    histories = {f"new {n}": dict.fromkeys(items[n : n + 9].tolist(), 1 + n % 5) for n in range(30, 0, -1)}
    return {
        "everyone": {},
        "some, in their order": {"users": [*users[::-2], users[-1]]},
        "nobody": {"users": []},
        "one target each": {"target": third},
        "one item for all": {"item": third[0], "top_n": 5},
        "restricted": {"candidates": set(items[:50].tolist()), "removable": lambda rating: rating >= 4},
        "histories": {"histories": histories},
        "candidates for some": {"users": users, "candidates": {u: items[u % 7 :: 3] for u in users[20:70]}},
        "the dicts' users": {
            "top_n": {"9": 2, 5: 7},
            "removable": {u: set(items[u % 2 :: 2]) for u in users[::3]},
        },
        "a question each": {
            "users": users,
            "item": dict(zip(users[20:40], third[20:40], strict=True)),
            "target": dict(zip(users[60:80], third[60:80], strict=True)),
            "removable": {users[25]: lambda rating: rating >= 4},
        },
        "one length each": {"top_n": 1 + users % 4},
        "a shard of unknown items": {"candidates": {u: items if u > 16 else [-1] for u in users[:20]}},
        "a shard of unknown users": {"users": [*range(-20, 20)], "target": {-20: third[0], 5: third[4]}},
        "a name among numbers": {"users": [*users[:20].tolist(), "nobody"]},
        "unknown to the histories": {"users": [*"abcdefghijklmnopq", "new 3"], "histories": histories},
        "certified": {"users": users[:20], "certify": True},
    }


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def interrupt_after(shards, error=KeyboardInterrupt):
    def listener(task, done, total):
        if done == shards:
            raise error

    return progress.listen(listener)


def test_shards_add_up_to_the_plain_answer(model, explainer, tmp_path):
    for name, question in questions(model).items():
        plain = explainer.explain(**question)
        summary = cf.explain_to(explainer, tmp_path / name, shard_size=16, **question)
        stored = cf.read_explanations(tmp_path / name)
        assert stored == plain, name
        assert summary == plain.summary()
        assert np.array_equal(stored.candidates, plain.candidates)


def test_the_folder_is_an_ordinary_parquet_data_set(model, explainer, tmp_path):
    users = model.data.user_ids
    cf.explain_to(explainer, tmp_path, users, top_n={users[-1]: 3}, shard_size=50)
    table = pq.read_table(tmp_path)
    assert table["user"].to_pylist() == users.tolist()
    assert table["top_n"].to_pylist()[-2:] == [None, 3]


def test_a_shard_gets_only_its_own_users_entries(explainer):
    plan = Plan.of(explainer, "explain", [1, 2, 3], 2, {"candidates": {3: [8], "1": {7, 5}, 4: [9]}})
    entries = [plan.shard(index)["candidates"] for index in range(len(plan))]
    assert [{user: list(own) for user, own in each.items()} for each in entries] == [{1: [5, 7]}, {3: [8]}]
    assert plan.common == {}


def test_an_interrupted_job_continues_where_it_stopped(explainer, tmp_path):
    cf.explain_to(explainer, tmp_path / "calm", shard_size=16)
    folder = tmp_path / "troubled"
    with interrupt_after(3), pytest.raises(KeyboardInterrupt):
        cf.explain_to(explainer, folder, shard_size=16)
    written = {path: path.stat().st_ino for path in folder.iterdir()}
    assert len(written) == 3
    (folder / f".0123456789ab.{shard_name(3, 8)}").write_bytes(b"half a shard")
    cf.explain_to(explainer, folder, shard_size=16)
    assert contents(folder) == contents(tmp_path / "calm")
    assert all(path.stat().st_ino == inode for path, inode in written.items())


def test_a_full_disk_is_a_clear_error_and_the_job_continues(explainer, tmp_path, monkeypatch):
    def fill_up(table, path, **options):
        path.write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        listener = progress.listen(
            lambda _, done, __: done == 2 and patch.setattr(pq, "write_table", fill_up)
        )
        with listener, pytest.raises(CfrecError, match="No space left"):
            cf.explain_to(explainer, tmp_path, shard_size=16)
    assert len(contents(tmp_path)) == 2
    cf.explain_to(explainer, tmp_path, shard_size=16)
    assert cf.read_explanations(tmp_path) == explainer.explain()


def test_another_job_is_refused_and_nothing_changes(model, explainer, tmp_path):
    job = {"shard_size": 16, "removable": lambda rating: rating >= 4}
    with interrupt_after(2), pytest.raises(KeyboardInterrupt):
        cf.explain_to(explainer, tmp_path, **job)
    before = contents(tmp_path)
    others = {
        "another model": (cf.Explainer(cf.MF(dim=8, seed=1).fit(model.data)), {}),
        "other settings": (cf.Explainer(model, k=6), {}),
        "other users": (explainer, {"users": model.data.user_ids[::-1]}),
        "another question": (explainer, {"removable": lambda rating: rating >= 3}),
        "another shard size": (explainer, {"shard_size": 15}),
    }
    for difference, (other, changes) in others.items():
        with pytest.raises(InputError, match=difference):
            cf.explain_to(other, tmp_path, **job | changes)
    assert contents(tmp_path) == before


def test_another_kind_of_device_is_refused(explainer, tmp_path):
    with interrupt_after(1), pytest.raises(KeyboardInterrupt):
        cf.explain_to(explainer, tmp_path, shard_size=16)
    (path,) = tmp_path.iterdir()
    shard = cf.read_explanations(path)
    shard.settings["device"] = "cuda"
    shard.write(path)
    with pytest.raises(DeviceError, match="made on cuda"):
        cf.explain_to(explainer, tmp_path, shard_size=16)
    assert list(tmp_path.iterdir()) == [path]


def test_other_peoples_files_and_damaged_shards_are_left_alone(explainer, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        cf.explain_to(explainer, tmp_path)
    (tmp_path / "thesis.txt").rename(tmp_path / shard_name(0, 1))
    with pytest.raises(InputError, match="Delete that file"):
        cf.explain_to(explainer, tmp_path)
    assert contents(tmp_path) == {shard_name(0, 1): b"mine"}


def test_two_runs_cannot_share_a_folder(explainer, tmp_path):
    with (
        progress.listen(lambda *_: cf.explain_to(explainer, tmp_path)),
        pytest.raises(CfrecError, match="Another run"),
    ):
        cf.explain_to(explainer, tmp_path)


def test_a_bad_question_leaves_no_folder(explainer, tmp_path):
    for question in (
        {"users": ["nobody"]},
        {"top_n": 0},
        {"target": {1: 1, 120: -1}},
        {"top_n": {"nobody": 3}},
    ):
        with pytest.raises(InputError):
            cf.explain_to(explainer, tmp_path / "why", shard_size=16, **question)
    assert not list(tmp_path.iterdir())


def test_the_command_survives_ctrl_c_and_a_kill(model_file, explainer, tmp_path):
    command = [sys.executable, "-m", "cfrec_fast", "explain", model_file, "-o", tmp_path, "--shard-size", "1"]
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        wanted = len(list(tmp_path.glob("part*"))) + 5
        with subprocess.Popen([*command, "--device", "cpu"], stderr=subprocess.PIPE, text=True) as process:
            while len(list(tmp_path.glob("part*"))) < wanted and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(stop)
            assert "Traceback" not in process.stderr.read()
        assert process.returncode == status
    cf.explain_to(explainer, tmp_path, shard_size=1)
    assert cf.read_explanations(tmp_path) == explainer.explain()


def test_ctrl_c_stops_the_retrainings_on_other_threads(model):
    ncf = cf.NCF(steps=50).fit(model.data, device="cpu")
    why = cf.Explainer(ncf, "accent", device="cpu").explain()
    before = set(threading.enumerate())
    ctrl_c = threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    with progress.listen(lambda *_: ctrl_c.start()), pytest.raises(KeyboardInterrupt):
        cf.verify(ncf, why, steps=5_000_000, device="cpu")  # minutes each, if they ran to the end
    assert set(threading.enumerate()) <= {*before, ctrl_c}


def test_a_cluster_gives_the_local_answers(model, explainer, client):
    for name, question in questions(model).items():
        why = cf.explain_in_shards(explainer, client=client, shard_size=16, **question)
        assert why == explainer.explain(**question), name
        assert why.data is model.data


def test_a_cluster_gives_the_local_verdicts(model, explainer, client):
    why = explainer.explain(model.data.user_ids[:30])
    why = cf.read_explanations([vars(each) | {"removed": each.removed[: each.user % 4]} for each in why])
    for group in (1, 4):
        here, there = (
            cf.verify(model, why, group=group, device="cpu", client=each) for each in (None, client)
        )
        assert 0 < here.esp < 1
        assert there.holds.tolist() == here.holds.tolist()
        assert str(there) == str(here)


def test_a_worker_dies_in_the_middle_of_a_job(explainer, client, kill_a_worker, tmp_path):
    cf.explain_to(explainer, tmp_path / "calm", shard_size=4)
    with progress.listen(lambda _, done, __: done == 5 and kill_a_worker()):
        cf.explain_to(explainer, tmp_path / "troubled", client=client, shard_size=4)
    assert contents(tmp_path / "troubled") == contents(tmp_path / "calm")


def test_a_wrapped_function_travels_and_is_known_by_its_content(model, client, tmp_path):
    def wrapped(power, **options):
        weights = model.weights["item"] @ model.weights["item"].T
        return cf.Explainer(
            cf.wrap(
                lambda rows: rows**power @ weights, model.data, reads="history", check_data=False, **options
            )
        )

    job = {"users": model.data.user_ids[:24], "shard_size": 8}
    with interrupt_after(1), pytest.raises(KeyboardInterrupt):
        cf.explain_to(wrapped(1), tmp_path, **job)
    with pytest.raises(InputError, match="another model"):
        cf.explain_to(wrapped(2), tmp_path, **job)
    cf.explain_to(wrapped(1, batch_size=50), tmp_path, client=client, **job)
    why = cf.read_explanations(tmp_path)
    assert why.sizes.any()
    assert [each.removed for each in why] == [each.removed for each in wrapped(1).explain(job["users"])]
