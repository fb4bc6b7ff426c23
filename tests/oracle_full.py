"""Scope `full` by a dense float64 solve, with the Jacobian from autograd."""

import torch

import cfrec_fast as cf
from oracle import Oracle, score, vectors
from oracle_cases import Shape, relative_error

SMALL = {"lengths": (0, 1, 2, 9, 17, 20, 22, 25, 19, 11), "items": 29}
FULL_SHAPES = [
    Shape(1, **SMALL),
    Shape(7, **SMALL),
    Shape(19, **SMALL),
    Shape(3, (5,), **SMALL),
    Shape(16, (16, 8), **SMALL),
    Shape(5, (33, 7, 18), **SMALL),
    Shape(3, (6, 3), lengths=(140, 3, 280), items=290),
]


def jacobian(weights, names, users, items):
    def scores(moving):
        own = weights | moving
        return score(own, vectors(own, "user")[users], vectors(own, "item")[items])

    parts = torch.func.jacrev(scores)({name: weights[name] for name in names})
    return torch.cat([parts[name].flatten(1) for name in names], 1)


def dense_influence(model, users, items):
    """For each pair, −r_j·J_jᵀ(JᵀJ + penalties)⁻¹J_c over the user's history."""
    oracle = Oracle.of(model)
    weights, ratings = oracle.weights, oracle.ratings
    names = [name for name in weights if name != "mean"]
    of_layers = max(len(ratings.values) * getattr(model, "weight_decay", 0) / 2, oracle.penalty / 100)
    penalties = [[of_layers if "." in name else oracle.penalty] * weights[name].numel() for name in names]
    rows = jacobian(weights, names, ratings.users, ratings.items)
    system = rows.T @ rows + torch.cat([torch.tensor(part, dtype=rows.dtype) for part in penalties]).diag()
    moves = rows @ torch.linalg.solve(system, jacobian(weights, names, users, items).T)
    influence = -(oracle.predict(ratings.users, ratings.items) - ratings.values)[:, None] * moves
    return [influence[ratings.users == user, pair] for pair, user in enumerate(users)]


def full_error(model, device, users=(1, 2), items=(0, 7, 20)):
    """The largest relative error over these users and items."""
    explainer = cf.Explainer(model, influence="full", device=device)
    ours = [row for user in users for row in explainer.influence(user, items)]
    pairs = torch.cartesian_prod(torch.tensor(users), torch.tensor(items)).T
    return max(map(relative_error, ours, dense_influence(model, *pairs)))
