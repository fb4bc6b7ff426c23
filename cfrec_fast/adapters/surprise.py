"""SVD of the library Surprise."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cfrec_fast import limits, tuning
from cfrec_fast.adapters import self_check
from cfrec_fast.adapters.base import Wrapped, protocol_for
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.readers.interactions import read_interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import Weights
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.head import Head, with_column
from cfrec_fast.ops.problems import Loss, Problems

_SYMBOLS = {"user": ("pu", "bu"), "item": ("qi", "bi")}
_RATES = [f"{prefix}_{symbol}" for prefix in ("lr", "reg") for pair in _SYMBOLS.values() for symbol in pair]


@dataclass(eq=False, repr=False)
class SurpriseSVD(Wrapped):
    """Σ r² and, for each rating, a penalty on its user's and its item's factors and bias.

    Beside the parameters, the weights hold Surprise's inner IDs and its order of the ratings, for retraining.
    """

    n_factors: int
    n_epochs: int
    biased: bool
    init_mean: float
    init_std_dev: float
    random_state: int
    rates: dict[str, float]
    """Surprise's `lr_pu`, `reg_pu` and the like."""

    kind = "surprise-svd"
    library = ("surprise", "scikit-surprise")

    def retraining_cost(self) -> float:
        each, per_factor = tuning.SGD_COST
        return len(self.data) * (tuning.TRAINSET_COST + self.n_epochs * (each + per_factor * self.n_factors))

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {"mean": (), "order": (len(data),)}
        for side, count in (("user", data.n_users), ("item", data.n_items)):
            shapes |= {side: (count, self.n_factors), f"{side}_bias": (count,), f"{side}_inner": (count,)}
        return shapes

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        return self._problems(weights, "user", "item", rows.by_user)

    def item_problems(self, weights: Weights, rows: Rows) -> Problems:
        return self._problems(weights, "item", "user", rows.by_item)

    def _problems(self, weights: Weights, own: str, other: str, side: Side) -> Problems:
        """A vector is [factors, bias/scale] and meets [factors, scale], so that one penalty serves both."""
        share, of_bias = (self.rates[f"reg_{symbol}"] for symbol in _SYMBOLS[own])
        scale = (share / of_bias) ** 0.5 if share and of_bias else 1.0
        vectors = with_column(weights[own], weights[f"{own}_bias"] / scale)
        features = with_column(weights[other], scale * self.biased)
        # Gradient steps that add up to the length T restrain a vector as the penalty 1/T does.
        restraint = 1 / (self.rates[f"lr_{_SYMBOLS[own][0]}"] * self.n_epochs)
        loss = Loss(side.others, side.values, restraint, penalty_share=share)
        return Problems(
            vectors, side.spans, Head.dot(features, weights[f"{other}_bias"] + weights["mean"]), loss
        )

    def retrained(self, kept: np.ndarray, *, warm: bool, epochs: int | None) -> Weights:
        """Surprise always starts afresh. So a warm start comes in as its random draws, and the ratings are
        given less the trained biases, which leaves it to learn their change."""
        import surprise

        data, trained = self.data, {name: tensor.numpy() for name, tensor in self.weights.items()}
        order = trained["order"][kept[trained["order"]]]
        users, items, ratings = data.users[order], data.items[order], data.values[order].astype(np.float64)
        if warm:
            ratings -= trained["user_bias"][users] + trained["item_bias"][items]
        by_user = defaultdict(list)
        inner = trained["user_inner"][users].tolist(), trained["item_inner"][items].tolist()
        for user, item, rating in zip(*inner, ratings.tolist(), strict=True):
            by_user[user].append((item, rating))
        trainset = surprise.Trainset(by_user, {}, data.n_users, data.n_items, len(order), None, {}, {})

        settings = {**self.settings, "n_epochs": epochs or self.n_epochs}
        if warm:
            trainset._global_mean = float(trained["mean"])
            settings["random_state"] = _Given([trained[s][trained[f"{s}_inner"].argsort()] for s in _SYMBOLS])
        trainer = surprise.SVD(**settings.pop("rates"), **settings).fit(trainset)
        weights = _parameters(trainer, trained["user_inner"], trained["item_inner"])
        for name in ("user_bias", "item_bias") if warm else ():
            weights[name] += self.weights[name]
        return weights


class _Given(np.random.RandomState):
    """Hands out these tables in place of random ones."""

    def __init__(self, tables: list[np.ndarray]) -> None:
        super().__init__(0)
        self.tables = iter(tables)

    def normal(self, *_: Any, **__: Any) -> Any:
        return next(self.tables).astype(np.float64)


def wrap_svd(model: Any, data: Any = None) -> SurpriseSVD:
    if not hasattr(model, "pu"):
        raise InputError("This SVD has not been trained. Call its fit first.")
    trainset, seed = model.trainset, model.random_state
    user_ids = [trainset.to_raw_uid(user) for user in trainset.all_users()]
    item_ids = [trainset.to_raw_iid(item) for item in trainset.all_items()]
    triples = np.fromiter(trainset.all_ratings(), "i8,i8,f8", trainset.n_ratings)
    users, items = np.array(user_ids)[triples["f0"]], np.array(item_ids)[triples["f1"]]
    own = Interactions.from_arrays(users, items, triples["f2"])
    if len(own) != len(triples):
        raise InputError("The trainset rates a pair twice. Keep one rating for each pair, and train again.")
    own = own if data is None else _same_as(own, data)
    user_rows, item_rows = own.user_rows(user_ids), own.item_rows(item_ids)
    order = np.lexsort((item_rows[triples["f1"]], user_rows[triples["f0"]])).argsort()
    user_inner, item_inner = user_rows.argsort(), item_rows.argsort()

    wrapped = SurpriseSVD(
        limits.check("dim", model.n_factors),
        checks.whole("n_epochs", model.n_epochs),
        bool(model.biased),
        float(model.init_mean),
        float(model.init_std_dev),
        int(seed) if isinstance(seed, int | np.integer) else 0,
        {
            name: checks.positive(name, getattr(model, name), or_zero=name not in ("lr_pu", "lr_qi"))
            for name in _RATES
        },
    )
    places = {"order": order, "user_inner": user_inner, "item_inner": item_inner}
    weights = _parameters(model, user_inner, item_inner) | {
        name: torch.tensor(at) for name, at in places.items()
    }
    wrapped.adopt(own, weights).protocol = protocol_for(seed)
    self_check.same_scores(
        wrapped,
        lambda u, i: np.array(list(map(model.estimate, user_inner[u].tolist(), item_inner[i].tolist()))),
    )
    return wrapped


def _parameters(model: Any, user_inner: np.ndarray, item_inner: np.ndarray) -> dict[str, torch.Tensor]:
    return checks.tensors(
        {
            "user": model.pu[user_inner],
            "item": model.qi[item_inner],
            "user_bias": model.bu[user_inner],
            "item_bias": model.bi[item_inner],
            "mean": float(model.trainset.global_mean if model.biased else 0),
        }
    )


def _same_as(own: Interactions, given: Any) -> Interactions:
    """The model keeps its data, so the caller's can only add titles and times. It must be the same."""
    if hasattr(given, "build_full_trainset"):
        given = given.build_full_trainset()
    if hasattr(given, "all_ratings"):
        raw = [(given.to_raw_uid(u), given.to_raw_iid(i), rating) for u, i, rating in given.all_ratings()]
        given = Interactions.from_arrays(*map(list, zip(*raw, strict=True)))
    data = read_interactions(given, kind="ratings")
    if (data.n_users, data.n_items, len(data)) == (own.n_users, own.n_items, len(own)):
        # Surprise reads IDs as text, which sorts otherwise than numbers do.
        users, items = data.user_rows(own.user_ids), data.item_rows(own.item_ids)
        pairs = users[own.users] * data.n_items + items[own.items]
        order = pairs.argsort()
        same_pairs = np.array_equal(pairs[order], data.users.astype(np.int64) * data.n_items + data.items)
        if same_pairs and np.array_equal(own.values[order], data.values):
            return data
    raise InputError(
        f"The data, {data}, is not what the model was trained on, {own}. Give the same ratings, or "
        "none: the model keeps its own."
    )
