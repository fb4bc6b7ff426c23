"""The factorization machine against myFM, refit judged by fresh chains, and how T2 matters.

CFREC_MYFM_PYTHON names a Python with `pip install myfm 'setuptools<80'`.
"""

import os
import subprocess
import time
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import cfrec_fast as cf
from measure import Row, at_least, duration, scaled, share_explained, speedup, threads, timed
from oracle_reference import shared
from workloads import dataset, some_users, trained

RANK = 8
GROUP = 10


@cache
def movielens(with_genres):
    """Nine tenths of ML-100K, the tenth that is held out, and the items' genres or no columns."""
    data = dataset("ml-100k")
    held_out = np.random.default_rng(0).random(len(data)) < 0.1
    genres = cf.read_item_features(shared("data", "ml-100k", "u.item"), data).matrix.toarray()
    return data.select(~held_out), data.select(held_out), genres[:, : None if with_genres else 0]


@pytest.fixture
def myfm(tmp_path):
    if not (python := os.environ.get("CFREC_MYFM_PYTHON")):
        pytest.skip("set CFREC_MYFM_PYTHON to a Python that has myfm")

    def run(train, test, genres, **settings):
        parts = {"train": train, "test": test}
        rows = {f"{name}_{side}": getattr(parts[name], side) for name in parts for side in ("users", "items")}
        files = tmp_path / "in.npz", tmp_path / "out.npz"
        ratings = train.values.astype(float)
        np.savez(
            files[0], **rows, **settings, ratings=ratings, genres=genres, n_users=train.n_users, rank=RANK
        )
        script = Path(__file__).parent / "baselines" / "run_myfm.py"
        subprocess.run([python, script, *files], check=True)
        return dict(np.load(files[1]))

    return run


@pytest.mark.parametrize("with_genres", [False, True])
def test_held_out_error(with_genres, myfm, report):
    train, test, genres = movielens(with_genres)
    length = {"burn_in": 200, "sweeps": scaled(800, least=20)}
    model = cf.FM(RANK, **length).fit(train, "cpu", item_features=genres)
    predicted = model.predict(test.user_ids[test.users], test.item_ids[test.items])
    own, peer = (
        float(np.sqrt(np.mean((each - test.values) ** 2)))
        for each in (predicted, myfm(train, test, genres, blocks=True, **length)["predicted"])
    )
    check = f"FM, ml-100k{' with genres' * with_genres}: held-out RMSE against myFM"
    report(Row(check, f"{own:.4f}", "≤ 1.005", own <= 1.005 * peer, f"{peer:.4f}", f"{own / peer:.4f}"))


@pytest.mark.parametrize(("with_genres", "least"), [(False, 4), (True, 2)])
def test_sweep_time(with_genres, least, myfm, ours, report):
    """All of `fit` over its sweeps, on one thread like myFM, which gets its quicker input form."""
    train, test, genres = movielens(with_genres)
    with threads(1):
        seconds, model = ours(lambda: cf.FM(RANK).fit(train, "cpu", item_features=genres), rounds=2)
    peer = min(
        myfm(train, test, genres, blocks=form, burn_in=149, sweeps=1)["seconds"] for form in (False, True)
    )
    check = f"FM, ml-100k{' with genres' * with_genres}: a sweep on one thread against myFM"
    report(speedup(check, seconds / (model.burn_in + model.sweeps), float(peer) / 150, least))


def test_refit_on_movielens(report):
    model = trained("FM", "ml-100k-accent")
    why = cf.Explainer(model, device="cpu").explain(some_users(model.data, model.data.n_users))
    seen = cf.verify(model, why, group=GROUP, device="cpu")
    check = (
        f"refit on FM, ml-100k-accent, {len(why)} users, {GROUP} per fresh chain (placebo {seen.placebo:.1%})"
    )
    report(at_least(f"{check}: ESP", seen.esp, 0.9, seen.explained))
    report(Row(f"{check}: AES", f"{seen.aes:.2f}", "≤ 5", seen.aes <= 5, explained=seen.explained))
    light = seen[seen.history_lengths <= 60]
    own = f"{check}: ESP of the {len(light.users)} with at most 60 ratings"
    report(Row(own, f"{light.esp:.1%}", "none", True, explained=light.explained))


def test_refit_on_yelp(report):
    model = trained("FM", "yelp-core40")
    why = cf.Explainer(model, device="cpu").explain(some_users(model.data, 300))
    seen = cf.verify(model, why, group=GROUP, device="cpu")
    found = np.array([one.status == "found" for one in why])
    check = (
        f"refit on FM, yelp-core40, {len(why)} users, {GROUP} per fresh chain (placebo {seen.placebo:.1%})"
    )
    check += f": of {found.sum()} found sets, mean size {why.sizes[found].mean():.1f}, hold"
    report(at_least(check, seen.holds[found].mean(), 0.9, seen.explained))


def test_refit_time(report):
    explainer = cf.Explainer(trained("FM", "ml-100k-accent"), device="cpu")
    with threads(1):
        seconds, why = timed(explainer.explain)
    check = "refit on FM, ml-100k-accent: per user on one thread"
    report(Row(check, duration(seconds / len(why)), "none", True, explained=share_explained(why)))


def light_users(data, count, longest):
    """Data-based influence takes a retraining for each rating, so it is measured on short histories."""
    light = data.user_ids[np.diff(data.offsets) <= longest]
    return np.random.default_rng(0).permutation(light)[: scaled(count)]


T2_WORKLOADS = {"FM": ("ml-100k-accent", 60, [2, 10, 20, 40]), "NCF": ("ml-100k", 22, [10, 30, 100])}


@pytest.mark.parametrize(
    ("kind", "influence", "steps"),
    [
        (kind, *way)
        for kind, (*_, lengths) in T2_WORKLOADS.items()
        for way in [*product(["data", "data-paired"], lengths), (None, None)]
    ],
)
def test_how_t2_matters(kind, influence, steps, report):
    name, longest, _ = T2_WORKLOADS[kind]
    model = trained(kind, name)
    users, start = light_users(model.data, 40, longest), time.process_time()
    why = cf.Explainer(model, influence=influence, steps=steps, device="cpu").explain(users)
    each = duration((time.process_time() - start) / len(users))
    seen = cf.verify(model, why, group=GROUP, device="cpu")
    method = f"influence {influence}, T2 = {steps}" if influence else "refit"
    check = f"{kind}, {method}, {len(users)} users: ESP, AES, processor time per user"
    report(Row(check, f"{seen.esp:.1%}, {seen.aes:.1f}, {each}", "none", True, explained=seen.explained))
