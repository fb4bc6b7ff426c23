"""The benchmarks' PyTorch peers do the same work as the package: they agree with the oracle."""

import pytest

from baselines.accent import accent
from baselines.training import cosine, train_mf, train_ncf
from oracle import Oracle, Ratings, adam_steps, als_sweep, iterative_greedy
from oracle_cases import PENALTY, Shape, random_data, random_weights, relative_error

MANY = tuple(range(60))


@pytest.mark.parametrize(
    "shape",
    [
        Shape(7, lengths=MANY),
        Shape(2, lengths=(400,) * 30, items=420),  # large sets
        Shape(40, items=700),
        Shape(1, lengths=MANY, items=700),  # few items are ever on top, so they are decomposed
        Shape(3, (5,), lengths=MANY),
        Shape(9, (33, 7, 18), lengths=MANY),
    ],
    ids=str,
)
def test_accent(shape):
    data, weights = random_data(shape), random_weights(shape)
    oracle = Oracle(weights, Ratings.of(data), PENALTY)
    expected = [oracle.explain(user, iterative_greedy) for user in range(data.n_users)]
    assert accent(weights, data, PENALTY).by_user(data) == expected
    assert any(removed for _, removed, _ in expected)


@pytest.mark.parametrize("items", [100, 500], ids=["first layer on the tables", "first layer on the rows"])
def test_adam(items, monkeypatch):
    monkeypatch.setattr("baselines.training.PIECE", 1)
    shape = Shape(5, (7, 3), items=items)
    data, weights, rates = random_data(shape), random_weights(shape), cosine(1e-2, 10)
    actual = train_ncf(weights, data, rates, 1e-2, 1e-3)
    for name, expected in adam_steps(weights, Ratings.of(data), rates, 1e-2, 1e-3).items():
        assert relative_error(actual[name] - weights[name], expected - weights[name]) < 1e-3, name


def test_als():
    shape = Shape(6)
    data, weights = random_data(shape), random_weights(shape)
    actual = train_mf(weights, data, PENALTY, sweeps=1)
    for name, expected in als_sweep(weights, Ratings.of(data), PENALTY).items():
        assert relative_error(actual[name], expected) < 1e-4, name
