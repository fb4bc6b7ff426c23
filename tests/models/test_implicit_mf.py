import numpy as np
import pytest

import cfrec_fast as cf
from cfrec_fast.errors import InputError


@pytest.fixture(scope="module")
def plays():
    ratings = cf.generate(60, 80, 1_200)
    counts = np.random.default_rng(0).geometric(0.2, len(ratings))
    return cf.Interactions.from_arrays(ratings.users + 100, ratings.items, counts, kind="counts")


def gradients(model):
    """Of the objective over all pairs, written out densely in float64."""
    data, (user, item) = model.data, (model.weights[side].double().numpy() for side in ("user", "item"))
    counts = np.zeros((data.n_users, data.n_items))
    counts[data.users, data.items] = data.values / (model.count_unit or 1)
    confidence = 1 + model.alpha * (np.log1p(counts) if model.confidence == "log" else counts)
    slope = confidence * (user @ item.T - (counts > 0))
    return slope @ item + model.regularization * user, slope.T @ user + model.regularization * item


@pytest.mark.parametrize("confidence", ["log", "linear"])
def test_training_reaches_a_stationary_point(plays, confidence, backend):
    model = cf.ImplicitMF(5, 4.0, confidence=confidence, sweeps=80).fit(plays, device=backend)
    assert model.weights["user"].abs().max() > 0.1
    assert max(np.abs(gradient).max() for gradient in gradients(model)) < 2e-3


def test_explanations_hold_and_speak_of_plays(plays, device):
    model = cf.ImplicitMF(8).fit(plays, device=device)
    why = cf.Explainer(model, device=device).explain()
    checked = cf.verify(model, why, sample=30, device=device)
    assert checked.esp >= 0.9
    assert checked.placebo <= 0.05
    assert cf.verify(model, why, sample=10, protocol="scratch", device=device).esp >= 0.8
    assert "because you played" in str(next(one for one in why if one.removed))


def test_file_round_trip(plays, tmp_path):
    model = cf.ImplicitMF(4, sweeps=3).fit(plays)
    model.save(tmp_path / "model")
    loaded = cf.load(tmp_path / "model")
    assert loaded.fingerprint() == model.fingerprint()
    assert np.array_equal(loaded.recommend(plays.user_ids).scores, model.recommend(plays.user_ids).scores)


@pytest.mark.parametrize("count", [1.0, 1e12])
def test_more_factors_than_users(count):
    data = cf.Interactions.from_arrays([1, 1, 2, 2, 3], [1, 2, 2, 3, 4], [count] * 5, kind="counts")
    model = cf.ImplicitMF().fit(data)
    assert model.recommend(1, n=2).items.tolist() == [3, 4]
    assert max(np.abs(gradient).max() for gradient in gradients(model)) < 1e-3 * model.regularization


@pytest.mark.parametrize(("values", "cause"), [([1, -1], "as counts"), ([0, 0], "Every count is 0")])
def test_values_that_are_no_counts(values, cause):
    with pytest.raises(InputError, match=cause):
        cf.ImplicitMF().fit(cf.Interactions.from_arrays([1, 2], [1, 2], values))


def test_folding_in_a_known_history_gives_the_trained_first_item(device):
    data = cf.generate(60, 50, 900)
    model = cf.ImplicitMF(dim=4, sweeps=100).fit(data, device=device)
    why = cf.Explainer(model, device=device).explain(histories=data)
    assert [one.item for one in why] == model.recommend(data.user_ids, 1).items[:, 0].tolist()
