"""The GPU against the CPU, against batched PyTorch on the same GPU, and against the clock.

CFREC_BENCH_DEVICE=cpu tries this file where there is no GPU. The quickest benchmarks come first.
"""

import os
from collections import Counter
from copy import deepcopy
from functools import partial

import numpy as np
import pytest

import cfrec_fast as cf
from baselines import networks
from baselines.exhaustive_greedy import lead_without, leave_the_top
from baselines.training import train_ncf
from cfrec_fast.models.factor import ncf_schedule
from cfrec_fast.ops import gpu
from cfrec_fast.ops.ncf_training import Trainer
from measure import SCALE, Row, at_least, at_most, scaled, share_explained, speedup, timed, within
from oracle_cases import answers_of, relative_error
from peers import pytorch_accent, same_answers, same_as_pytorch
from workloads import dataset, some_users, trained

DEVICE = os.environ.get("CFREC_BENCH_DEVICE", "cuda")
LARGE, SMALL = "like ML-25M", "like ML-100K"
SETTINGS = {"MF": {"dim": 64}, "NCF": {"dim": 32, "hidden": (32, 16)}}

pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and gpu.obstacle() is not None,
    reason="needs the CUDA build and a GPU",
)


@pytest.fixture(scope="module", autouse=True)
def short_schedules():
    """A trial run takes few of NCF's steps, each of which is slow under the stand-in."""
    cosine = ncf_schedule.cosine
    with pytest.MonkeyPatch.context() as patch:
        if SCALE < 1:
            patch.setattr(ncf_schedule, "cosine", lambda rate, steps: cosine(rate, scaled(steps)))
        yield


def on_both(model, method, users):
    return [cf.Explainer(model, method, device=device).explain(users) for device in (DEVICE, "cpu")]


@pytest.mark.network
def test_verify(ours, report):
    model = trained("NCF", SMALL, DEVICE)
    why, from_cpu = on_both(model, "refit", some_users(model.data, 452))
    seconds, result = ours(lambda: cf.verify(model, why, device=DEVICE), rounds=1)
    report(within(f"verify, {len(why)} NCF explanations, {SMALL}", seconds, 10, result.explained))
    report(at_least(f"refit, NCF, {SMALL}: users with a set", result.explained, 0.95))
    cpu_esp = cf.verify(model, from_cpu, device=DEVICE).esp
    check, met = (
        f"refit, NCF, {SMALL}: ESP of the GPU's sets and the CPU's",
        abs(result.esp - cpu_esp) <= 0.02,
    )
    report(Row(check, f"{result.esp:.1%}", "within 2 points", met, f"{cpu_esp:.1%}", "", result.explained))


@pytest.fixture(scope="module", params=["MF", pytest.param("NCF", marks=pytest.mark.network)])
def large(request):
    """The label and the trained model of one kind. All of one kind's benchmarks run before the next's."""
    kind = request.param
    return f"{kind} dim {SETTINGS[kind]['dim']}, {LARGE}", trained(kind, LARGE, DEVICE, **SETTINGS[kind])


def test_refit(large, ours, report):
    label, model = large
    seconds, why = ours(lambda: cf.Explainer(model, device=DEVICE).explain(), 4 if is_mf(model) else 2)
    report(within(f"refit, {label}: all users", seconds, 0.3 if is_mf(model) else 10, share_explained(why)))
    report(at_least(f"refit, {label}: users with a set", share_explained(why), 0.95))


def test_reasons(ours, report):
    model = trained("MF", LARGE, DEVICE, **SETTINGS["MF"])
    seconds, _ = ours(lambda: cf.Explainer(model, device=DEVICE).reasons(n=10))
    report(within(f"reasons(n=10), MF dim 64, {LARGE}: all users", seconds, 2))


def test_same_as_cpu(large, report):
    label, model = large
    users = some_users(model.data, 2_000)
    for method in ["accent", "refit"] if is_mf(model) else ["accent"]:
        report(
            at_least(
                f"{method}, {label}: the CPU's sets",
                same_answers(*map(answers_of, on_both(model, method, users))),
                0.99,
            )
        )

    here, cpu = (cf.Explainer(model, "accent", device=device) for device in (DEVICE, "cpu"))
    asked = zip(users[:20], model.recommend(users[:20], 5).items, strict=True)
    errors = [
        relative_error(here.influence(user, items), cpu.influence(user, items)) for user, items in asked
    ]
    shown = f"worst {np.max(errors):.1e}, median {np.median(errors):.1e}"
    report(Row(f"influence, {label}: error against the CPU", shown, "≤ 1e-4", np.max(errors) <= 1e-4))


def test_accent(large, ours, report):
    label, model = large
    seconds, why = ours(lambda: cf.Explainer(model, "accent", device=DEVICE).explain())
    peers = {"eager": pytorch_accent(model, DEVICE, rounds=3 if is_mf(model) else 2)}
    if not is_mf(model):
        peers["compiled"] = pytorch_accent(model, DEVICE, rounds=2, compiled=True)
    mode, peer = min(peers.items(), key=lambda entry: entry[1].seconds)
    check = f"accent, {label}"
    report(speedup(f"{check}: against PyTorch ({mode})", seconds, peer.seconds, 5, share_explained(why)))
    report(
        at_least(f"{check}: the same sets as PyTorch", same_as_pytorch(why, model.data, peer.result), 0.99)
    )


def test_ease(ours, report):
    whole = dataset(LARGE)
    popular = np.bincount(whole.items).argsort(kind="stable")[-scaled(20_000, least=100) :]
    data = whole.select(np.isin(whole.items, popular)).compact()
    label = f"EASE, {data.n_items:,} items, {LARGE}"
    seconds, model = ours(lambda: cf.EASE(500).fit(data, device=DEVICE), rounds=2)
    report(within(f"{label}: fit with a given penalty", seconds, 2))
    seconds, why = timed(lambda: cf.Explainer(model, device=DEVICE).explain(), rounds=2)
    report(within(f"{label}: all users", seconds, 2, share_explained(why)))
    report(at_least(f"{label}: users with a set", share_explained(why), 0.95))


def test_sasrec(ours, report):
    data, top, length = dataset(LARGE), 10, 50
    users, on_host = some_users(data, 200), networks.train(networks.SASRec, data, scaled(400))
    network, rows = deepcopy(on_host).to(DEVICE), data.user_rows(users)
    explainer = cf.Explainer(cf.wrap(network, data, reads="sequence", length=length), device=DEVICE)
    seconds, why = ours(lambda: explainer.explain(users, top_n=top), rounds=2)
    peer = timed(lambda: [leave_the_top(network, data, row, top, length)[0] for row in rows], rounds=2)
    label, explained = f"SASRec, {LARGE}, {len(users)} users", share_explained(why)
    report(speedup(f"{label}: against exhaustive greedy", seconds, peer.seconds, 5, explained))
    theirs = np.mean([removed is not None for removed in peer.result])
    report(at_least(f"{label}: users with a set", explained, 0.95)._replace(peer=f"{theirs:.1%}"))
    refuted = [
        lead_without(on_host, data, row, data.item_rows(one.removed), top, length) <= 0
        for row, one in zip(rows, why, strict=True)
        if one.removed
    ]
    report(at_most(f"{label}: sets that the network refutes on the CPU", np.mean(refuted), 0))


@pytest.mark.network
def test_ncf_training(ours, report, monkeypatch):
    """The whole of `fit` against as many steps of PyTorch, of which a sample is timed."""
    data, steps, take_steps = dataset(LARGE), Counter(), Trainer.take_steps

    def counted(trainer, rates, batches):
        steps[trainer.batches.largest] += len(rates) * trainer.replicas
        take_steps(trainer, rates, batches)

    monkeypatch.setattr(Trainer, "take_steps", counted)
    seconds, model = ours(lambda: cf.NCF().fit(data, device=DEVICE), rounds=1)

    def peers_step(size):
        """From the difference of two runs, which leaves out the setup."""
        count, decays = (
            scaled(20 if size == len(data) else 400, 5),
            (model.weight_decay, model.embedding_decay),
        )
        short, long = (
            timed(partial(train_ncf, model.weights, data, [1e-3] * n, *decays, size, DEVICE), 2).seconds
            for n in (count, 3 * count)
        )
        return (long - short) / (2 * count)

    peer = sum(count * peers_step(size) for size, count in steps.items())
    check = f"default NCF training, {LARGE}, {steps.total():,} steps: against fused Adam, extrapolated"
    report(speedup(check, seconds, peer, 3))


def is_mf(model):
    return isinstance(model, cf.MF)
