"""Jacobians, Hessian solves and per-interaction influence, against the oracle."""

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from oracle import KINK_BAND, Oracle
from oracle_cases import (
    SHAPES,
    Shape,
    influence_error,
    model_of,
    random_data,
    random_model,
    random_weights,
    relative_error,
)

SCOPES = ["pair", "user"]


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_random_shapes(shape, scope, backend):
    assert influence_error(shape, scope, backend) < 1e-4


def test_systems_too_large_to_factor(backend):
    assert influence_error(Shape(530, lengths=(524, 700), items=710), "pair", backend) < 1e-4


@pytest.mark.parametrize("hidden", [None, (5, 3)])
def test_tiny_shapes(hidden, backend):
    assert influence_error(Shape(3, hidden, lengths=(1, 9), items=20), "pair", backend) < 1e-4


@pytest.mark.parametrize("z", [0.0, -0.5 * KINK_BAND, 0.5 * KINK_BAND, 2 * KINK_BAND, -2 * KINK_BAND])
def test_slope_on_a_kink(z, backend):
    """One hidden unit is at z for every item, yet depends on the user's vector."""
    shape = Shape(4, (3,), lengths=(30,))
    weights = random_weights(shape)
    weights["user_mlp"][:, 0] = 0
    weights["layers.0.weight"][0] = torch.eye(8)[0]
    weights["layers.0.bias"][0] = z
    model = model_of(random_data(shape), weights)
    oracle = Oracle.of(model)
    items = oracle.top(0, 3)[0].tolist()
    actual = cf.Explainer(model, "accent", device=backend).influence(0, items)
    assert relative_error(actual, oracle.influence(0, items)) < 1e-4


@pytest.mark.parametrize("shape", [Shape(7), Shape(40), Shape(5, (6, 3))], ids=str)
def test_more_items_than_lanes(shape, backend):
    explainer = cf.Explainer(random_model(shape), "accent", device=backend)
    for user in (3, 6):
        alone = [explainer.influence(user, [item])[0] for item in range(37)]
        np.testing.assert_allclose(explainer.influence(user, range(37)), alone, rtol=1e-3, atol=2e-6)
