"""Reaches every kernel on small inputs, for compute-sanitizer: `python every_kernel.py [DEVICE]`."""

import sys
from unittest.mock import patch

import numpy as np

import cfrec_fast as cf
from cfrec_fast import tuning
from cfrec_fast.models import rows
from oracle_cases import Shape, random_model

SHAPES = [
    Shape(7, lengths=(0, 1, 9, 40)),
    Shape(64, lengths=(5, 70)),
    Shape(140, lengths=(6, 138, 145), items=160),  # polished by CG
    Shape(5, lengths=(9, 3_000), items=3_100),  # too long for shared memory, and for a usual team
    Shape(5, (9, 4, 3), lengths=(0, 1, 9)),
    Shape(32, (32, 16), lengths=(12,)),
]


def explain(model, device):
    user = model.data.n_users - 1
    for scope, search in (("pair", "iterative"), ("user", "greedy")):
        explainer = cf.Explainer(model, "accent", influence=scope, search=search, device=device)
        why = explainer.explain(removable=lambda rating: rating >= 2)
        explainer.influence(user, [why[user].item])
    explainer = cf.Explainer(model, k=3, max_size=3, device=device)
    explainer.explain()
    explainer.reasons(n=3)
    return explainer


def ask(explainer, data):
    user = data.n_users - 1
    top, _ = explainer.what_if(user, [], n=3)
    explainer.what_if(user, data.history(user)[:2])
    explainer.explain([user], item=top[0], top_n=2, removable=lambda rating: rating >= 3)
    explainer.explain([user], item=data.history(user)[0], top_n=2)
    explainer.explain([user], target=top[2], candidates=np.union1d(top, np.arange(20)))
    explainer.explain(histories={1_000: {1: 5.0, 2: 1.0, 3: 4.0}})


def train(device):
    data = random_model(Shape(3, lengths=(20, 30, 40, 50), items=60)).data
    cf.MF(dim=5, regularization=1.0, sweeps=2).fit(data, device=device)
    cf.MF(dim=5, regularization=1.0, sweeps=3, solver="cg").fit(data, device=device)
    cf.NCF(dim=5, steps=3, batch_size=64).fit(data, device=device)
    crowded = random_model(Shape(3, lengths=(2_100,), items=2_100)).data
    cf.NCF(dim=5, steps=1).fit(crowded, device=device)
    if device == "cpu":  # large data is regrouped in pieces
        with patch.object(rows, "_PIECE", 1):
            cf.Explainer(random_model(Shape(3, lengths=(20, 30), items=60)), device=device).explain()
    with patch.multiple(tuning, SAMPLED_LEVERAGE_DATA=0, LEVERAGE_SAMPLE=0, LEAST_LEVERAGE_SAMPLE=2):
        cf.Explainer(random_model(Shape(3, lengths=(20, 30, 40, 50), items=60)), device=device).explain()
    clicks = cf.Interactions.from_arrays(data.users, data.items)
    cf.Explainer(
        cf.ImplicitMF(dim=5, regularization=1.0, sweeps=2).fit(clicks, device=device), device=device
    ).explain()
    features = {"user_features": np.eye(4)[:, :2], "item_features": np.eye(3)[np.arange(60) % 3]}
    for dim in 3, 33:
        model = cf.FM(dim, sweeps=2, burn_in=1, samples=2).fit(data, device=device, **features)
        explainer = cf.Explainer(model, k=3, max_size=3, device=device)
        ask(explainer, data)
        cf.verify(model, explainer.explain([0]), device=device)


def item_item(device):
    data = random_model(Shape(3, lengths=(20, 30, 40, 50), items=140)).data
    ease = cf.EASE(5.0).fit(data, device=device)
    weights = ease.weights["weights"]
    for model in ease, cf.ItemItem.from_weights(data, (weights * (weights > 0.04)).to_sparse()):
        explainer = cf.Explainer(model, k=3, max_size=3, device=device)
        explainer.explain()
        explainer.influence(3, [0, 1])
        explainer.reasons(n=3)
        ask(explainer, data)


def graph(device):
    data, random = random_model(Shape(3, lengths=(0, 1, 9, 40))).data, np.random.default_rng(0)
    tables = {"user": random.normal(size=(data.n_users, 5)), "item": random.normal(size=(data.n_items, 5))}
    ask(cf.Explainer(cf.LightGCN.from_weights(data, tables), max_size=3, device=device), data)


def main(device):
    for shape in SHAPES:
        model = random_model(shape)
        explainer = explain(model, device)
        if shape.lengths[0] == 0:
            ask(explainer, model.data)
            cf.verify(model, explainer.explain(), steps=2, device=device)
            if shape.hidden:  # enough decay for CG to end soon
                model = cf.NCF.from_weights(model.data, model.weights, weight_decay=2.0)
            cf.Explainer(model, influence="full", device=device).influence(2, [0, 1])
        print(shape, flush=True)
    graph(device)
    train(device)
    print("trainers", flush=True)
    item_item(device)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "cuda")
