"""Whether refit's explanations hold. ESP is strict, under `warm`, and over all users asked."""

import numpy as np
import pytest

import cfrec_fast as cf
from baselines.training import WARM_STEPS
from measure import Row, at_least, scaled, share_explained
from oracle import AdaptedProblem, Oracle
from oracle_cases import without
from peers import holds_on
from workloads import dataset, some_users, trained

MOVIELENS = ["ml-100k", "ml-latest-small"]
SAMPLE = 300


def explained(model, users=SAMPLE, method="refit", **question):
    return cf.Explainer(model, method, device="cpu").explain(some_users(model.data, users), **question)


def success(verification):
    return f"ESP {verification.esp:.1%}, AES {verification.aes:.2f}, placebo {verification.placebo:.1%}"


def test_converged_ncf(report):
    model = trained("ncf-converged", "ml-100k-accent")
    result = cf.verify(model, explained(model, 452), device="cpu")
    met = result.esp >= 0.93 and result.aes <= 7.5
    check = "refit, ncf-converged, all users"
    report(Row(check, success(result), "ESP ≥ 93%, AES ≤ 7.5", met, explained=result.explained))


@pytest.mark.parametrize(("kind", "least"), [("MF", 0.98), ("NCF", 0.88)])
@pytest.mark.parametrize("name", MOVIELENS)
def test_default_models(name, kind, least, report):
    model = trained(kind, name)
    result = cf.verify(model, explained(model), group=3 if kind == "NCF" else 1, device="cpu")
    check, target = f"refit, default {kind}, {name}", f"ESP ≥ {least:.0%}"
    report(Row(check, success(result), target, result.esp >= least, explained=result.explained))


@pytest.mark.parametrize("name", MOVIELENS)
def test_mf_from_other_initial_weights(name, report):
    """Ten users share each training, which can only add to the disturbance."""
    model = trained("MF", name)
    why, held = explained(model), 0
    for first in range(0, len(why), 10):
        group, kept = [one for one in why[first : first + 10] if one.removed], model.data
        for one in group:
            kept = without(kept, one.user, one.removed)
        other = cf.MF(model.dim, model.regularization, seed=1 + first).fit(kept, device="cpu")
        held += sum(holds_on(other.weights, model.data, one) for one in group)
    check = f"refit, default MF, {name}: ESP from other seeds"
    report(at_least(check, held / len(why), 0.95, share_explained(why)))


@pytest.mark.parametrize("kind", ["MF", "NCF"])
def test_weak_tastes(kind, report):
    model = trained(kind, "yelp-core40")
    why = explained(model)
    refit, accent = (
        cf.verify(model, e, group=3, device="cpu") for e in (why, explained(model, method="accent"))
    )
    found = np.array([one.status == "found" for one in why])[refit.indices]
    check = f"refit, default {kind}, yelp-core40, 3 to a retraining"
    report(at_least(f"{check}: `found` sets that hold", refit.holds[found].mean(), 0.9, found.mean()))
    met = refit.esp > accent.esp
    report(
        Row(
            f"{check}, against accent",
            success(refit),
            "higher ESP",
            met,
            success(accent),
            "",
            refit.explained,
        )
    )


@pytest.mark.parametrize("name", ["ml-100k", "yelp-core40"])
def test_longer_retraining(name, report):
    """The warm protocol's steps stop short of the optimum where a set moves a vector far."""
    model = trained("NCF", name)
    why = explained(model)
    result = cf.verify(model, why, group=10, steps=4 * WARM_STEPS["NCF"], device="cpu")
    found = np.array([one.status == "found" for one in why])[result.indices]
    check = f"refit, NCF, {name}, four times the steps, 10 to a retraining: {success(result)}; `found` hold"
    report(at_least(check, result.holds[found].mean(), 0.9, found.mean()))


def test_smallest_size(report):
    """Every MovieLens user has 20 ratings or more, so those with under 60 are cut down to 10 to 20."""
    data, rng = dataset("ml-100k"), np.random.default_rng(0)
    lengths = np.diff(data.offsets)
    short = np.flatnonzero(lengths < 60)
    kept = lengths.copy()
    kept[short] = rng.integers(10, 21, len(short))
    data = data.select(np.concatenate([rng.permutation(n) < k for n, k in zip(lengths, kept, strict=True)]))
    model, rows = cf.MF().fit(data, device="cpu"), short[: scaled(SAMPLE, least=4)]

    # With no safety margin, both searches ask the same: that a runner-up comes first.
    why = cf.Explainer(model, margin=0, device="cpu").explain(data.user_ids[rows])
    oracle = Oracle.of(model)
    smallest = [AdaptedProblem(oracle, int(row)).smallest_size() or 0 for row in rows]
    check = "refit, MF, histories of 10 to 20: the size that exhaustive search finds"
    report(at_least(check, np.mean(why.sizes == smallest), 0.95, share_explained(why)))


def test_certify(report):
    model = trained("ncf-converged", "ml-100k-accent")
    why = explained(model, 452, certify=True)
    certified = np.array([bool(one.certified) for one in why])
    holds = cf.verify(model, why[certified], steps=2 * WARM_STEPS["NCF"], group=3, device="cpu").holds
    report(at_least("certify, ncf-converged: users certified", certified.mean(), 0.95, share_explained(why)))
    report(
        at_least(
            "certify, ncf-converged: of those, hold under twice the steps, 3 to a retraining",
            holds.mean(),
            0.97,
        )
    )
