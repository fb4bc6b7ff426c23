import copy
from functools import cache

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from adapters.wrapped_checks import answers_every_question, survives_a_file
from baselines import lightgcn
from cfrec_fast.errors import InputError

pyg = pytest.importorskip("torch_geometric")

DATA = cf.generate(50, 60, 900, seed=2)
USERS, NODES = DATA.n_users, DATA.n_users + DATA.n_items
ONE_WAY = torch.tensor(np.stack([DATA.users, DATA.items + USERS])).long()


def both_ways(edges):
    return torch.cat([edges, edges.flip(0)], 1)


EDGES = both_ways(ONE_WAY)


@cache
def table():
    return torch.cat(list(lightgcn.train(DATA, 8, steps=150, batch=256, rate=0.1).values()))


def net(layers=3, **options):
    model = pyg.nn.LightGCN(NODES, 8, layers, **options)
    model.embedding.weight.data = table().clone()
    return model


def plain():
    return net(), EDGES, {"users": USERS}


def repeated_edges_and_own_alpha():
    edges = both_ways(torch.cat([ONE_WAY, ONE_WAY[:, ::3], ONE_WAY[:, ::6]], 1))
    return net(2, alpha=torch.tensor([0.2, 0.5, 0.3])), pyg.EdgeIndex(edges), {"users": USERS}


def weighted_with_shuffled_nodes():
    model, nodes = net(alpha=0.4), torch.randperm(NODES, generator=torch.Generator().manual_seed(0))
    model.embedding.weight.data[nodes] = table()
    return model, nodes[EDGES], {"users": nodes[:USERS], "edge_weight": torch.tensor(DATA.values).repeat(2)}


@pytest.mark.parametrize("case", [plain, repeated_edges_and_own_alpha, weighted_with_shuffled_nodes])
def test_the_library_bears_out_every_set(case, device):
    model, edges, options = case()
    wrapped = cf.wrap(model, edges, **options)
    edges, weights = edges.data.clone(), options.get("edge_weight", torch.ones(edges.shape[1]))
    why = cf.Explainer(wrapped, device=device).explain(wrapped.data.user_ids[:12])
    assert (why.sizes > 0).sum() >= 8
    for one in why[why.sizes > 0]:
        user, others = (
            torch.tensor([one.user]),
            np.setdiff1d(wrapped.data.item_ids, wrapped.data.history(one.user)),
        )
        kept = ~((edges == user).any(0) & torch.isin(edges, torch.tensor(one.removed)).any(0))
        before = model.recommend(edges, weights, user, torch.tensor(others))
        after = model.recommend(edges[:, kept], weights[kept], user, torch.tensor(others))
        assert (int(before), int(after)) == (one.item, one.replacement)


def test_interactions_give_their_own_ids(tmp_path):
    wrapped = cf.wrap(net(), DATA)
    expected = net()(EDGES, ONE_WAY).detach()
    scores = wrapped.predict(DATA.user_ids[DATA.users], DATA.item_ids[DATA.items])
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    answers_every_question(wrapped)
    survives_a_file(wrapped, tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (EDGES, {}, "Pass users="),
        (EDGES, {"users": USERS - 1}, "are both items"),
        (EDGES, {"users": NODES}, "leave some"),
        (EDGES, {"users": "all"}, "count or number"),
        (EDGES, {"users": torch.arange(NODES) < USERS}, "count or number"),
        (ONE_WAY, {"users": USERS}, "both directions"),
        (EDGES + 1, {"users": USERS}, "runs from 1 to"),
        (EDGES.T, {"users": USERS}, "two rows"),
        (EDGES, {"users": USERS, "edge_weight": torch.ones(3)}, "one for each edge"),
        (None, {}, "needs the edge_index"),
        (cf.generate(50, 50, 900), {}, "has 110 nodes"),
    ],
)
def test_an_unfit_graph_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        cf.wrap(net(), data, **options)


def test_an_unfit_model_is_refused():
    with pytest.raises(InputError, match="normalize=False"):
        cf.wrap(net(normalize=False), DATA)
    with pytest.raises(InputError, match="scores differ"):
        cf.wrap(net(aggr="mean"), DATA)
    items_first = copy.deepcopy(net())
    items_first.embedding.weight.data = table().roll(-USERS, 0)
    with pytest.raises(InputError, match="no better"):
        cf.wrap(items_first, DATA)
