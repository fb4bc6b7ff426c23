"""Whether `found` sets hold and stated confidences come true, at default settings.

Only users whom neither calibration nor the priors draw from are judged.
"""

import time

import numpy as np
import pytest

import cfrec_fast as cf
from cfrec_fast.evaluate.calibrate import calibration_users
from measure import Row, scaled, within
from trainers import model_of
from workloads import dataset

DENSE, SPARSE = ["ml-latest-small", "yelp-core40"], ["ml-latest-small split", "yelp-core40 30% split"]
RETRAININGS = {  # that a judgement may take; its sets are shared out among them
    "MF": 50,
    "ImplicitMF": 50,
    "NCF": 25,
    "FM": 12,
    "implicit ALS": 20,
    "Surprise SVD": 15,
    "implicit BPR": 6,
    "torch MF": 10,
    "RecBole BPR": 4,
    "RecBole NeuMF": 4,
    "ncf-converged": 75,
}
CASES = [(kind, name) for kind in RETRAININGS if kind != "ncf-converged" for name in DENSE + SPARSE]
LEAST_ESP = {"implicit BPR": 0.8, "Surprise SVD": 0.95, "ncf-converged": 0.97}
SETS, FULL_BIN = 300, 30


def judge(kind, model, **question):
    """The explanations of some users, and the verdicts on those that have a set."""
    users = np.random.default_rng(1).permutation(
        np.delete(model.data.user_ids, calibration_users(model.data))
    )
    why = cf.Explainer(model, device="cpu").explain(users[: scaled(4 * SETS)], **question)
    why = why[: int((why.sizes > 0).cumsum().searchsorted(scaled(SETS, least=4))) + 1]
    sets = why[why.sizes > 0]
    group = -(-len(sets) // RETRAININGS[kind])
    return why, cf.verify(model, sets, group=group, device="cpu") if len(sets) else None


def rows(kind, name, why, check):
    case, found = f"{kind}, {name}", np.array([one.status == "found" for one in why])
    if check is None:
        yield Row(case, f"no set for {len(why)} users", "", True, explained=0.0)
        return
    case += f" ({check.protocol}, {check.group} to a retraining, placebo {check.placebo:.0%})"
    least, count = 0.97 if kind in ("MF", "ImplicitMF", "implicit ALS") else 0.9, found.sum()
    met = count == 0 or check[found[why.sizes > 0]].interval().high >= least
    ours = f"{check.found_hold:.1%} of {count}"
    yield Row(f"{case}: found sets that hold", ours, f"{least:.0%}", met, explained=found.mean())
    bins = [one for one in check.reliability() if one.sets >= FULL_BIN]
    ours = ", ".join(f"{one.confidence:.0%}: {one.holds:.0%} of {one.sets}" for one in bins)
    met = all(abs(one.confidence - one.holds) <= 0.05 for one in bins)
    yield Row(f"{case}: stated confidence", ours, "within 5 points", met)
    esp, target = check.holds.sum() / len(why), LEAST_ESP.get(kind, 0) * (name not in SPARSE)
    target = 0.9 if (kind, name) == ("NCF", "yelp-core40") else target
    ours = f"{esp:.1%} of {len(why)} (AES {check.aes:.1f})"
    yield Row(f"{case}: ESP", ours, f"≥ {target:.0%}", esp >= target, explained=len(check.users) / len(why))


@pytest.mark.parametrize(("kind", "name"), [*CASES, ("ncf-converged", "ml-100k-accent")])
def test_found_sets_hold(kind, name, report):
    for row in rows(kind, name, *judge(kind, model_of(kind, name))):
        report(row)


def test_sparse_mf_with_a_stated_penalty(report):
    for row in rows("MF", SPARSE[1], *judge("MF", model_of("MF(32, 3.0)", SPARSE[1]))):
        report(row)


@pytest.mark.parametrize("kind", ["implicit ALS", "Surprise SVD"])
def test_without_a_seed(kind, report):
    """Nothing can be replayed then, so the claims are about training on."""
    model = model_of(kind, DENSE[1], calibrate=False)
    model.protocol = "warm"
    for row in rows(kind, DENSE[1], *judge(kind, model.finish_training())):
        report(row)


@pytest.mark.parametrize("kind", ["RecBole BPR", "RecBole NeuMF"])
def test_calibrated_on_request(kind, report):
    """These are too much work for `wrap`."""
    model = cf.calibrate(model_of(kind, DENSE[1]), retrainings=6, device="cpu")
    for row in rows(kind, f"{DENSE[1]}, calibrated", *judge(kind, model)):
        report(row)


@pytest.mark.parametrize("kind", ["MF", "Surprise SVD"])
def test_top_n(kind, report):
    for row in list(rows(kind, f"{DENSE[0]}, top 5", *judge(kind, model_of(kind, DENSE[0]), top_n=5)))[:2]:
        report(row)


@pytest.mark.parametrize("kind", ["implicit ALS", "Surprise SVD", "implicit BPR", "torch MF"])
def test_cost_in_wrap(kind, report):
    model = model_of(kind, DENSE[0], calibrate=False)
    start = time.perf_counter()
    model.finish_training()
    report(within(f"calibrating {kind} in wrap, {DENSE[0]}", time.perf_counter() - start, 10))


def test_cost_in_fit(report):
    start = time.perf_counter()
    model = cf.NCF().fit(dataset("ml-1m"), device="cpu")
    fitted = time.perf_counter()
    assert model.calibration is not None
    model.calibration = None
    model.finish_training()
    again = time.perf_counter() - fitted
    report(
        within("calibrating NCF in fit, against half of its training", again, (fitted - start - again) / 2)
    )
