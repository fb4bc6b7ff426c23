"""The trainers: speed against PyTorch, and the quality of default models against Surprise and biases."""

from functools import cache

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from baselines.biases import tuned_biases
from baselines.training import cosine, train_ncf
from measure import Row, at_most, scaled, speedup, timed, timed_at_best_threads
from peers import surprise_rmse
from workloads import dataset, some_users, trained

DATA_SETS = ["ml-100k", "ml-1m", "ml-latest-small", "yelp-core40"]
SPARSE = ["ml-latest-small split", "ml-latest-small 7%", "yelp-core40 split", "yelp-core40 8%"]
"""No constant was chosen on these."""


def test_ncf_speed(ours, report):
    data, steps, batch_size = dataset("ml-100k-accent"), scaled(10_000, least=1_000), 1_246
    settings = {"batch_size": batch_size, "learning_rate": 1e-3}
    seconds, model = ours(lambda: cf.NCF(steps=steps, **settings).fit(data, device="cpu"))
    start = cf.NCF(steps=0, **settings).fit(data, device="cpu").weights
    decays = model.weight_decay, model.embedding_decay
    peer = timed_at_best_threads(lambda: train_ncf(start, data, cosine(1e-3, steps), *decays, batch_size), 2)
    report(speedup(f"NCF training, {steps:,} steps of 1,246, against fused Adam", seconds, peer.seconds, 10))


@cache
def split(name, fold=0):
    """Nine tenths of the ratings, and a seeded tenth that is held out."""
    data = dataset(name)
    held_out = np.random.default_rng(0).random(len(data)) // 0.1 == fold
    return data.select(~held_out), data.select(held_out)


def error(predicted, train, test):
    predicted = predicted.clip(train.values.min(), train.values.max())  # as Surprise does
    return float(np.sqrt(np.mean((predicted - test.values) ** 2)))


def error_of(model, test):
    return error(model.predict(test.user_ids[test.users], test.item_ids[test.items]), model.data, test)


def placebo_of(model):
    """The share of 5,000 users whose first item changes in a warm retraining without any removal."""
    cpu = torch.device("cpu")
    rows = torch.tensor(model.data.user_rows(some_users(model.data, 5_000)))
    weights = next(model.retrainer("warm", None, cpu).run(torch.zeros(1, len(model.data), dtype=torch.bool)))
    before, after = (model.users(cpu, each)[rows].top(1)[0] for each in (None, weights))
    return float((before != after).double().mean())


@pytest.mark.parametrize(
    ("name", "target"),
    [("ml-1m", 2), ("a tenth of ML-25M", 2), ("like ML-25M", 3)],
    ids=["1m", "tenth", "25m"],
)
def test_mf_speed(name, target, report):
    """Against exact solves, which are the trainer of 0.1.0."""
    train, test = split(name)
    ours, exact = (
        timed(lambda solver=solver: cf.MF(solver=solver).fit(train, device="cpu"), rounds=1)
        for solver in ("cg", "cholesky")
    )
    report(speedup(f"default MF, {name}: fit against exact solves", ours.seconds, exact.seconds, target))
    for what, measure, slack in (
        ("held-out RMSE", lambda m: error_of(m, test), 5e-4),
        ("placebo", placebo_of, 0.005),
    ):
        own, other = measure(ours.result), measure(exact.result)
        report(
            Row(f"default MF, {name}: {what}", f"{own:.4f}", "the same", own <= other + slack, f"{other:.4f}")
        )


@pytest.mark.parametrize("kind", ["MF", "NCF", "FM"])
@pytest.mark.parametrize("name", SPARSE)
def test_sparse_ratings(name, kind, report):
    """A tenth of a small set is too few ratings to tell 0.1% apart, so there all ten folds count."""
    ours, theirs, placebos = [], [], []
    for fold in range(10 if len(dataset(name)) < 20_000 else 1):
        train, test = split(name, fold)
        model = getattr(cf, kind)().fit(train, device="cpu")
        ours.append(error_of(model, test))
        theirs.append(error(tuned_biases(train)(test.users, test.items), train, test))
        placebos += [placebo_of(model)] if fold == 0 else []
    (rmse, biases), check = np.sqrt(np.square([ours, theirs]).mean(1)), f"default {kind}, {name}"
    ratios = np.divide(ours, theirs)
    spread = (
        f" ± {ratios.std(ddof=1) / len(ours) ** 0.5:.4f}, ahead in {(ratios < 1).sum()} of 10"
        if ours[1:]
        else ""
    )
    what = f"{check}: held-out RMSE against tuned biases"
    report(Row(what, f"{rmse:.4f}", "≤ 1", rmse <= biases, f"{biases:.4f}", f"{rmse / biases:.4f}{spread}"))
    report(at_most(f"{check}: placebo", placebos[0], 0.1))


@cache
def peer_rmse(name):
    surprise = pytest.importorskip("surprise")
    peers = surprise.SVD(random_state=0), surprise.BaselineOnly(verbose=False)
    return [surprise_rmse(peer, *split(name)) for peer in peers]


@pytest.mark.parametrize(("kind", "allowance"), [("MF", 1.01), ("NCF", 1.03)])
@pytest.mark.parametrize("name", DATA_SETS)
def test_held_out_error(name, kind, allowance, report):
    (train, test), (svd, biases) = split(name), peer_rmse(name)
    model = getattr(cf, kind)().fit(train, device="cpu")
    rmse = error_of(model, test)

    def compare(peer, peer_error, target, met):
        check = f"default {kind}, {name}: held-out RMSE against {peer}"
        report(Row(check, f"{rmse:.4f}", target, met, f"{peer_error:.4f}", f"{rmse / peer_error:.3f}"))

    compare("Surprise's SVD", svd, f"≤ {allowance}", rmse <= allowance * svd)
    if name.startswith("ml-"):
        compare("biases alone", biases, "< 1", rmse < biases)


@pytest.mark.parametrize("kind", ["MF", "NCF"])
@pytest.mark.parametrize("name", DATA_SETS)
def test_converged_and_personal(name, kind, report):
    model = trained(kind, name)
    why = cf.Explainer(model, "accent", device="cpu").explain()
    placebo = cf.verify(model, why, group=len(why), device="cpu").placebo
    report(at_most(f"default {kind}, {name}: warm placebo", placebo, 0.03))
    if name.startswith("ml-"):
        _, firsts = np.unique(why.to_arrow()["item"].to_numpy(), return_counts=True)
        check = f"default {kind}, {name}: users who share the commonest first item"
        report(at_most(check, firsts.max() / len(why), 0.5))
