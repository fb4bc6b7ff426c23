"""Random data and weights of any shape, and how far the package is from the oracle on them."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch

import cfrec_fast as cf
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.ops import native
from oracle import Oracle, Ratings


class Shape(NamedTuple):
    """MF without `hidden`, NCF with it. IDs equal rows, and user u has `lengths[u]` ratings."""

    dim: int
    hidden: tuple | None = None
    lengths: tuple = (0, 1, 2, 5, 16, 33, 70)
    items: int = 131
    seed: int = 0

    def __str__(self):
        head = "mf" if self.hidden is None else "ncf" + "x".join(map(str, self.hidden))
        return f"{head}-dim{self.dim}-history{max(self.lengths)}"


SHAPES = [
    Shape(1),
    Shape(7),
    Shape(16),
    Shape(64),
    Shape(150, lengths=(0, 1, 5, 70, 140, 160), items=200),
    Shape(5, lengths=(3, 10_000), items=10_200),
    Shape(1, (1,)),
    Shape(3, (5,)),
    Shape(16, (16, 8)),
    Shape(32, (32, 16)),
    Shape(9, (33, 7, 18)),
    Shape(13, (20, 17, 9, 3)),
    Shape(75, (40, 6)),
    Shape(6, (9, 4), lengths=(3, 10_000), items=10_200),
]
PENALTY = 3.0


def random_data(shape):
    rng = np.random.default_rng(shape.seed)
    users = np.arange(len(shape.lengths))
    items = np.concatenate([rng.permutation(shape.items)[:length] for length in shape.lengths])
    values = rng.integers(1, 6, len(items))
    return Interactions.from_arrays(
        users.repeat(shape.lengths), items, values, user_ids=users, item_ids=np.arange(shape.items)
    )


def random_weights(shape):
    """Scores spread by about a star around 3, with both halves of NCF alive."""
    generator = torch.Generator().manual_seed(shape.seed)
    counts = {"user": len(shape.lengths), "item": shape.items}

    def normal(scale, *size):
        return scale * torch.randn(size, generator=generator)

    if shape.hidden is None:
        weights = {side: normal(shape.dim**-0.25, n, shape.dim) for side, n in counts.items()}
        weights |= {f"{side}_bias": normal(0.3, n) for side, n in counts.items()}
        return weights | {"mean": torch.tensor(3.0)}
    weights = {f"{s}_{half}": normal(1, n, shape.dim) for s, n in counts.items() for half in ("mlp", "gmf")}
    widths = (2 * shape.dim, *shape.hidden)
    for n, width in enumerate(shape.hidden):
        weights[f"layers.{n}.weight"] = normal((2 / widths[n]) ** 0.5, width, widths[n])
        weights[f"layers.{n}.bias"] = normal(0.2, width) + 0.1
    features = widths[-1] + shape.dim
    return weights | {"out.weight": normal(features**-0.5, 1, features), "out.bias": torch.tensor([3.0])}


def model_of(data, weights):
    if "mean" in weights:
        return cf.MF.from_weights(data, weights, regularization=PENALTY)
    return cf.NCF.from_weights(data, weights, weight_decay=1e-3, embedding_decay=2 * PENALTY / len(data))


def random_model(shape):
    return model_of(random_data(shape), random_weights(shape))


def relative_error(actual, expected):
    actual, expected = torch.as_tensor(actual).double().cpu(), torch.as_tensor(expected).double()
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm().clamp_min(1e-30))


@cache
def expected_influence(shape, scope):
    """Each user's top 5, and the oracle's influence on them."""
    oracle = Oracle(random_weights(shape), Ratings.of(random_data(shape)), PENALTY)
    tops = [oracle.top(user, 5)[0].tolist() for user in range(len(shape.lengths))]
    return [(items, oracle.influence(user, items, scope)) for user, items in enumerate(tops)]


def influence_error(shape, scope, device):
    """The largest relative error over the users."""
    explainer = cf.Explainer(random_model(shape), "accent", influence=scope, device=device)
    cases = enumerate(expected_influence(shape, scope))
    return np.max([relative_error(explainer.influence(user, items), want) for user, (items, want) in cases])


@cache
def fitted(kind):
    """A converged `MF` or `NCF` with marked tastes, on a little generated data whose IDs count from 1."""
    model = (
        cf.MF(8, regularization=5.0) if kind == "MF" else cf.NCF(8, weight_decay=5e-3, embedding_decay=2e-3)
    )
    with native.use_simd(native.simd_levels()[-1]):  # the same model whichever test asks first
        return model.fit(cf.generate(120, 90, 4_800), device="cpu")


def answers_of(why):
    """Explanations in the form of `Oracle.explain`."""
    columns = (why.to_arrow()[name].to_pylist() for name in ("item", "removed", "replacement"))
    return [(item, sorted(removed), other) for item, removed, other in zip(*columns, strict=True)]


def without(data, user, removed):
    """The interactions that are left once a user's set is removed."""
    own = data.users == data.user_rows([user])[0]
    return data.select(~(own & np.isin(data.items, data.item_rows(removed))))
