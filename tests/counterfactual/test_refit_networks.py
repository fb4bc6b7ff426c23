"""Refit on a network: how its items give way, and what that gains against real retraining."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from baselines.training import retrain_warm
from cfrec_fast.counterfactual.vector.refit import VectorRefit
from cfrec_fast.ops import native
from oracle import Oracle, Ratings
from oracle_cases import PENALTY, Shape, random_model, relative_error, without


@cache
def default_ncf():
    with native.use_simd(native.simd_levels()[-1]):
        return cf.NCF(4).fit(cf.generate(120, 90, 4_800), device="cpu")


@pytest.mark.parametrize("shape", [Shape(4, (8, 4)), Shape(9, (33, 7, 18)), Shape(3, (300,))], ids=str)
def test_each_unit_has_its_variance_under_the_items_block(shape, backend):
    model = random_model(shape)
    oracle, units = Oracle.of(model), shape.hidden[0]
    variances = model.item_adaptation(torch.device(backend))[1].view(shape.items, -1)[:, :units]
    lift = oracle.weights["layers.0.weight"][:, shape.dim :]
    for item in oracle.ratings.items.unique()[::9]:
        rows = oracle.jacobians(oracle.ratings.users[oracle.ratings.items == item], item)[1]
        inverse = (rows.T @ rows + PENALTY * torch.eye(2 * shape.dim)).inverse()[: shape.dim, : shape.dim]
        assert relative_error(variances[item], (lift @ inverse @ lift.T).diagonal()) < 1e-4


@pytest.mark.heavy
def test_feedback_and_reach_bring_the_estimate_near_a_plain_retraining(monkeypatch):
    model = default_ncf()
    sets = [one for one in cf.Explainer(model, margin=5).explain(range(1, 9)) if one.removed]
    retrained = (retrain_warm(model, without(model.data, one.user, one.removed)) for one in sets)
    real = [
        Oracle(weights, Ratings.of(model.data), 0.0).catalogue(one.user - 1)
        for one, weights in zip(sets, retrained, strict=True)
    ]

    def error():
        explainer = cf.Explainer(model)
        lists = (explainer.what_if(one.user, one.removed, n=10) for one in sets)
        return np.mean(
            [
                np.std(np.array(top.scores) - scores[np.array(top.items) - 1].numpy())
                for top, scores in zip(lists, real, strict=True)
            ]
        )

    whole, adapted = error(), VectorRefit._adapted
    monkeypatch.setattr(VectorRefit, "_adapted", lambda *a: replace(adapted(*a), item_feedback=None))
    without_feedback = error()
    monkeypatch.setattr(VectorRefit, "_adapted", lambda *a: replace(adapted(*a), reach=np.inf))
    assert whole < 0.8 * min(without_feedback, error())


@pytest.mark.parametrize("steps", [None, 4_800], ids=["warm", "to the end"])
def test_found_sets_hold_however_long_retraining_runs(steps, device):
    why = cf.Explainer(default_ncf(), device=device).explain(range(1, 41))
    found = why[np.array([one.status == "found" for one in why])]
    assert len(found) >= 30
    assert cf.verify(default_ncf(), found, steps=steps, device=device).esp >= 0.9
