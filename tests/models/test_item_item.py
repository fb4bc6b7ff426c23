import numpy as np
import pytest
import scipy.sparse
import torch

import cfrec_fast as cf
from cfrec_fast.cli import main
from cfrec_fast.errors import InputError


@pytest.fixture(scope="module")
def data():
    return cf.generate(60, 70, 1_200)


def x_of(data, values):
    return scipy.sparse.csr_array((values, data.items, data.offsets), (data.n_users, data.n_items)).toarray()


@pytest.mark.parametrize("users", [20, 200], ids=["by users", "by items"])
@pytest.mark.parametrize("binary", [pytest.param(True, marks=pytest.mark.heavy), False])
def test_ease_solves_a_ridge_regression_for_each_item(users, binary, backend):
    data = cf.generate(users, 150, 10 * users)
    model = cf.EASE(7.0, binary=binary).fit(data, device=backend)
    x = x_of(data, np.ones(len(data)) if binary else data.values.astype(float))
    for item in 0, 17, data.n_items - 1:
        others = np.delete(x, item, 1)
        best = np.linalg.solve(others.T @ others + 7 * np.eye(others.shape[1]), others.T @ x[:, item])
        np.testing.assert_allclose(model.weights["weights"][:, item], np.insert(best, item, 0), atol=1e-7)
    inverse = np.linalg.inv(x.T @ x + 7 * np.eye(data.n_items))
    np.testing.assert_allclose(model.weights["diagonal"], inverse.diagonal(), rtol=1e-6)


def test_values_enter_histories_as_they_entered_training(data):
    values = np.where(np.arange(len(data)) % 7, data.values, 0)
    data = cf.Interactions.from_arrays(data.users, data.items, values)
    history = dict(zip(data.history(0).tolist(), values.tolist(), strict=False))
    binary, weighted = cf.EASE().fit(data), cf.EASE(binary=False).fit(data)
    for model in binary, weighted:
        np.testing.assert_equal(model.recommend("new", histories={"new": history}), model.recommend(0))
    clicks = cf.Interactions.from_arrays(
        data.users[values > 0], data.items[values > 0], item_ids=data.item_ids
    )
    assert torch.equal(
        cf.EASE(binary.regularization).fit(clicks).weights["weights"], binary.weights["weights"]
    )
    liked, unseen = (
        [item for item, value in history.items() if value],
        np.setdiff1d(data.item_ids, list(history)),
    )
    np.testing.assert_equal(
        binary.recommend("new", 10, unseen, histories={"new": liked}), binary.recommend(0)
    )


def test_the_default_penalty_follows_each_data_set_and_its_unit():
    """Users have had chains of four items. A heavy penalty would drown those in popularity."""
    random, model = np.random.default_rng(0), cf.EASE(binary=False)
    users = np.repeat(np.arange(300), 12)
    chains = (random.zipf(1.3, 900).repeat(4) + np.tile(range(4), 900)) % 200
    noise = random.zipf(1.1, len(users)) % 200
    light, tenfold, heavy = (
        model.fit(cf.Interactions.from_arrays(users, items, np.full(len(users), value))).regularization
        for items, value in [(chains, 1), (chains, 10), (noise, 1)]
    )
    assert tenfold == pytest.approx(100 * light) and light <= 50 and heavy >= 400


def test_every_form_of_weights_gives_the_same_model_and_survives_a_file(data, tmp_path):
    weights = np.random.default_rng(0).integers(-3, 9, (data.n_items,) * 2).clip(min=-1) * 1.0
    halves = scipy.sparse.coo_array(weights / 2)
    twice = scipy.sparse.coo_array((np.tile(halves.data, 2), np.tile(halves.coords, 2)), weights.shape)
    forms = [weights, weights.astype(int), np.asfortranarray(weights), torch.tensor(weights).to_sparse_csr()]
    for given in *forms, twice, scipy.sparse.csc_matrix(weights.astype(int)), weights.tolist():
        cf.ItemItem.from_weights(data, given).save(tmp_path / "model")
        scores = cf.load(tmp_path / "model").predict(data.user_ids[3], data.item_ids)
        np.testing.assert_allclose(scores, x_of(data, data.values)[3] @ weights)


def test_a_model_without_a_weight_lists_items_by_id_and_proves_that_nothing_helps(data):
    model = cf.ItemItem.from_weights(data, scipy.sparse.csr_array((data.n_items,) * 2))
    assert model.recommend(1, 5).items.tolist() == np.setdiff1d(data.item_ids, data.history(1))[:5].tolist()
    assert {one.cause for one in cf.Explainer(model).explain()} == {"impossible"}


def test_bad_input(data):
    square, wide = np.ones((data.n_items,) * 2), cf.Interactions.from_arrays([1], [1], item_ids=range(50_001))
    attempts = {
        "shape": lambda: cf.ItemItem.from_weights(data, square[1:]),
        "not a dict": lambda: cf.ItemItem.from_weights(data, {"weights": square}),
        "NaN": lambda: cf.ItemItem.from_weights(data, scipy.sparse.csr_array(square * np.nan)),
        "limit is 50,000": lambda: cf.EASE().fit(wide),
        "dense model is 50,001": lambda: cf.ItemItem.from_weights(wide, np.broadcast_to(0.0, (50_001,) * 2)),
        "above 0": lambda: cf.EASE(0),
        "true or false": lambda: cf.EASE(binary="no"),
        "too small": lambda: cf.EASE(1e-12).fit(data),
        "nothing to learn": lambda: cf.EASE().fit(cf.Interactions.from_arrays([1, 2], [1, 2], [0, 0])),
        "cannot say what": lambda: cf.Explainer(cf.ItemItem.from_weights(data, square), claim="retrained"),
    }
    for message, attempt in attempts.items():
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_large_sparse_model_takes_no_memory_by_the_catalogue():
    items, random = 500_000, np.random.default_rng(0)
    had = random.integers(items, size=2_000)
    pairs = np.repeat(had, 30), random.integers(300, size=60_000) * 1_500
    data = cf.Interactions.from_arrays(np.arange(len(had)) // 10, had, item_ids=range(items))
    model = cf.ItemItem.from_weights(
        data, scipy.sparse.coo_array((random.random(60_000), pairs), (items, items))
    )
    explainer = cf.Explainer(model)
    explainer.explain([0])
    model.recommend(0)
    with torch.profiler.profile(profile_memory=True) as profile:
        why = explainer.explain()
        assert explainer.explain([0], item=items - 1)[0].rank == items - 10
        assert explainer.what_if(0, data.history(0), 3).items.tolist() == [0, 1, 2]
        assert len(explainer.reasons([0], n=2)) == 2
    assert max(event.cpu_memory_usage for event in profile.events()) < items
    assert cf.verify(model, why).holds.all()


def test_ease_from_the_command_line(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.to_arrow().to_pandas().to_csv("ratings.csv", index=False)
    train = "train ratings.csv -o m --model ease --set regularization=30"
    for command in train, "explain m -o why.csv", "verify m why.csv --sample 5":
        with pytest.raises(SystemExit, match="0"):
            main(command.split())
    assert cf.load("m").settings == {"regularization": 30, "binary": True}
    assert {one.claim for one in cf.read_explanations("why.csv")} == {"retrained"}
