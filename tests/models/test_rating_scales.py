"""Default models give the same answers whatever the ratings' unit and origin."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.models.factor.stars import Scale
from oracle import Ratings, ncf_objective

STARS = cf.generate(150, 120, 7_000)
MODELS = {"MF": cf.MF, "NCF": cf.NCF, "FM": partial(cf.FM, sweeps=300), "ImplicitMF": cf.ImplicitMF}


def rescaled(factor, shift):
    return replace(STARS, values=STARS.values * np.float32(factor) + np.float32(shift))


@cache
def answers(kind, factor=1, shift=0):
    model = MODELS[kind]().fit(rescaled(factor, shift), device="cpu")
    return model, cf.Explainer(model, device="cpu").explain()


@pytest.mark.parametrize(("factor", "shift"), [(20, 0), (0.1, -3)])
@pytest.mark.parametrize("kind", MODELS)
def test_same_items_and_sets(kind, factor, shift):
    shift *= kind != "ImplicitMF"  # counts have a true zero
    (_, usual), (_, why) = answers(kind), answers(kind, factor, shift)
    assert [one.item for one in why] == [one.item for one in usual]
    # Margins are rounded to three digits, which decides a close call now and then.
    assert np.mean([set(a.removed) == set(b.removed) for a, b in zip(why, usual, strict=True)]) >= 0.95


@pytest.mark.parametrize("kind", ["MF", "NCF", "FM"])
@pytest.mark.parametrize("protocol", ["warm", "scratch"])
def test_a_saved_model_scores_and_retrains_in_the_ratings_unit(kind, protocol, tmp_path):
    answers(kind, 0.1, -3)[0].save(tmp_path / "model")
    dropped, cpu = (torch.arange(len(STARS)) % 50 == 0)[None], torch.device("cpu")
    usual, scores = (
        model.scorer(cpu, next(model.retrainer(protocol, None, cpu).run(dropped))).users.scores()
        for model in (answers(kind)[0], cf.load(tmp_path / "model"))
    )
    assert ((scores + 3) * 10 - usual).square().mean().sqrt() < 2e-3


def test_mf_is_the_optimum_of_the_penalties_that_it_states():
    model = answers("MF", 20, 0)[0]
    weights = {name: tensor.double().requires_grad_() for name, tensor in model.weights.items()}
    users, items, values = (torch.tensor(each) for each in (STARS.users, STARS.items, model.data.values))
    scores = (weights["user"][users] * weights["item"][items]).sum(1) + weights["mean"]
    (scores + weights["user_bias"][users] + weights["item_bias"][items] - values).square().sum().backward()
    penalties = model.regularization, model.regularization, *np.broadcast_to(model.bias_regularization, 2)
    for name, penalty in zip(("user", "item", "user_bias", "item_bias"), penalties, strict=True):
        pull = 2 * weights[name] * penalty
        assert (weights[name].grad + pull).norm() < 0.01 * pull.norm(), name


def test_ncf_states_its_decays_in_the_ratings_unit():
    usual, objective = (
        ncf_objective(
            {name: tensor.double() for name, tensor in model.weights.items()},
            Ratings.of(model.data),
            weight_decay=model.weight_decay,
            embedding_decay=model.embedding_decay,
        )
        for model, _ in (answers("NCF"), answers("NCF", 20, 0))
    )
    assert float(objective) == pytest.approx(400 * float(usual), rel=1e-5)


def test_explicit_settings_apply_to_the_values_as_they_stand():
    data = rescaled(20, 0)
    assert cf.MF(4, 50.0).fit(data).bias_regularization == 50
    assert cf.ImplicitMF(4, alpha=1.0, sweeps=1).fit(data).count_unit == 1


@pytest.mark.parametrize(
    ("levels", "scale"), [([1, 2, 3, 4, 5], (1, 5)), ([0.5, 1, 3, 5], (1, 5)), (range(1, 11), (2, 10))]
)
def test_usual_scales(levels, scale):
    assert Scale.of(cf.Interactions.from_arrays(range(len(levels)), range(len(levels)), levels)) == scale


def test_the_penalties_for_dense_data_follow_the_scale_too():
    data = cf.generate(100, 80, 3_000)
    usual, model = (cf.MF().fit(replace(data, values=data.values * np.float32(factor))) for factor in (1, 20))
    assert model.regularization == pytest.approx(20 * usual.regularization)
    assert (model.recommend(data.user_ids, 1)[0] == usual.recommend(data.user_ids, 1)[0]).all()
