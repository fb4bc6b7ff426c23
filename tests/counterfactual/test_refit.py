"""Refit: exact on MF's user problem, and borne out by retraining on both heads."""

from functools import cache

import numpy as np
import pytest

import cfrec_fast as cf
from baselines.training import retrain_warm, train_mf
from cfrec_fast.ops import native
from oracle import AdaptedProblem, Oracle, Ratings
from oracle_cases import (
    PENALTY,
    SHAPES,
    Shape,
    answers_of,
    fitted,
    model_of,
    random_data,
    random_model,
    random_weights,
    relative_error,
    without,
)


@cache
def converged_mf(shape):
    data = random_data(shape)
    return model_of(data, train_mf(random_weights(shape), data, PENALTY, sweeps=150))


SHORT = Shape(4, lengths=(6, 9, 12, 14) * 10, items=45)
CONVERGED = [SHORT, Shape(17, lengths=(1, 2, 16, 33, 70) * 4), Shape(70, lengths=(5, 40, 100) * 3)]


@pytest.mark.parametrize("shape", CONVERGED, ids=str)
def test_what_if_solves_the_user_problem(shape, backend):
    model = converged_mf(shape)
    oracle, explainer = Oracle.of(model), cf.Explainer(model, device=backend)
    for user in range(5):
        removed = model.data.history(user)[1::3].tolist()
        items, scores = explainer.what_if(user, removed, n=6)
        expected = AdaptedProblem(oracle, user).catalogue_without(removed)
        assert relative_error(scores, expected.topk(6).values) < 1e-4
        assert relative_error(scores, expected[items]) < 1e-4


@pytest.mark.parametrize("shape", CONVERGED, ids=str)
def test_every_set_puts_its_replacement_first(shape, backend):
    model = converged_mf(shape)
    oracle, why = Oracle.of(model), cf.Explainer(model, device=backend).explain(range(9))
    assert why.sizes.any()
    for one in why[why.sizes > 0]:
        scores, items = AdaptedProblem(oracle, one.user).catalogue_without(one.removed).topk(2)
        assert items[0] == one.replacement
        assert one.margin == pytest.approx(float(scores[0] - scores[1]), abs=1e-3)


def test_sets_are_as_small_as_exhaustive_search_finds(device):
    model = converged_mf(SHORT)
    oracle, sizes = Oracle.of(model), cf.Explainer(model, margin=0, device=device).explain().sizes
    smallest = np.array([AdaptedProblem(oracle, user).smallest_size() or 0 for user in range(len(sizes))])
    assert (sizes[sizes > 0] >= smallest[sizes > 0]).all()
    assert np.mean(sizes == smallest) >= 0.9


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sets_are_well_formed_on_any_shape(shape, backend):
    model = random_model(shape)
    oracle = Oracle.of(model)
    for one in cf.Explainer(model, k=4, max_size=6, device=backend).explain():
        top, history = oracle.top(one.user, 4)[0].tolist(), model.data.history(one.user)
        assert one.item == top[0]
        if one.status in ("found", "weak"):
            assert 0 < len(set(one.removed)) == len(one.removed) <= min(6, len(history) - 1)
            assert set(one.removed) <= set(history)
            assert one.replacement in top[1:]
            assert one.margin > 0
        else:
            assert one.status == ("none" if len(history) else "no_history")
            assert (one.removed, one.replacement) == ([], None)


@pytest.mark.parametrize("hidden", [None, (5, 3)])
def test_back_ends_agree(hidden, backend):
    model = random_model(Shape(3, hidden, lengths=(1, 9, 12), items=30))
    why = cf.Explainer(model, k=3, max_size=4, device=backend).explain()
    with native.use_simd(native.simd_levels()[0]):
        expected = cf.Explainer(model, k=3, max_size=4, device="cpu").explain()
    assert answers_of(why) == answers_of(expected)
    assert expected.sizes.any()


@pytest.mark.parametrize(("kind", "least"), [("MF", 0.95), ("NCF", 0.8)])
def test_sets_hold_under_retraining(kind, least, device):
    model = fitted(kind)
    why = cf.Explainer(model, device=device).explain(range(1, 41))
    assert cf.verify(model, why, device=device).esp >= least


@pytest.mark.parametrize("kind", ["MF", "NCF"])
def test_a_wider_margin_takes_larger_sets(kind, device):
    narrow, wide = (cf.Explainer(fitted(kind), margin=m, device=device).explain() for m in (0, 5))
    assert wide.sizes.mean() > narrow.sizes.mean()
    assert "weak" not in narrow.summary().statuses


def holds_after_plain_retraining(model, one):
    """By PyTorch, which shares nothing with the retraining that certifies."""
    weights = retrain_warm(model, without(model.data, one.user, one.removed))
    return (
        int(Oracle(weights, Ratings.of(model.data), 0.0).catalogue(one.user - 1).argmax()) + 1
        == one.replacement
    )


@pytest.mark.parametrize("kind", ["MF", "NCF"])
def test_certified_sets_hold(kind, device):
    model = fitted(kind)
    why = cf.Explainer(model, device=device).explain(range(1, 13), certify=True)
    certified = np.array([bool(one.certified) for one in why])
    assert certified.mean() >= 0.8
    assert all(holds_after_plain_retraining(model, one) for one in why[certified][:3])


def test_certify_repairs_sets_that_fail(device):
    model = fitted("MF")
    explainer = cf.Explainer(model, margin=0, device=device)
    why = explainer.explain()
    failing = [one.user for one in why[(why.sizes > 0) & ~cf.verify(model, why, device=device).holds]]
    assert failing, "with no margin, a few sets should fail"
    repaired = explainer.explain(failing[:4], certify=True)
    holds = [bool(one.removed) and holds_after_plain_retraining(model, one) for one in repaired]
    assert holds == [bool(one.certified) for one in repaired]
    assert np.mean(holds) >= 0.6
