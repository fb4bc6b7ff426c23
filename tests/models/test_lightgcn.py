"""LightGCN against a dense float64 propagation of the whole graph."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from baselines import lightgcn
from cfrec_fast import tuning
from cfrec_fast.errors import InputError
from cfrec_fast.ops.spans import Lists


def whole_graph(model, user, history):
    """The scores of a user's row, or of a new user for None, whose edges are {item row: weight}."""
    data, weights = model.data, {name: each.double().numpy() for name, each in model.weights.items()}
    edges = np.zeros((data.n_users + 1, data.n_items))
    edges[data.users, data.items] = 1 if model.binary else data.values
    user = data.n_users if user is None else user
    edges[user] = 0
    edges[user, list(history)] = 1 if model.binary else list(history.values())
    degrees = np.outer(edges.sum(1), edges.sum(0))
    edges = np.divide(edges, np.sqrt(degrees), out=edges, where=degrees > 0)
    users, items = np.vstack([weights["user"], np.zeros(model.dim)]), weights["item"]
    of_user, of_items = 0, 0
    for share in weights["alpha"]:
        of_user, of_items = of_user + share * users[user], of_items + share * items
        users, items = edges @ items, edges.T @ users
    return of_items @ of_user


def history(data, row, without=()):
    own = slice(*data.offsets[row : row + 2])
    pairs = zip(data.items[own].tolist(), data.values[own].tolist(), strict=True)
    return {item: value for item, value in pairs if data.item_ids[item] not in without}


def long_tailed(dim=5, **options):
    """Some items have one edge, and one user and some items have none."""
    random = np.random.default_rng(dim)
    users, items = random.integers(11, size=90), random.zipf(1.2, 90) % 37
    data = cf.Interactions.from_arrays(
        users, items, random.uniform(0.2, 9, 90), user_ids=np.arange(12), item_ids=np.arange(40)
    )
    tables = {"user": random.normal(size=(12, dim)), "item": random.normal(size=(40, dim))}
    return cf.LightGCN.from_weights(data, tables, **options)


@cache
def trained():
    data = cf.generate(40, 60, 560, seed=1)
    return cf.LightGCN.from_weights(data, lightgcn.train(data, 8, steps=150, batch=256, rate=0.1))


@pytest.mark.parametrize("joins", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"layers": 1},
        {"layers": 2, "binary": False},
        {"layers": 3, "dim": 40},
        pytest.param(
            {"layers": 4, "alpha": [0.1, 0.5, 0, -0.3, 1], "binary": False}, marks=pytest.mark.heavy
        ),
    ],
    ids=str,
)
def test_propagating_the_change_equals_propagating_the_graph(backend, options, joins):
    model, random = long_tailed(**options), np.random.default_rng(0)
    data, users = model.data, model.users(torch.device(backend))
    rows = np.arange(36) % 12
    shares = np.repeat([0.3, 1, 0], 12)
    sets = [
        np.flatnonzero(random.random(len(history(data, r))) < s) for r, s in zip(rows, shares, strict=True)
    ]
    lists = Lists.packed(
        *(torch.tensor(each).to(backend) for each in ([*map(len, sets)], np.concatenate(sets)))
    )
    after = (users.fold_in(data) if joins else users)[torch.tensor(rows).to(backend)].without(lists)
    expected = np.array(
        [
            whole_graph(model, None if joins else row, history(data, row, data.history(row)[gone]))
            for row, gone in zip(rows, sets, strict=True)
        ]
    )
    np.testing.assert_allclose(after.score_all().cpu(), expected, atol=2e-6 * np.abs(expected).max())
    some = torch.tensor(random.integers(40, size=(36, 2))).to(backend)
    assert torch.equal(after.scores(some), after.score_all().gather(1, some))
    assert torch.equal(after[after.positions[5:6]].score_all(), after.score_all()[5:6])


@pytest.mark.parametrize("question", ["first", "top_n", "target"])
def test_the_whole_graph_bears_out_every_set(backend, question):
    model = trained()
    data, users = model.data, model.data.user_ids[:6]
    second = model.recommend(users, 2).items[:, 1]
    asked = {"first": {}, "top_n": {"item": second, "top_n": 3}, "target": {"target": second}}[question]
    why = cf.Explainer(model, device=backend, max_size=6).explain(users, **asked)
    assert (why.sizes > 0).sum() >= 3
    for row, one in enumerate(why):
        if one.removed:
            scores = whole_graph(model, row, history(data, row, one.removed))
            scores[list(history(data, row))] = -np.inf
            top = data.item_ids[np.argsort(-scores)[:3]]
            assert (one.claim, one.status, one.confidence) == ("rescored", "found", 1)
            if question == "top_n":
                assert one.item not in top and one.replacement in top
            else:
                assert top[0] == one.replacement != one.item


def test_sets_are_nearly_as_small_as_brute_force_finds():
    model = trained()
    data, why = model.data, cf.Explainer(model, max_size=2).explain()
    smallest = np.zeros(data.n_users, int)
    for row, user in enumerate(data.user_ids[:20]):
        for gone in (gone for size in (1, 2) for gone in combinations(data.history(user), size)):
            scores = whole_graph(model, row, history(data, row, gone))
            scores[list(history(data, row))] = -np.inf
            if data.item_ids[scores.argmax()] != why[row].item:
                smallest[row] = len(gone)
                break
    assert (smallest > 0).sum() >= 10 and (why.sizes[:20] == smallest[:20]).sum() >= 19


def test_the_margin_covers_the_rounding_when_little_of_a_degree_is_left():
    model = long_tailed(binary=False)
    data = model.data
    first = np.arange(len(data)) == data.offsets[2]
    data = replace(data, values=np.where(first, np.float32(1e4), data.values))
    model = cf.LightGCN.from_weights(data, model.weights, binary=False)
    after = model.users(torch.device("cpu"))[torch.tensor([2])].without(Lists.of_padded(torch.tensor([[0]])))
    expected = whole_graph(model, 2, history(data, 2, data.history(2)[:1]))
    error = np.abs(after.score_all()[0].numpy() - expected).max() / np.abs(expected).max()
    assert error < tuning.GRAPH_ROUNDING * float(after.amplification()) / 10 < 1e-2


def test_influence_is_what_each_removal_does():
    model = long_tailed(binary=False)
    data, items = model.data, [3, 38, 1]
    before = whole_graph(model, 2, history(data, 2))
    falls = [before - whole_graph(model, 2, history(data, 2, [item])) for item in data.history(2)]
    np.testing.assert_allclose(cf.Explainer(model).influence(2, items), np.array(falls).T[items], atol=1e-5)


def test_verify_removes_an_edge_that_is_named_twice_once():
    model = trained()
    table = cf.Explainer(model).explain().to_arrow().select(["user", "item", "removed", "replacement"])
    frame = table.to_pandas().assign(claim="rescored")
    twice = frame.assign(removed=[[*each, *each] for each in frame.removed])
    np.testing.assert_array_equal(cf.verify(model, twice).holds, cf.verify(model, frame).holds)


def test_it_survives_a_file_and_a_cluster(tmp_path, client):
    model = long_tailed(layers=2, alpha=[0.5, 0.3, 0.2], binary=False)
    model.save(tmp_path / "model.safetensors")
    loaded, why = cf.load(tmp_path / "model.safetensors"), cf.Explainer(model).explain()
    assert loaded.settings == model.settings and (why.sizes > 0).any()
    there = cf.explain_in_shards(cf.Explainer(loaded), shard_size=5, client=client)
    assert there.to_arrow().to_pylist() == why.to_arrow().to_pylist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": 0}, "layers must be at least 1"),
        ({"layers": 9}, "limit is 8"),
        ({"alpha": [0.5, 0.5]}, "alpha must be one number, or 4"),
        ({"alpha": np.nan}, "'alpha' holds NaN"),
        ({"dim": 1025}, "limit is 1,024"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        long_tailed(**options)


def test_bad_tables_weights_and_claims_are_refused():
    model = long_tailed(binary=False)
    with pytest.raises(InputError, match="'item' has the shape"):
        cf.LightGCN.from_weights(model.data, {**model.weights, "item": model.weights["item"][1:]})
    with pytest.raises(InputError, match="cannot be negative"):
        model.recommend(histories={"new": {1: -1.0}})
    with pytest.raises(InputError, match="claim='rescored'"):
        cf.Explainer(model, claim="retrained")
