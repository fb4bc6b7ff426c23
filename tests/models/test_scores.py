"""Scores and the catalogue's top K, against the oracle."""

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.models.audience import Audience
from oracle import Oracle
from oracle_cases import SHAPES, Shape, model_of, random_data, random_model, random_weights, relative_error


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_scores_and_top_items(shape, backend):
    model = random_model(shape)
    oracle, users = Oracle.of(model), np.arange(len(shape.lengths))
    pairs = users.repeat(40), np.random.default_rng(0).integers(shape.items, size=40 * len(users))
    assert relative_error(model.predict(*pairs), oracle.predict(*pairs)) < 1e-5

    items, scores = model.recommend(users, 12)
    why = cf.Explainer(model, "accent", device=backend).explain()
    for user in users:
        expected_items, expected_scores = oracle.top(user, 12)
        assert items[user].tolist() == expected_items.tolist()
        assert relative_error(scores[user], expected_scores) < 1e-5
        assert why[user].item == expected_items[0]


@pytest.mark.parametrize("hidden", [None, (6, 3), (1,)])
def test_many_users_and_items(hidden, backend):
    """More of both than any tile holds. For a single unit, the bound that spares the network is tight."""
    shape = Shape(5, hidden, lengths=tuple(range(0, 600, 2)), items=5_003)
    model = random_model(shape)
    oracle = Oracle.of(model)
    firsts = [one.item for one in cf.Explainer(model, "accent", device=backend).explain()]
    items, _ = model.recommend(model.data.user_ids, 100)
    for user in range(0, len(shape.lengths), 13):
        scores = oracle.catalogue(user)
        assert firsts[user] == scores.argmax()
        torch.testing.assert_close(scores[items[user]], scores.topk(100).values, rtol=0, atol=1e-5)


@pytest.mark.parametrize("hidden", [None, (4,)])
def test_equal_scores_rank_by_item(hidden, backend):
    shape = Shape(3, hidden, items=300)
    weights = random_weights(shape)
    weights |= {name: torch.zeros_like(table) for name, table in weights.items() if name.startswith("item")}
    model = model_of(random_data(shape), weights)
    why = cf.Explainer(model, "accent", device=backend).explain()
    for user in model.data.user_ids:
        unseen = np.setdiff1d(model.data.item_ids, model.data.history(user))
        assert model.recommend(user, 7).items.tolist() == unseen[:7].tolist()
        assert why[user].item == unseen[0]


def test_recommending_from_candidates():
    model = random_model(Shape(4))
    oracle, candidates = Oracle.of(model), np.arange(1, 131, 3)
    items, _ = model.recommend(model.data.user_ids, 4, candidates=candidates)
    for user, row in enumerate(items):
        assert row.tolist() == candidates[oracle.catalogue(user)[candidates].topk(4).indices].tolist()


@pytest.mark.parametrize("hidden", [None, (6, 3), (1,)])
@pytest.mark.parametrize("given", ["none", "shared", "own"])
def test_ranks(hidden, given, backend):
    """Each item has a twin, which must not count as ahead of it."""
    shape = Shape(5, hidden, lengths=tuple(range(0, 210, 3)), items=700)
    weights = {
        name: tensor[:350].repeat_interleave(2, 0) if name.startswith("item") else tensor
        for name, tensor in random_weights(shape).items()
    }
    model = model_of(random_data(shape), weights)
    users, oracle = model.users(torch.device(backend)), Oracle.of(model)
    items = torch.randint(700, (len(users),), generator=torch.Generator().manual_seed(0), dtype=torch.int32)
    third, everything = list(range(0, 700, 3)), list(range(700))
    own = {user: third if user % 2 else None for user in range(len(users))}
    part = {"none": None, "shared": third, "own": own}[given]
    ranks = users.ranks(items.to(backend), Audience(users, None, None).candidates(part)).tolist()
    for user, (item, rank) in enumerate(zip(items.tolist(), ranks, strict=True)):
        scores, allowed = oracle.catalogue(user), (own[user] if given == "own" else part) or everything
        ahead = scores[allowed] - scores[item]
        if item not in allowed or scores[item] == -torch.inf:
            assert rank == 0
        else:
            assert (ahead > 1e-5).sum() < rank <= 1 + ((ahead > -1e-5) & (ahead.abs() > 1e-12)).sum()
