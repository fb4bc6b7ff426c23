import numpy as np
import pytest
import torch

import cfrec_fast as cf
from adapters.outside import recbole_model
from adapters.wrapped_checks import answers_every_question, explains_like_its_library, survives_a_file
from cfrec_fast.errors import InputError

pytest.importorskip("recbole")

SMALL = {"epochs": 10, "learning_rate": 0.03, "embedding_size": 8, "mlp_hidden_size": [10, 6]}
SMALL |= {"mf_embedding_size": 6, "mlp_embedding_size": 5}
KINDS = {
    "BPR": ("BPR", {"train_neg_sample_args": {"distribution": "popularity", "sample_num": 2}}),
    "NeuMF": ("NeuMF", {}),
}


@pytest.fixture(scope="module")
def clicks():
    return cf.generate(60, 80, 1_500)


@pytest.fixture(scope="module", params=KINDS)
def trained(request, clicks):
    name, settings = KINDS[request.param]
    return recbole_model(name, clicks, **SMALL, **settings)[:2]


def library_scores(model, train_data, data):
    users = torch.tensor(train_data.dataset.token2id("user_id", data.user_ids))
    items = torch.tensor(train_data.dataset.token2id("item_id", data.item_ids))
    pairs = dict(zip(("user_id", "item_id"), torch.cartesian_prod(users, items).T, strict=True))
    with torch.no_grad():
        scores = model.eval()(*pairs.values()) if type(model).__name__ == "NeuMF" else model.predict(pairs)
    return scores.view(len(users), -1).numpy()


def test_explains_the_librarys_recommendation(trained, device):
    wrapped = cf.wrap(*trained)
    explains_like_its_library(wrapped, library_scores(*trained, wrapped.data), device)
    answers_every_question(wrapped, device)


@pytest.mark.parametrize("half", ["mf_train", "mlp_train"])
def test_neumf_with_one_half_switched_off(half, clicks):
    trained = recbole_model("NeuMF", clicks, **SMALL, **{half: False})[:2]
    wrapped = cf.wrap(*trained)
    ours = wrapped.predict(wrapped.data.user_ids[5], wrapped.data.item_ids)
    np.testing.assert_allclose(ours, library_scores(*trained, wrapped.data)[5], atol=1e-4)


def test_verify_leaves_no_trace(trained, tmp_path, monkeypatch):
    model, train_data = trained
    monkeypatch.chdir(tmp_path)
    before, state = [tensor.clone() for tensor in model.train().parameters()], torch.get_rng_state()
    wrapped = cf.wrap(model, train_data)
    why = cf.Explainer(wrapped).explain(wrapped.data.user_ids[:20])
    assert cf.verify(wrapped, why, group=10, steps=5).displaced.mean() > 0.3
    assert all(map(torch.equal, before, model.parameters())) and model.training
    assert torch.equal(state, torch.get_rng_state())
    assert not list(tmp_path.iterdir())
    with pytest.raises(cf.CfrecError, match="RecBole's trainer"):
        cf.verify(survives_a_file(wrapped, tmp_path / "model"), why)


def test_retraining_lacks_exactly_the_removed(trained):
    wrapped = cf.wrap(*trained)
    half = wrapped.retrained(wrapped.data.users < 30, warm=True, epochs=1)
    moved = [(half[name] != wrapped.weights[name]).any(1) for name in half if name.startswith("user")]
    assert np.flatnonzero(torch.stack(moved).any(0)).tolist() == list(range(30))
    assert wrapped.retrained(wrapped.data.users != 7, warm=False, epochs=1).keys() == half.keys()


@pytest.mark.parametrize("repeatable", [False, True])
def test_scratch_repeats_the_training(clicks, repeatable):
    sampling = {"train_neg_sample_args": {"distribution": "popularity"}}
    wrapped = cf.wrap(*recbole_model("BPR", clicks, **SMALL, **sampling, repeatable=repeatable)[:2])
    again = wrapped.retrained(np.ones(len(wrapped.data), bool), warm=False, epochs=None)
    torch.testing.assert_close(again, wrapped.weights)


def test_other_data(trained):
    with pytest.raises(InputError, match="needs the train_data"):
        cf.wrap(trained[0], trained[1].dataset)
    with pytest.raises(InputError, match="but the data has 30"):
        cf.wrap(trained[0], recbole_model("BPR", cf.generate(30, 80, 700), epochs=0)[1])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("NGCF", "NGCF is a graph"), ("Pop", "no adapter")],
)
def test_models_that_cannot_be_explained(name, cause, clicks):
    from recbole.utils import get_model

    model = get_model(name).__new__(get_model(name))
    with pytest.raises(InputError, match=cause):
        cf.wrap(model, clicks)
