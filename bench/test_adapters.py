"""Wrapped models, retrained by their own libraries, and ImplicitMF against implicit."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import cfrec_fast as cf
from adapters import outside
from baselines.autograd_loop import accent_by_autograd
from measure import Row, at_least, share_explained, speedup, timed, timed_at_best_threads
from oracle_reference import reference_model, shared
from peers import same_answers
from workloads import dataset, some_users


@cache
def clicks(name):
    """The matrix of confidences: 1 for each rating, or the logarithm of the plays."""
    if name != "lastfm-2k":
        return outside.matrix_of(dataset(name))
    plays = cf.read_interactions(shared("data", name, "user_artists.dat"))
    return outside.matrix_of(plays, 1 + np.log1p(plays.values))


def wrap_implicit(kind, name, **settings):
    return cf.wrap(outside.implicit_model(kind, clicks(name), **settings), clicks(name))


def wrap_recbole(kind, name, **settings):
    return cf.wrap(*outside.recbole_model(kind, dataset(name), **settings)[:2])


def wrap_plain_ncf(name="ncf-converged", module=outside.PlainNCF):
    native = reference_model(name)
    options = {"weight_decay": native.weight_decay, "retrain": outside.retrain_as_ncf(native)}
    return cf.wrap(module(native.weights), native.data, **options)


def success(case, model, users, least=None, **options):
    """Refit's ESP beside accent's. Unless `least` is given, the target follows from the placebo."""
    asked = some_users(model.data, users)
    why = [cf.Explainer(model, method, device="cpu").explain(asked) for method in ("refit", "accent")]
    refit, accent = (cf.verify(model, own, device="cpu", **options) for own in why)
    least = least or 0.9 * (1 - refit.placebo)
    ours, peer = (f"{checked.esp:.1%} (AES {checked.aes:.1f})" for checked in (refit, accent))
    found = np.mean([one.status == "found" for one in why[0]])
    check = f"{case}: ESP of refit against accent (placebo {refit.placebo:.1%}, found {found:.1%})"
    return Row(check, ours, f"≥ {least:.1%}", refit.esp >= least, peer, explained=refit.explained)


@pytest.mark.parametrize("name", ["ml-100k", "lastfm-2k"])
def test_converged_als(name, report):
    model = wrap_implicit("als", name, factors=32, regularization=10.0, alpha=2.0, iterations=150)
    report(success(f"implicit ALS, converged, {name}", model, 600, 0.97, group=10, steps=15))


def wrap_surprise():
    return cf.wrap(outside.surprise_model(dataset("ml-100k")))


CASES = {  # how to get it, the users, and how many share a retraining
    "implicit ALS": (lambda: wrap_implicit("als", "ml-100k"), 400, 20),
    "implicit BPR": (lambda: wrap_implicit("bpr", "ml-100k"), 400, 40),
    "Surprise SVD": (wrap_surprise, 400, 20),
    "RecBole BPR": (lambda: wrap_recbole("BPR", "ml-100k", epochs=30), 400, 50),
    "RecBole NeuMF": (lambda: wrap_recbole("NeuMF", "ml-100k", epochs=10), 943, 50),
    "RecBole BPR, Yelp": (lambda: wrap_recbole("BPR", "yelp-core40", epochs=30, seed=1), 300, 75),
    "RecBole BPR, ml-latest-small": (
        lambda: wrap_recbole("BPR", "ml-latest-small", epochs=30, seed=1),
        400,
        50,
    ),
    "RecBole NeuMF, ml-latest-small": (
        lambda: wrap_recbole("NeuMF", "ml-latest-small", epochs=10, seed=1),
        400,
        50,
    ),
    "torch module": (wrap_plain_ncf, 452, 10),
    "torch module, not native": (lambda: wrap_plain_ncf(module=outside.CappedNCF), 452, 10),
}


@pytest.mark.parametrize("case", CASES)
def test_success(case, report):
    wrapped, users, group = CASES[case]
    report(success(case, wrapped(), users, group=group))


def test_speed_against_implicits_explain(ours, report):
    from threadpoolctl import threadpool_limits

    matrix = clicks("ml-1m")
    model = outside.implicit_model("als", matrix, factors=64)
    wrapped = cf.wrap(model, matrix)
    seconds, why = ours(lambda: cf.Explainer(wrapped, device="cpu").explain())
    asked = [(user, why[user].item) for user in some_users(wrapped.data, 300).tolist()]
    with threadpool_limits(1, "blas"):
        peer = timed(lambda: [model.explain(user, matrix, item) for user, item in asked], 2)
    check = "refit, implicit ALS, ML-1M, 64 factors: per user, against implicit's explain"
    report(speedup(check, seconds / len(why), peer.seconds / len(asked), 10, share_explained(why)))


@pytest.mark.parametrize(("confidence", "regularization"), [(1.0, 0.01), (3.0, 20.0)])
def test_training_against_implicit(confidence, regularization, ours, report):
    library = pytest.importorskip("implicit.cpu._als")
    matrix = confidence * clicks("ml-1m")
    data = cf.read_interactions(clicks("ml-1m"), kind="counts")
    peer = timed(lambda: outside.implicit_model("als", matrix, factors=64, regularization=regularization), 2)
    goal = library.calculate_loss(matrix, peer.result.user_factors, peer.result.item_factors, regularization)

    def fit(sweeps):
        """On a copy of the data, so that each run transposes it as the peer does."""
        settings = {"alpha": confidence - 1, "confidence": "linear", "sweeps": sweeps}
        factors = cf.ImplicitMF(64, regularization, **settings).fit(replace(data), device="cpu").weights
        return factors["user"].numpy(), factors["item"].numpy()

    sweeps = next(n for n in range(1, 50) if library.calculate_loss(matrix, *fit(n), regularization) <= goal)
    check = (
        f"ImplicitMF.fit, ML-1M, c={confidence:g}, λ={regularization:g}, sweeps={sweeps}: to implicit's loss"
    )
    report(speedup(check, ours(lambda: fit(sweeps), 2).seconds, peer.seconds, 2))


def accent_sets(why):
    return [(sorted(one.removed), one.replacement) for one in why]


@pytest.mark.parametrize("name", ["ncf-published", "ncf-converged"])
def test_plain_module_sets(name, report):
    models = wrap_plain_ncf(name), reference_model(name)
    sets = [accent_sets(cf.Explainer(model, "accent", device="cpu").explain()) for model in models]
    report(at_least(f"{name} as a plain module: the native path's accent sets", same_answers(*sets), 1.0))


@pytest.mark.parametrize(("kind", "least"), [(outside.PlainNCF, 10), (outside.CappedNCF, 5)])
def test_plain_module_speed(kind, least, report):
    """Off the native path, both sides run the same forward pass over the catalogue, which caps the ratio."""
    wrapped, native = wrap_plain_ncf("ncf-published", kind), reference_model("ncf-published")
    seconds, why = timed_at_best_threads(lambda: cf.Explainer(wrapped, "accent", device="cpu").explain())
    rows = native.data.user_rows(some_users(native.data, 60)).tolist()
    module = kind(native.weights).requires_grad_(False)
    peer = timed_at_best_threads(
        lambda: accent_by_autograd(module, native.data, native.weight_decay, rows), 2
    )
    assert same_answers(accent_sets(why[row] for row in rows), peer.result) >= 0.95
    check = f"accent, the module {kind.__name__}: per user, against an autograd loop"
    report(speedup(check, seconds / len(why), peer.seconds / len(rows), least, share_explained(why)))
