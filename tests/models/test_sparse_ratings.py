"""Default models where histories are short and items long-tailed."""

from functools import cache, partial

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from baselines.biases import tuned_biases
from oracle import Ratings, ncf_objective

MODELS = {"MF": cf.MF, "NCF": cf.NCF, "FM": partial(cf.FM, sweeps=400)}
CPU = torch.device("cpu")


@cache
def split(taste):
    """Three ratings for the median user. With taste, users and items each fall into two camps."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(2_000), np.ceil(rng.lognormal(1.2, 1.0, 2_000)).astype(int))
    items = (300 * rng.random(len(users)) ** 3).astype(int)
    users, items = np.unique([users, items], axis=1)
    values = 3.5 + rng.normal(0, 0.4, 2_000)[users] + rng.normal(0, 0.4, 300)[items]
    values += taste * (-1) ** (users + items) + rng.normal(0, 0.8, len(users))
    data = cf.Interactions.from_arrays(users, items, values.round().clip(1, 5))
    held_out = rng.random(len(data)) < 0.2
    return data.select(~held_out), data.select(held_out)


@cache
def trained(kind, taste):
    return MODELS[kind]().fit(split(taste)[0], device="cpu")


@pytest.mark.parametrize(("taste", "most"), [(0.0, 1.003), (0.7, 0.98)])
@pytest.mark.parametrize("kind", MODELS)
def test_no_worse_than_biases_and_settled(kind, taste, most):
    (train, test), model = split(taste), trained(kind, taste)
    ours = model.predict(test.user_ids[test.users], test.item_ids[test.items])
    theirs = tuned_biases(train)(test.users, test.items)
    assert np.linalg.norm(ours - test.values) <= most * np.linalg.norm(theirs - test.values)
    why = cf.Explainer(model, device="cpu").explain(train.user_ids[:100])
    assert cf.verify(model, why, group=len(why), device="cpu").placebo <= 0.1


@pytest.mark.parametrize("kind", MODELS)
def test_ratings_without_taste_give_a_note(kind, caplog):
    MODELS[kind]().fit(split(0.0)[0], device="cpu")
    assert "of users get the same first item" in caplog.text


@pytest.mark.parametrize("model", [cf.ImplicitMF(dim=1), cf.EASE(1e6)], ids=["ImplicitMF", "EASE"])
def test_a_model_of_popularity_gives_a_note(model, caplog):
    rng = np.random.default_rng(0)
    items = np.where(rng.random(900) < 0.1, 0, rng.integers(1, 100, 900))
    model.fit(cf.Interactions.from_arrays(rng.integers(200, size=900), items), device="cpu")
    assert "of users get the same first item" in caplog.text


def test_dense_ratings_without_taste_give_a_note_and_no_error(caplog):
    users, items = np.nonzero(np.random.default_rng(0).random((120, 100)) < 0.5)
    cf.MF(dim=4).fit(cf.Interactions.from_arrays(users, items, 1 + users % 2 + items % 4), device="cpu")
    assert "no taste beyond" in caplog.text


@pytest.mark.parametrize("protocol", ["warm", "scratch"])
@pytest.mark.parametrize("kind", ["MF", "NCF"])
def test_a_saved_model_retrains_to_itself(kind, protocol, tmp_path):
    model = trained("MF", 0.7) if kind == "MF" else cf.NCF(frozen=True).fit(split(0.7)[0], device="cpu")
    model.save(tmp_path / "model")
    opened = cf.load(tmp_path / "model")
    assert opened.settings == model.settings == cf.load(tmp_path / "model").fit(model.data, "cpu").settings
    weights = next(
        opened.retrainer(protocol, None, CPU).run(torch.zeros(1, len(model.data), dtype=torch.bool))
    )
    before, after = (opened.scorer(CPU, each).users.scores() for each in (None, weights))
    assert (after - before).square().mean().sqrt() < 2e-3


def test_a_frozen_ncf_is_the_optimum_of_the_decay_that_it_states():
    model = cf.NCF(frozen=True).fit(split(0.7)[0], device="cpu")
    weights = {name: tensor.double().requires_grad_() for name, tensor in model.weights.items()}
    decays = {"weight_decay": model.weight_decay, "embedding_decay": model.embedding_decay}
    ncf_objective(weights, Ratings.of(model.data), **decays).backward()
    for name in ("user_mlp", "item_mlp", "user_gmf", "item_gmf"):
        assert weights[name].grad.norm() < 0.02 * model.embedding_decay * weights[name].norm(), name
