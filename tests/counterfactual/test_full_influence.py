"""Scope `full`: Hessian-vector products and CG over all parameters."""

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.counterfactual.vector import full_influence
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.ops import native
from oracle import Oracle, iterative_greedy
from oracle_cases import Shape, answers_of, random_model
from oracle_full import FULL_SHAPES, dense_influence, full_error

NETWORK = Shape(3, (5, 2), lengths=(0, 4, 9, 12), items=15)


@pytest.mark.parametrize("shape", FULL_SHAPES, ids=str)
def test_against_a_dense_solve(shape, device):
    assert full_error(random_model(shape), device) < 1e-3


@pytest.mark.parametrize("hidden", [None, (3, 2)])
def test_every_backend(hidden, backend):
    model = random_model(Shape(2, hidden, lengths=(1, 2, 3), items=4))
    assert full_error(model, backend, users=(2,), items=(0, 3)) < 1e-3


def test_the_search_takes_the_sets_of_the_dense_solve(device):
    model = random_model(NETWORK)
    oracle = Oracle.of(model)
    why = cf.Explainer(model, influence="full", device=device).explain()
    assert why[0].status == "no_history" and why.sizes.any()
    for user, (_, removed, _) in list(enumerate(answers_of(why)))[1:]:
        items, scores = oracle.top(user, 5)
        found = iterative_greedy(scores, torch.stack(dense_influence(model, items * 0 + user, items)))
        assert removed == (sorted(oracle.history(user).items[found.removed].tolist()) if found else [])


def test_a_solution_ignores_its_neighbours_and_the_threads(device):
    explainer = cf.Explainer(random_model(NETWORK), influence="full", device=device)
    together = explainer.influence(2, list(range(15)) * 3)
    with native.single_threaded():
        alone = explainer.influence(2, [7])
    assert np.array_equal(together[[7, 22, 37]], alone.repeat(3, 0))


def test_a_solve_that_does_not_converge_is_reported(monkeypatch, caplog):
    monkeypatch.setattr(full_influence, "MOST_STEPS", 4)
    explainer = cf.Explainer(random_model(NETWORK), influence="full")
    assert [one.status for one in explainer.explain([1, 2])] == ["failed", "failed"]
    assert "10 solves over all parameters did not converge" in caplog.text
    with pytest.raises(CfrecError, match="did not converge"):
        explainer.influence(1, [3])


def test_refusals(monkeypatch):
    model = random_model(NETWORK)
    with pytest.raises(InputError, match="trained on"):
        cf.Explainer(model, influence="full").explain(histories={9: {1: 5.0, 2: 1.0}})
    with pytest.raises(InputError, match="ImplicitMF does not"):
        cf.Explainer(cf.ImplicitMF(dim=2).fit(model.data), influence="full").explain()
    monkeypatch.setattr(full_influence, "_MOST_BYTES", 100)
    with pytest.raises(InputError, match="the limit"):
        cf.Explainer(model, influence="full").explain()
