import numpy as np
import pytest

import cfrec_fast as cf
from adapters.outside import surprise_model
from adapters.wrapped_checks import answers_every_question, explains_like_its_library, survives_a_file
from cfrec_fast.errors import InputError


@pytest.fixture(scope="module")
def ratings():
    return cf.generate(60, 80, 1_500)


@pytest.fixture(scope="module")
def model(ratings):
    return surprise_model(ratings, n_factors=10, lr_all=0.02)


@pytest.mark.parametrize("settings", [{}, {"biased": False}, {"reg_bu": 0.3, "reg_bi": 0.0}])
def test_explains_the_librarys_recommendation(ratings, settings, device):
    model = surprise_model(ratings, n_factors=10, lr_all=0.02, **settings)
    users, items = ratings.user_ids.tolist(), ratings.item_ids.tolist()
    scores = np.array([[model.predict(user, item, clip=False).est for item in items] for user in users])
    explains_like_its_library(cf.wrap(model), scores, device)
    answers_every_question(cf.wrap(model), device)


def test_scratch_repeats_the_training_and_warm_continues_it(ratings):
    settings = {"n_factors": 10, "reg_bu": 0, "reg_bi": 0}  # a warm start penalises only the biases' change
    wrapped, longer = (cf.wrap(surprise_model(ratings, n_epochs=n, **settings)) for n in (20, 22))
    everything = np.ones(len(ratings), bool)
    for name, tensor in wrapped.retrained(everything, warm=False, epochs=None).items():
        np.testing.assert_allclose(tensor, wrapped.weights[name], atol=1e-6)
    for name, tensor in wrapped.retrained(everything, warm=True, epochs=2).items():
        np.testing.assert_allclose(tensor, longer.weights[name], atol=1e-5)


def test_verify_retrains_a_copy(model, ratings, tmp_path):
    before = model.pu.copy()
    loaded = survives_a_file(cf.wrap(model, ratings), tmp_path / "model")
    why = cf.Explainer(loaded).explain(ratings.user_ids[:20])
    assert cf.verify(loaded, why, protocol="scratch").esp >= 0.7
    assert np.array_equal(before, model.pu)


def test_text_ids_meet_the_callers_numbers_and_titles(ratings):
    text = cf.Interactions.from_arrays(
        ratings.user_ids[ratings.users].astype(str),
        ratings.item_ids[ratings.items].astype(str),
        ratings.values,
    )
    model = surprise_model(text, n_factors=4)
    wrapped = cf.wrap(model, ratings)
    assert wrapped.data.title(12) == ratings.title(12) != "12"
    assert wrapped.predict(11, 12)[0] == pytest.approx(model.predict("11", "12", clip=False).est, abs=1e-5)
    assert cf.wrap(model, model.trainset).predict("11", "12") == wrapped.predict(11, 12)


def test_refusals(model, ratings):
    with pytest.raises(InputError, match="not what the model was trained on"):
        cf.wrap(model, ratings.select(np.arange(len(ratings)) > 0))
    with pytest.raises(InputError, match="not been trained"):
        cf.wrap(type(model)())
    with pytest.raises(InputError, match="no adapter for SVDpp"):
        cf.wrap(pytest.importorskip("surprise").SVDpp())

    class Shifted(type(model)):
        def estimate(self, user, item):
            return super().estimate(user, item) + 0.01

    with pytest.raises(InputError, match="scores differ"):
        cf.wrap(Shifted(n_factors=2).fit(model.trainset))
