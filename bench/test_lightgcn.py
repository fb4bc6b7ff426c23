"""LightGCN: how many users get a set that the whole graph bears out, and the cost of a candidate set."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from baselines import lightgcn
from cfrec_fast.ops.graph import Graph
from cfrec_fast.ops.spans import Lists
from measure import Row, at_least, share_explained, speedup, timed, timed_at_best_threads
from workloads import CACHE, dataset, some_users

STEPS = 1000
"""The best held-out NDCG@10 on ML-100K, of 200 to 1,800."""


def trained(name, steps=STEPS):
    path = CACHE / f"lightgcn-{name}-{steps}.safetensors"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        cf.LightGCN.from_weights(dataset(name), lightgcn.train(dataset(name), steps=steps)).save(path)
    return cf.load(path)


def table_of(model):
    return torch.cat([model.weights["user"], model.weights["item"]])


def one_propagation(model):
    """Seconds. The peer is not charged for normalising the edges again."""
    adjacency, table = lightgcn.WholeGraph(model.data).adjacency(), table_of(model)
    return timed_at_best_threads(lambda: lightgcn.propagate(adjacency, table, model.layers), 10).seconds


def holds(model, why):
    data, table = model.data, table_of(model).double()
    graph, verdicts = lightgcn.WholeGraph(data, torch.float64), []
    for one in why[why.sizes > 0]:
        row = data.user_rows([one.user])[0]
        own = np.arange(*data.offsets[row : row + 2])
        scores = graph.scores(table, row, own[np.isin(data.item_ids[data.items[own]], one.removed)])
        scores[data.items[own]] = -torch.inf
        verdicts.append(data.item_ids[int(scores.argmax())] == one.replacement != one.item)
    return float(np.mean(verdicts))


def test_sets(report):
    model = trained("ml-100k")
    why = cf.Explainer(model, device="cpu").explain(some_users(model.data, 943))
    share, size = share_explained(why), why.sizes[why.sizes > 0].mean()
    report(at_least(f"LightGCN, ml-100k, first item: users with a set (mean size {size:.1f})", share, 0.85))
    report(at_least("LightGCN, ml-100k: sets that hold on the whole graph", holds(model, why), 1, share))
    brief = share_explained(cf.Explainer(trained("ml-100k", 400), device="cpu").explain())
    report(Row("LightGCN, ml-100k, trained for only 400 steps: users with a set", f"{brief:.1%}", "", True))


def test_search(ours, report):
    model = trained("ml-100k")
    explainer = cf.Explainer(model, device="cpu")
    with patch.object(Graph, "scores", autospec=True, side_effect=Graph.scores) as scores:
        explainer.explain()
    count = sum(len(call.args[1].user) for call in scores.call_args_list)
    seconds, why = ours(explainer.explain)
    check = f"LightGCN, ml-100k: all of explain, against a propagation for each of its {count:,} sets"
    report(speedup(check, seconds, count * one_propagation(model), 20, share_explained(why)))


@pytest.mark.parametrize("name", ["ml-100k", "ml-1m", "yelp-core40"])
def test_one_set(name, report):
    """The hardest case: all items are scored, and no two sets share a user. The tables do not matter."""
    data, random = dataset(name), torch.Generator().manual_seed(0)
    sizes = {"user": data.n_users, "item": data.n_items}
    model = cf.LightGCN.from_weights(
        data, {s: torch.randn(n, 64, generator=random) for s, n in sizes.items()}
    )
    users = model.users(torch.device("cpu"))[torch.tensor(data.user_rows(some_users(data, 512))).long()]
    sets = Lists.of_padded(
        (torch.rand(len(users), 10, generator=random) * users.spans.length[:, None]).long()
    )
    seconds = timed(lambda: users.without(sets).score_all()).seconds / len(users)
    check = f"LightGCN, {name}: all scores without a set, against one propagation"
    report(speedup(check, seconds, one_propagation(model), 20))
