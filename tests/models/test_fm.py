import pickle
from functools import cache

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.errors import InputError, TrainingError
from cfrec_fast.ops import native
from fm_oracle import all_scores, posterior_mean, small_fm, world
from measure import threads


def rms(values):
    return float(np.sqrt(np.mean(values**2)))


@cache
def expected_scores(with_features):
    small = world()
    features = [matrix[:, : None if with_features else 0] for matrix in small.features.values()]
    return posterior_mean(small.data, 2, features, sweeps=4000)


@pytest.mark.heavy
@pytest.mark.parametrize("with_features", [False, True])
def test_scores_are_the_posterior_mean(with_features, backend):
    small = world()
    model = cf.FM(2, sweeps=4000).fit(small.data, backend, **small.features if with_features else {})
    error = all_scores(model) - expected_scores(with_features)
    assert rms(error[~small.rated]) < 0.015
    assert rms(error[small.rated]) < 0.03
    assert rms(expected_scores(True) - expected_scores(False)) > 0.15


def test_scores_are_the_posterior_mean_under_a_fixed_prior(device):
    small = world()
    model = cf.FM(2, sweeps=2000, factor_precision=40).fit(small.data, device, **small.features)
    expected = posterior_mean(small.data, 2, list(small.features.values()), sweeps=2000, fixed=40)
    assert rms(all_scores(model) - expected) < 0.03 < rms(expected_scores(True) - expected) / 2


def test_features_help():
    errors = [all_scores(small_fm(features)) - world().truth for features in (True, False)]
    assert rms(errors[0]) < 0.9 * rms(errors[1])


@pytest.mark.parametrize("dim", [1, 8, 15, 37])
def test_every_backend_walks_the_same_chain(dim, backend):
    def fit(device):
        return all_scores(cf.FM(dim, sweeps=2, burn_in=1).fit(world().data, device, **world().features))

    scores = fit(backend)
    with native.use_simd(native.simd_levels()[0]):
        np.testing.assert_allclose(scores, fit("cpu"), atol=2e-3)


def test_threads_change_nothing_and_the_seed_does():
    def weights(count, seed):
        with threads(count):
            return cf.FM(4, seed, sweeps=60, samples=3).fit(cf.generate(300, 400, 9000), "cpu").weights

    one, three, other = weights(1, 0), weights(3, 0), weights(1, 1)
    assert all(torch.equal(one[name], three[name]) for name in one)
    assert not torch.equal(one["user_bias"], other["user_bias"])


def test_the_scale_of_the_ratings_changes_nothing():
    data = world().data
    ids = {"user_ids": data.user_ids, "item_ids": data.item_ids}
    large = cf.Interactions.from_arrays(data.users, data.items, 1000 * data.values + 500, **ids)
    scores = [all_scores(cf.FM(2, sweeps=5, burn_in=5).fit(each, "cpu")) for each in (data, large)]
    np.testing.assert_allclose(scores[0], (scores[1] - 500) / 1000, atol=1e-3)


def test_more_factors_than_users_or_items():
    data = cf.Interactions.from_arrays([1, 1, 2, 2], [7, 8, 8, 9], [5.0, 1.0, 2.0, 4.0])
    assert cf.FM(sweeps=200).fit(data, "cpu").recommend(1).items.tolist() == [9]


@pytest.mark.parametrize("with_features", [False, True])
def test_a_saved_model_is_the_same_model(with_features, tmp_path):
    model = small_fm(with_features)
    model.save(tmp_path / "fm")
    for copy in cf.load(tmp_path / "fm"), pickle.loads(pickle.dumps(model)):
        assert copy.fingerprint() == model.fingerprint()
        influences = (cf.Explainer(each, "db-fm", steps=2).influence(0, [69]) for each in (model, copy))
        np.testing.assert_array_equal(*influences)


def retrained_scores(model, protocol, steps, dropped, device="cpu"):
    (weights,) = model.retrainer(protocol, steps, torch.device(device)).run(
        torch.tensor(dropped[None]).to(device)
    )
    user, item = weights["user"], weights["item"]
    return (
        (user @ item.T + weights["user_bias"][:, None] + weights["item_bias"] + weights["mean"]).cpu().numpy()
    )


def test_a_fresh_chain_forgets_what_was_dropped(device):
    small = world()
    dropped = (small.data.users == 3) | (small.data.items == 5)
    expected = all_scores(cf.FM(2, sweeps=3000).fit(small.data.select(~dropped), "cpu", **small.features))
    error = retrained_scores(small_fm(), "warm", 3000, dropped, device) - expected
    assert max(rms(error), rms(error[3]), rms(error[:, 5])) < 0.04
    assert rms((all_scores(small_fm()) - expected)[3]) > 0.15


def test_the_placebo_is_another_chain_and_continuing_is_the_same_one():
    data, settings = world().data, {"dim": 2, "sweeps": 10, "samples": 1}
    model, nothing = cf.FM(burn_in=20, **settings).fit(data, "cpu"), np.zeros(len(data), bool)
    assert rms(retrained_scores(model, "warm", None, nothing) - all_scores(model)) > 0.02
    later = all_scores(cf.FM(burn_in=30, **settings).fit(data, "cpu"))
    np.testing.assert_allclose(retrained_scores(model, "continued", 10, nothing), later, atol=1e-5)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.ones((3, 2)), "3 rows for 70 items"),
        (np.full((70, 1), np.nan), "NaN"),
        ("genres.csv", "read_item_features"),
        (np.ones(70), "not a matrix"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(InputError, match=message):
        cf.FM().fit(world().data, item_features=features)


def test_bad_settings_and_data_are_named():
    for settings in {"dim": 129}, {"sweeps": 0}, {"burn_in": -1}, {"samples": 0}:
        with pytest.raises(InputError, match=next(iter(settings))):
            cf.FM(**settings)
    with pytest.raises(TrainingError, match="ImplicitMF"):
        cf.FM().fit(cf.Interactions.from_arrays([1, 2], [1, 2], [1.0, 1.0]))
    with pytest.raises(TrainingError, match="Rescale"):
        cf.FM(sweeps=20).fit(world().data, "cpu", item_features=np.full((70, 1), 1e38))
