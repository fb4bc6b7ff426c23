"""Long jobs under trouble: kills, a lost worker and Ctrl-C. And the report on a large run."""

import json
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

import cfrec_fast as cf
from measure import Row, duration, scaled, timed, within
from workloads import model_file

DATA = "a tenth of ML-25M"
KILLS = 20


@contextmanager
def running(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def job(folder, *options):
    model = model_file("MF", DATA, dim=64)
    return running("cfrec_fast", "explain", model, "-o", folder, "--shard-size", scaled(20), *options)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, "the process ended too early"
        time.sleep(0.002)


def shards(folder):
    return len(list(folder.glob("part-*")))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with job(folder) as process:
        assert process.wait() == 0
    return folder


def compare(check, folder, undisturbed):
    ours, theirs = (
        {path.name: path.read_bytes() for path in each.iterdir()} for each in (folder, undisturbed)
    )
    users = cf.read_explanations(folder).table["user"].to_pylist()
    once = users == cf.load(model_file("MF", DATA, dim=64)).data.user_ids.tolist()
    same = sum(ours.get(name) == content for name, content in theirs.items())
    outcome = f"{len(users):,} users; {same} of {len(theirs)} shards identical"
    return Row(check, outcome, "every user once, equal to an undisturbed run", once and ours == theirs)


def test_killed_at_random(undisturbed, tmp_path, report):
    chance = random.Random(0)
    for _ in range(KILLS):
        goal = shards(tmp_path) + chance.randint(1, shards(undisturbed) // (2 * KILLS))
        with job(tmp_path) as process:
            wait_until(lambda goal=goal: shards(tmp_path) >= goal, process)
            time.sleep(chance.uniform(0, 0.02))
        assert process.returncode == -signal.SIGKILL
    with job(tmp_path) as process:
        assert process.wait() == 0
    report(compare(f"explain to a folder, killed {KILLS} times", tmp_path, undisturbed))


def test_a_worker_is_killed(undisturbed, tmp_path, report):
    pytest.importorskip("distributed")
    about, folder = tmp_path / "scheduler.json", tmp_path / "why"
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            running("dask", "scheduler", *local, "--port", 0, "--scheduler-file", about)
        )
        wait_until(lambda: about.exists() and about.read_text().endswith("}"), scheduler)
        address = json.loads(about.read_text())["address"]
        alone = "--nthreads", 1, "--no-nanny"
        workers = [stack.enter_context(running("dask", "worker", address, *local, *alone)) for _ in range(2)]
        process = stack.enter_context(job(folder, "--scheduler", address))
        wait_until(lambda: shards(folder) >= shards(undisturbed) // 3, process)
        workers[0].kill()
        assert process.wait() == 0
    report(compare("explain on Dask, one of two workers killed", folder, undisturbed))


@pytest.mark.parametrize("work", ["refit", "certify"])
def test_ctrl_c(work, tmp_path, report):
    """All users in one shard of an NCF model, so that the signal meets one long native call."""
    model, folder = model_file("NCF", "like ML-100K"), tmp_path / "why"
    (tmp_path / "users.txt").write_text("1\n2\n3\n" * 100_000)
    options = ["--certify"] if work == "certify" else ["--user", tmp_path / "users.txt"]
    with running("cfrec_fast", "explain", model, "-o", folder, "--shard-size", 10**6, *options) as process:
        wait_until(folder.exists, process)
        time.sleep(3)
        process.send_signal(signal.SIGINT)
        seconds, status = timed(process.wait, rounds=1)
    assert status == 130
    report(within(f"from Ctrl-C to the exit, NCF {work}", seconds, 1))


def test_report(ours, tmp_path, report):
    pytest.importorskip("jinja2")
    users = scaled(100_000, least=100)
    model = cf.MF(dim=16, regularization=5, sweeps=5).fit(cf.generate(users, 2_000, 30 * users))
    why, page = cf.Explainer(model).explain(), tmp_path / "report.html"
    seconds, _ = ours(lambda: cf.write_report(model, why, page), rounds=1)
    outcome = f"{duration(seconds)}, {page.stat().st_size / 1e6:.1f} MB"
    report(Row(f"report on {len(why):,} explanations", outcome, "≤ 10 s", seconds <= 10))


def test_csv(ours, tmp_path, report):
    users = scaled(50_000, least=100)
    model = cf.MF(dim=32, regularization=5, sweeps=4).fit(cf.generate(users, 3_000, 50 * users))
    finding, why = timed(cf.Explainer(model).explain, rounds=2)
    writing, _ = ours(lambda: why.write(tmp_path / "why.csv"), rounds=3)
    check = f"{len(why):,} explanations as CSV with sentences, {(why.sizes > 0).mean():.1%} with a set"
    report(Row(check, duration(writing), f"≤ {duration(finding)}, to find them", writing <= finding))
