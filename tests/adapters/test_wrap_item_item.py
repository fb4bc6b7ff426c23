"""The item-item models of implicit and RecBole, judged by the libraries themselves."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from adapters.outside import matrix_of, recbole_model
from cfrec_fast.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Method expects CSR")


@pytest.fixture(scope="module")
def data():
    return cf.generate(70, 90, 1_800)


def neighbours(name, matrix):
    model = getattr(pytest.importorskip("implicit.nearest_neighbours"), name)(K=15, num_threads=1)
    model.fit(matrix, show_progress=False)
    return model


@pytest.mark.parametrize("name", ["CosineRecommender", "TFIDFRecommender", "BM25Recommender"])
def test_implicit_bears_out_every_set(name, data, device):
    matrix = matrix_of(data, data.values).astype(float)
    model = neighbours(name, matrix)
    why = cf.Explainer(cf.wrap(model, matrix), device=device).explain()
    assert (why.sizes > 0).mean() > 0.9
    for one in why[why.sizes > 0]:
        row = matrix[one.user]
        assert one.smallest and model.recommend(one.user, row, 1)[0][0] == one.item
        row[0, list(one.removed)] = 0
        row.eliminate_zeros()
        assert model.recommend(one.user, row, 1, filter_items=list(one.removed))[0][0] == one.replacement


def test_implicit_with_the_wrong_data_or_scoring_is_refused(data):
    matrix = matrix_of(data).astype(float)
    model = neighbours("CosineRecommender", matrix)
    shuffled = matrix[:, np.random.default_rng(0).permutation(data.n_items)]
    for given, message in (matrix.T, "transposed"), (shuffled, "no better"), (None, "user_items"):
        with pytest.raises(InputError, match=message):
            cf.wrap(model, given)
    with pytest.raises(InputError, match="not been trained"):
        cf.wrap(type(model)(), matrix)
    usual = model.recommend
    model.recommend = lambda user, row, **options: usual(user, row * 2, **options)
    with pytest.raises(InputError, match="scores differ"):
        cf.wrap(model, matrix)


def test_a_wrapped_model_loads_without_its_library(data, tmp_path):
    matrix = matrix_of(data).astype(float)
    wrapped = cf.wrap(neighbours("BM25Recommender", matrix), matrix)
    wrapped.save(tmp_path / "model")
    script = "import sys; sys.modules['implicit'] = None; import cfrec_fast as cf; "
    script += "print(cf.Explainer(cf.load(sys.argv[1])).explain([3])[0])"
    shown = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    assert shown.strip() == str(cf.Explainer(wrapped).explain([3])[0])


def library_scores(model, dataset, data, user):
    inner = {model.USER_ID: torch.tensor([dataset.token2id("user_id", str(user))])}
    return (
        model.full_sort_predict(inner)
        .flatten()
        .numpy()[dataset.token2id("item_id", data.item_ids.astype(str))]
    )


@pytest.mark.parametrize(
    ("name", "settings"), [("EASE", {"reg_weight": 20.0}), ("ItemKNN", {"k": 15, "shrink": 2.0})]
)
def test_recbole_bears_out_every_set(name, settings, data, tmp_path):
    model, train_data, _ = recbole_model(name, data, epochs=0, **settings)
    dataset, wrapped = train_data.dataset, cf.wrap(model, train_data)
    wrapped.save(tmp_path / "model")
    own, why = wrapped.data, cf.Explainer(cf.load(tmp_path / "model")).explain(wrapped.data.user_ids[:12])
    assert (why.sizes > 0).mean() > 0.9 and why[0].claim == ("retrained" if name == "EASE" else "rescored")
    for one in why[why.sizes > 0]:
        scores = library_scores(model, dataset, own, one.user)
        np.testing.assert_allclose(wrapped.predict(one.user, own.item_ids), scores, atol=1e-5)
        events = dataset.inter_feat
        gone = np.isin(events["item_id"], dataset.token2id("item_id", [str(item) for item in one.removed]))
        gone &= events["user_id"].numpy() == dataset.token2id("user_id", str(one.user))
        shorter = dataset.copy(events[torch.tensor(~gone)])
        after = type(model)(train_data.config, shorter)
        if name == "ItemKNN":
            after.pred_mat = after.interaction_matrix @ model.w
        scores = library_scores(after, dataset, own, one.user)
        scores[own.item_rows(own.history(one.user))] = -np.inf
        assert own.item_ids[scores.argmax()] == one.replacement


def test_recbole_counts_repeats_and_refuses_what_does_not_fit(data):
    model, train_data, _ = recbole_model("EASE", data, epochs=0)
    events, first = train_data.dataset.inter_feat, torch.arange(200)
    train_data.dataset.inter_feat = events[torch.cat([torch.arange(len(events)), first])]
    with pytest.raises(InputError, match="other interactions"):
        cf.wrap(model, train_data)
    repeated = type(model)(train_data.config, train_data.dataset)
    assert cf.wrap(repeated, train_data).data.values.max() == 2  # wrapping compares the scores
    with pytest.raises(InputError, match="knn_method"):
        cf.wrap(*recbole_model("ItemKNN", data, epochs=0, knn_method="user")[:2])
