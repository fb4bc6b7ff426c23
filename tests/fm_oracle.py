"""A small world with known tastes, and the factorization machine's posterior in float64, by the book."""

from functools import cache
from typing import NamedTuple

import numpy as np

import cfrec_fast as cf
from cfrec_fast.ops import native


class World(NamedTuple):
    data: cf.Interactions
    truth: np.ndarray
    rated: np.ndarray
    user_features: np.ndarray
    item_features: np.ndarray

    @property
    def features(self):
        return {"user_features": self.user_features, "item_features": self.item_features}


@cache
def world(users=45, items=70, density=0.25):
    """Features explain most of each vector. The last user and the last item have no ratings."""
    random = np.random.default_rng(0)
    of_users, of_items = random.normal(size=(users, 2)), (random.random((items, 4)) < 0.4) * 1.0
    p, q = (
        0.6 * x @ random.normal(size=(x.shape[1], 3)) + 0.3 * random.normal(size=(len(x), 3))
        for x in (of_users, of_items)
    )
    truth = 3 + p[:, :2] @ q[:, :2].T + p[:, 2:] + q[:, 2]
    rated = random.random(truth.shape) < density
    rated[-1] = rated[:, -1] = False
    ratings = (truth + 0.5 * random.normal(size=truth.shape))[rated]
    ids = {"user_ids": np.arange(users), "item_ids": np.arange(items)}
    return World(
        cf.Interactions.from_arrays(*rated.nonzero(), ratings, **ids), truth, rated, of_users, of_items
    )


@cache
def small_fm(with_features=True):
    features = world().features if with_features else {}
    with native.use_simd(native.simd_levels()[0]):  # the same model whichever test asks first
        return cf.FM(2, sweeps=400, burn_in=100, samples=12).fit(world().data, "cpu", **features)


def all_scores(model):
    users, items = np.indices((model.data.n_users, model.data.n_items))
    return model.predict(users.ravel(), items.ravel()).reshape(users.shape)


def posterior_mean(data, dim, features, sweeps, fixed=None):
    """Plain Gibbs sampling with a dense table of scores. `features` is the users' and the items' matrix.

    `fixed` is the precision of the factors and of their features' effects, around a level of 0.
    """
    random, mean, spread = np.random.default_rng(1), data.values.mean(), data.values.std()
    ratings, rated = np.zeros((2, data.n_users, data.n_items))
    ratings[data.users, data.items], rated[data.users, data.items] = (data.values - mean) / spread, 1
    designs = [np.c_[np.ones(len(matrix)), matrix] for matrix in features]
    vectors = [0.1 * random.normal(size=(len(design), dim + 1)) for design in designs]
    effects = [np.zeros((design.shape[1], dim + 1)) for design in designs]
    precisions, noise, total = np.ones((2, dim + 1)), 1.0, 0.0

    def precision_given(values):
        return random.gamma((1 + len(values)) / 2, 2 / (1 + (values**2).sum(0)))

    def gaussian(matrix, pull):
        shake = np.linalg.cholesky(matrix) @ random.normal(size=(*pull.shape, 1))
        return np.linalg.solve(matrix, pull[..., None] + shake)[..., 0]

    for sweep in range(-300, sweeps):
        for side, (y, seen) in enumerate([(ratings, rated), (ratings.T, rated.T)]):
            other, design, prior = vectors[1 - side], designs[side], precisions[side]
            x = np.c_[other[:, :dim], np.ones(len(other))]
            pull = noise * (seen * (y - other[:, dim])) @ x + prior * (design @ effects[side])
            vectors[side] = gaussian(noise * (seen[:, None] * x.T) @ x + np.diag(prior), pull)
            ridge = np.c_[
                np.ones(dim + 1), np.outer(precision_given(effects[side][1:]), np.ones(design.shape[1] - 1))
            ]
            if fixed:
                ridge[:dim], ridge[:dim, 0] = fixed, 1e12
            matrices = prior[:, None, None] * (design.T @ design) + ridge[:, None] * np.eye(design.shape[1])
            effects[side] = gaussian(matrices, prior[:, None] * (vectors[side].T @ design)).T
            precisions[side] = precision_given(vectors[side] - design @ effects[side])
            if fixed:
                precisions[side, :dim] = fixed
        p, q = vectors
        scores = p[:, :dim] @ q[:, :dim].T + p[:, dim:] + q[:, dim]
        noise = precision_given((scores - ratings)[rated > 0])
        total += scores * (sweep >= 0)
    return mean + spread * total / sweeps


def conditional_scores(model, items, ratings, loadings):
    """Over the kept samples, the mean of each item's score at this history's conditional mean."""
    weights = {name: tensor.double().numpy() for name, tensor in model.weights.items()}
    names = "item", "user_level", "user_effects", "user_precision", "noise"
    y, total = (ratings - weights["mean"]) / weights["spread"], 0.0
    for item, level, effects, precision, noise in zip(
        *(weights[f"samples.{name}"] for name in names), strict=True
    ):
        x, bias = np.c_[item[:-1].T, np.ones(item.shape[1])], item[-1]
        pull = noise * x[items].T @ (y - bias[items]) + precision * (level + effects @ loadings)
        total += x @ np.linalg.solve(noise * x[items].T @ x[items] + np.diag(precision), pull) + bias
    return weights["mean"] + weights["spread"] * total / model.samples


def smoothed(model, scores):
    """The nearest scores that the posterior mean's item factors can give."""
    basis = np.c_[model.weights["item"].double().numpy(), np.ones(len(scores))]
    return basis @ np.linalg.lstsq(basis, scores, rcond=1e-5)[0]


def scores_without(model, user, removed):
    """Refit's estimate for a user of `world`, with a quarter on top for the items' feedback."""
    data = model.data
    items, ratings = data.items[data.users == user], data.values[data.users == user]
    loadings = world().user_features[user, : len(model.weights["user_features.counts"])]
    before, after = (
        conditional_scores(model, items[kept], ratings[kept], loadings)
        for kept in (slice(None), ~np.isin(items, removed))
    )
    return model.predict(user, data.item_ids) + 1.25 * smoothed(model, after - before)
