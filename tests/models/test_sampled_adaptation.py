"""On large data MF's leverage comes from a sample of each popular item's ratings."""

from functools import cache

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast import tuning
from cfrec_fast.models import rows
from measure import threads

SAMPLE = 64


@cache
def fitted():
    return cf.MF(7, regularization=3.0, sweeps=8, bias_regularization=(2.0, 12.0)).fit(
        cf.generate(600, 150, 12_000), device="cpu"
    )


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(tuning, "SAMPLED_LEVERAGE_DATA", 0)
    monkeypatch.setattr(tuning, "LEAST_LEVERAGE_SAMPLE", SAMPLE)


def by_inverses(model):
    data, factors = model.data, model.weights["user"].double().numpy()
    features = np.column_stack([factors, np.full(data.n_users, (3 / 12) ** 0.5)])
    leverage, variance = np.empty(len(data)), np.zeros(data.n_items)
    for item in np.unique(data.items):
        own = features[data.users[data.items == item]]
        inverse = np.linalg.inv(own.T @ own + model.regularization * np.eye(own.shape[1]))
        leverage[data.items == item], variance[item] = (own @ inverse * own).sum(1), inverse.diagonal().mean()
    return leverage / (1 - leverage), variance


def test_rare_items_are_exact_and_popular_ones_close(backend):
    model, device = fitted(), torch.device(backend)
    (sampled, variance), users = model.item_adaptation(device), model.users(device)
    leverage, variance = sampled.of(users.rows, users.problems).values.cpu().numpy(), variance.cpu().numpy()
    true_leverage, true_variance = by_inverses(model)
    counts = np.bincount(model.data.items, minlength=model.data.n_items)
    is_rare, is_popular = counts <= SAMPLE, counts > 2 * SAMPLE
    assert is_popular[model.data.items].mean() > 0.4 < is_rare.mean()
    assert len(sampled.known) == pytest.approx(counts.clip(max=SAMPLE).sum(), rel=0.05)

    rare_rows = is_rare[model.data.items]
    np.testing.assert_allclose(leverage[rare_rows], true_leverage[rare_rows], rtol=1e-4)
    np.testing.assert_allclose(variance[is_rare], true_variance[is_rare], rtol=1e-4)
    error = np.abs(leverage / true_leverage - 1)[~rare_rows]
    assert np.median(error) < 0.3
    assert np.quantile(np.abs((1 + leverage) / (1 + true_leverage) - 1), 0.99) < 0.05
    assert np.median(np.abs(variance / true_variance.clip(1e-9) - 1)[is_popular]) < 0.15


def test_the_answers_are_nearly_those_of_the_exact_leverage(backend, monkeypatch):
    model, users = fitted(), fitted().data.user_ids[::12]

    def answers():
        explainer = cf.Explainer(model, device=backend)
        why, user = explainer.explain(users), users[-1]
        return why, explainer.what_if(user, model.data.history(user)[:3]).scores

    why, scores = answers()
    monkeypatch.setattr(tuning, "SAMPLED_LEVERAGE_DATA", 10**9)
    exact, exact_scores = answers()
    same = [(own, other) for own, other in zip(why, exact, strict=True) if own.removed == other.removed != []]
    assert len(same) > 0.8 * sum(bool(each.removed) for each in exact) > 20
    assert np.median([abs(own.margin / other.margin - 1) for own, other in same]) < 0.03
    np.testing.assert_allclose(scores, exact_scores, atol=0.01)


def test_the_batch_the_threads_and_the_pieces_change_nothing(monkeypatch):
    model, users = fitted(), fitted().data.user_ids
    with threads(3):
        whole = cf.Explainer(model, device="cpu").explain()
    monkeypatch.setattr(rows, "_PIECE", 1)
    with threads(1):
        first_questions = [
            cf.Explainer(model, device="cpu").explain(part) for part in np.split(users, [1, 4])
        ]
    assert cf.Explanations.concat(first_questions) == whole


def test_a_first_question_about_an_empty_history():
    data = fitted().data
    emptied = cf.MF.from_weights(data.select(data.users != 0), fitted().weights, regularization=3.0)
    (why,) = cf.Explainer(emptied, device="cpu").explain(data.user_ids[:1])
    assert why.status == "no_history"
