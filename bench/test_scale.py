"""Refit and verify with MF dim 64 on the CPU, from one user to 25 million ratings."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import cfrec_fast as cf
from adapters import outside
from measure import Row, at_least, scaled, share_explained, speedup, threads, timed, within
from peers import implicit_als
from workloads import dataset, model_file, some_users, trained

LARGE, TENTH = "like ML-25M", "a tenth of ML-25M"


def explain_all(model):
    return cf.Explainer(model, device="cpu").explain()


def implicit_seconds(work, rounds):
    """implicit asks for one BLAS thread, but is not always quicker with it."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        alone = timed(work, rounds).seconds
    return min(alone, timed(work, rounds).seconds)


def peak_memory(name):
    """The peak of a fresh process that explains all users, and that less the model and the result."""
    if sys.platform != "linux":
        pytest.skip("reads the peak from /proc")
    path = model_file("MF", name, dim=64)
    command = [sys.executable, Path(__file__).with_name("peak_memory.py"), path]
    peak, result = map(int, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split())
    return peak, peak - result - path.stat().st_size


def test_all_users(ours, report):
    pytest.importorskip("implicit")
    model = trained("MF", LARGE, dim=64)
    seconds, why = ours(lambda: explain_all(model), rounds=2)
    peer, matrix = implicit_als(model)
    peer_seconds = implicit_seconds(lambda: peer.recommend(np.arange(matrix.shape[0]), matrix, N=5), 1)
    check = f"refit, MF dim 64, {LARGE}"
    report(speedup(f"{check}: against implicit's top 5", seconds, peer_seconds, 4, share_explained(why)))
    report(at_least(f"{check}: users with a set", share_explained(why), 0.95))


def test_memory(report):
    (peak, beyond), (_, beyond_tenth) = peak_memory(LARGE), peak_memory(TENTH)
    report(Row(f"refit, MF dim 64, {LARGE}: peak memory", f"{peak / 1e9:.2f} GB", "< 2 GB", peak < 2e9))
    check, growth = "ten times the users: memory beyond model, data and result", beyond / beyond_tenth
    sizes = f"{beyond / 1e6:.0f} MB", f"{beyond_tenth / 1e6:.0f} MB for a tenth"
    report(Row(check, sizes[0], "≤ 1.1", growth <= 1.1, sizes[1], f"{growth:.2f}"))


def test_verify(ours, report):
    data = dataset(LARGE)
    training = timed(lambda: cf.MF(dim=64).fit(data, device="cpu"), rounds=1)
    why = cf.Explainer(training.result, device="cpu").explain(some_users(data, 1_000))
    seconds, result = ours(lambda: cf.verify(training.result, why, group=len(why), device="cpu"), rounds=1)
    check = f"verify, MF dim 64, {LARGE}, {len(why):,} users in one group"
    report(speedup(f"{check}: against one training", seconds, training.seconds, 1 / 2, result.explained))
    report(at_least(f"{check}: ESP (placebo {result.placebo:.1%})", result.esp, 0.95, result.explained))


def test_ten_times_the_users(ours, report):
    large, tenth = trained("MF", LARGE, dim=64), trained("MF", TENTH, dim=64)
    seconds, why = ours(lambda: explain_all(large), rounds=2)
    tenth_seconds = timed(lambda: explain_all(tenth), rounds=2).seconds
    check = "ten times the users: time against a tenth"
    report(speedup(check, seconds, tenth_seconds, 1 / 11, share_explained(why)))


def test_two_threads(ours, report):
    model = trained("MF", LARGE, dim=64)
    with threads(2):
        seconds, why = ours(lambda: explain_all(model), rounds=2)
    with threads(1):
        alone = timed(lambda: explain_all(model), rounds=2).seconds
    report(speedup(f"refit, {LARGE}: two threads against one", seconds, alone, 1.8, share_explained(why)))


@pytest.mark.parametrize("kind", ["MF", "wrapped ALS"])
def test_one_user(kind, ours, report):
    pytest.importorskip("implicit")
    model = trained("MF", "ml-1m", dim=64)
    peer, matrix = implicit_als(model)
    if kind != "MF":
        peer = outside.implicit_model("als", matrix := matrix.sign(), factors=64)
        model = cf.wrap(peer, matrix, calibrate=False)
    data, explainer = model.data, cf.Explainer(model, device="cpu")
    users = some_users(data, 500).tolist()
    why = explainer.explain(users)

    def ask():
        for user in users:
            explainer.explain([user])

    pairs = list(zip(data.user_rows(users), data.item_rows(why.to_arrow()["item"]), strict=True))
    peer_seconds = implicit_seconds(lambda: [peer.explain(user, matrix, item) for user, item in pairs], 3)
    reading = timed(lambda: [explainer.explain([user])[0].removed for user in users], 5)
    check, share = f"refit, one user a call, {kind}, 64 factors, ml-1m", share_explained(why)
    seconds, read_seconds, peer_seconds = (
        each / len(users) for each in (ours(ask, rounds=5).seconds, reading.seconds, peer_seconds)
    )
    report(speedup(f"{check}: against implicit's explain", seconds, peer_seconds, 10, share))
    report(speedup(f"{check}, and reading the answer", read_seconds, peer_seconds, 8, share))


def test_many_text_candidates(report):
    numbered = cf.generate(
        scaled(10_000, least=100), scaled(1_000_000, least=500), scaled(2_000_000, least=9_000)
    )
    names = np.char.add("item-", numbered.item_ids.astype("U7"))
    data = cf.Interactions.from_arrays(numbered.users, names[numbered.items], numbered.values, item_ids=names)
    explainer = cf.Explainer(cf.MF(8, regularization=5.0, sweeps=3).fit(data, device="cpu"), device="cpu")
    users, half = some_users(data, 50).tolist(), names[::2].copy()
    share = share_explained(explainer.explain(users, candidates=half))
    for form, given in (("a list", half.tolist()), ("a NumPy array", half)):
        work = timed(lambda given=given: [explainer.explain([user], candidates=given)[0] for user in users])
        check = f"refit, one user a call, the same {len(given):,} text candidates in {form}"
        report(within(check, work.seconds / len(users), 5e-3, share))


def test_command_line(report, monkeypatch):
    def seconds(*arguments):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    command = "-m", "cfrec_fast", "explain", model_file("MF", "ml-1m", dim=64), "--user", "5"
    own, bare = np.min([(seconds(*command), seconds("-c", "import torch")) for _ in range(4)], 0)
    report(
        speedup("cfrec explain MODEL --user U, MF dim 64, ml-1m: against import torch", own, bare, 1 / 1.2)
    )
