"""Matrix factorization with biases, trained by alternating least squares."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from cfrec_fast import limits, progress, tuning
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.alike import note_if_alike
from cfrec_fast.models.base import Retrainer, Weights, replay_each, unknown_protocol
from cfrec_fast.models.factor import health, taste
from cfrec_fast.models.factor.base import Adaptation, FactorModel
from cfrec_fast.models.factor.mf_sweeps import Sweeps, initial_weights
from cfrec_fast.models.factor.sampled_adaptation import sampled_adaptation
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.models.factor.stars import Scale
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.head import Head, with_column
from cfrec_fast.ops.native import Device, choose_device
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.sampled_rows import ItemRidge
from cfrec_fast.ops.spans import Spans

_OTHER = {"user": "item", "item": "user"}


class MF(FactorModel):
    """Minimises Σ r² + regularization·‖factors and biases‖² around the mean rating.

    `bias_regularization` gives the biases a penalty of their own, or two: for users and for items. By default
    `dim` and the penalties follow the data, and training runs until the scores stand still. The `solver`
    "cholesky" solves each vector exactly. "cg" is faster, but needs a penalty near the default, and is the
    default unless `regularization` or `sweeps` is given.
    """

    kind = "mf"
    influence_steps = tuning.ALS_INFLUENCE_SWEEPS

    def __init__(
        self,
        dim: int | None = None,
        regularization: float | None = None,
        seed: int = 0,
        *,
        sweeps: int | None = None,
        bias_regularization: float | tuple[float, float] | None = None,
        solver: str | None = None,
    ) -> None:
        self.dim = tuning.ROOMY_DIM if dim is None else limits.check("dim", dim)
        self.regularization = checks.optional(checks.positive, "regularization", regularization)
        on_biases = checks.optional(_one_or_two, "bias_regularization", bias_regularization)
        self.bias_regularization = on_biases or self.regularization
        self._asked = dim, self.regularization, self.bias_regularization
        self.seed = checks.whole("seed", seed, least=0)
        self.sweeps = checks.optional(checks.whole, "sweeps", sweeps)
        if solver not in (None, "cg", "cholesky"):
            raise InputError(f"solver must be 'cg' or 'cholesky', not {solver!r}.")
        self.solver = solver or ("cholesky" if regularization or sweeps else "cg")

    @classmethod
    def from_weights(cls, data: Interactions, weights: Any, *, regularization: float) -> Self:
        """From the tensors `user`, `item`, `user_bias`, `item_bias` and `mean`, in the order of the IDs."""
        model = cls(checks.last_size(weights, "user"), checks.positive("regularization", regularization))
        tensors = checks.tensors(weights)
        if "mean" in tensors:
            tensors["mean"] = tensors["mean"].squeeze()
        return model.adopt(checks.interactions(data), tensors)

    @property
    def settings(self) -> dict[str, Any]:
        own = ["bias_regularization"] * (self.bias_regularization != self.regularization)
        own += ["solver"] * (self.solver == "cg" or not (self.regularization or self.sweeps))
        return {name: getattr(self, name) for name in ("dim", "regularization", "seed", "sweeps", *own)}

    @property
    def _on_biases(self) -> tuple[float, float]:
        penalty = self.bias_regularization or 1.0
        return penalty if isinstance(penalty, tuple) else (penalty, penalty)

    def bias_feature(self, side: str) -> float:
        """A bias that meets this in place of 1 has its own penalty, in a vector that has only one."""
        return ((self.regularization or 1.0) / self._on_biases[side == "item"]) ** 0.5

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        users, items = data.n_users, data.n_items
        return {
            "user": (users, self.dim),
            "item": (items, self.dim),
            "user_bias": (users,),
            "item_bias": (items,),
            "mean": (),
        }

    def lay_out(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {**weights, "user": self._vectors(weights, "user")[:, : self.dim]}

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        return self._problems(weights, "user", rows.by_user)

    def loss_like(self, usual: Loss, side: Side) -> Loss:
        return replace(usual, rows=side.others, target=side.values)

    def item_problems(self, weights: Weights, rows: Rows) -> Problems:
        return self._problems(weights, "item", rows.by_item)

    def item_adaptation(self, device: torch.device, only: Tensor | None = None) -> Adaptation:
        if len(self.data) < tuning.SAMPLED_LEVERAGE_DATA:
            return super().item_adaptation(device, only)
        users = self._vectors(self.scoring_weights(device), "user")
        items = ItemRidge(users, self.dim, self.bias_feature("item"), self.regularization or 0.0)
        return sampled_adaptation(Rows.of(self.data, device), items, only)

    def shared_parameters(self, weights: Weights) -> tuple[Tensor, float]:
        return weights["user"].new_empty(0), 0.0

    def _vectors(self, weights: Weights, side: str) -> Tensor:
        return with_column(weights[side], weights[f"{side}_bias"] / self.bias_feature(side))

    def _problems(self, weights: Weights, own: str, side: Side, replicas: int = 1) -> Problems:
        """A vector is [factors, bias/feature], and it meets the other side's [factors, feature]."""
        vectors, other, feature = self._vectors(weights, own), _OTHER[own], self.bias_feature(own)
        head = Head.dot(with_column(weights[other], feature), weights[f"{other}_bias"] + weights["mean"])
        spans = side.spans
        if replicas > 1:
            spans = Spans(spans.begin.repeat(replicas), spans.length.repeat(replicas))
        return Problems(vectors, spans, head, Loss(side.others, side.values, self.regularization or 0.0))

    def fit(self, data: Interactions, device: Device = "auto") -> Self:
        rows = Rows.of(checks.interactions(data), choose_device(device))
        spread, star = health.rating_spread(data), Scale.of(data).star
        dim, asked, on_biases = self._asked
        trained = MF(
            dim, seed=self.seed, sweeps=self.sweeps, bias_regularization=on_biases, solver=self.solver
        )
        trained.dim = dim or (tuning.ROOMY_DIM if len(data) < tuning.LARGE_DATA else tuning.ROOMY_DIM // 2)

        def train(factor: float, _last_try: bool) -> Scorer:
            usual = float(f"{factor * spread / star * _usual_regularization(rows, trained.dim):.3g}")
            # Biases grow like the ratings, and factors like their root.
            trained.regularization, trained.bias_regularization = asked or usual * star, on_biases or usual
            return trained.adopt(data, trained._train(rows, spread)).scorer(rows.device)

        cause = "Lower regularization, or leave it to the default." if asked else health.LITTLE_TASTE
        if asked:
            health.require_taste(train(1.0, True), spread, cause)
        elif taste.is_sparse(data):
            trained.fit_to_taste(data, taste.measure(data, rows.device), rows.device)
        else:
            health.train_until_personal(train, spread)
            taste.note_if_none(data, rows.device)
        self.dim, self.regularization = trained.dim, trained.regularization
        self.bias_regularization = trained.bias_regularization
        self.adopt(data, trained.weights).replayable = True
        note_if_alike(self, rows.device, cause)
        return self

    def fit_to_taste(self, data: Interactions, found: taste.Taste, device: torch.device) -> Self:
        """With the penalties and the mean that were measured on this data."""
        (dim, _, on_biases), scale, rows = self._asked, Scale.of(data), Rows.of(data, device)
        self.dim, self.regularization = dim or tuning.SPARSE_DIM, found.penalty * scale.star
        self.bias_regularization = on_biases or found.on_biases
        mean = rows.by_user.values.new_tensor(scale.zero + scale.star * found.mean)
        return self.adopt(data, self._train(rows, health.rating_spread(data), mean))

    def _train(
        self,
        rows: Rows,
        spread: float,
        mean: Tensor | None = None,
        dropped: tuple[Tensor, Tensor] | None = None,
    ) -> Weights:
        weights = initial_weights(rows, self.dim, spread, self.seed, mean)
        inexact = Sweeps(weights, rows, dropped) if self.solver == "cg" else None
        scores = _probe(weights)
        for sweep, (relaxation, momentum) in enumerate(self._schedule(len(rows.by_user.others))):
            progress.report("Training", sweep, self.sweeps or max(40, sweep + 5))
            if inexact:
                if momentum:
                    inexact.leap(momentum)
                weights = inexact.run(self.regularization or 0.0, self._on_biases, relaxation)
            else:
                weights = self._sweep(weights, rows, relaxation=relaxation, dropped=dropped)
            before, scores = scores, _probe(weights)
            change = float((scores - before).square().mean().sqrt())
            if not math.isfinite(change) or (self.sweeps is None and change < tuning.MF_SETTLED * spread):
                break
        health.require_finite(weights, "Rescale the ratings, or raise regularization.")
        progress.report("Training", 1, 1)
        return weights

    def _schedule(self, ratings: int) -> Iterator[tuple[float, float]]:
        """Each sweep's relaxation, and the momentum before it.

        Going past each least-squares solution reaches the same optimum in a fraction of the sweeps. Where
        `dim` cuts the factors short they still turn slowly, and momentum speeds that up.
        """
        if self.solver != "cg" or self.sweeps or ratings < tuning.LARGE_DATA:
            for sweep in range(self.sweeps or tuning.MF_MOST_SWEEPS):
                yield tuning.MF_RELAXATION if sweep > 1 else 1.0, 0.0
            return
        opening, leaps, between, closing = tuning.MF_LARGE_SWEEPS
        relaxed = tuning.MF_LARGE_RELAXATION, 0.0
        yield from [(1.0, 0.0)] * 2 + [relaxed] * (opening - 2)
        for leap in range(leaps):
            yield relaxed[0], min((leap + 1) / (leap + 3), tuning.MF_MOMENTUM)
            yield from [relaxed] * (between - 1)
        yield from [relaxed] * closing

    def _sweep(
        self,
        weights: Weights,
        rows: Rows,
        *,
        relaxation: float = 1.0,
        dropped: tuple[Tensor, Tensor] | None = None,
    ) -> Weights:
        """With `dropped`, by user and by item, the weights are several replicas end to end."""
        replicas = len(dropped[0]) if dropped else 1
        for own, side, mask in zip(
            _OTHER, (rows.by_user, rows.by_item), dropped or (None, None), strict=True
        ):
            moved = self._problems(weights, own, side, replicas).newton_step(
                relaxation=relaxation, replicas=replicas, dropped=mask
            )
            biases = moved[:, self.dim] * self.bias_feature(own)
            weights = {**weights, own: moved[:, : self.dim], f"{own}_bias": biases}
        return weights

    def retrainer(self, protocol: str, steps: int | None, device: torch.device) -> Retrainer:
        if protocol not in ("warm", "scratch"):
            raise unknown_protocol(self, protocol, "warm", "scratch")
        rows, trained = Rows.of(self.data, device), self.weights_on(device)
        source = rows.by_item.source

        def by_side(dropped: Tensor) -> tuple[Tensor, Tensor]:
            return dropped, dropped[:, source].contiguous()

        if protocol == "scratch":
            spread = health.rating_spread(self.data)
            return replay_each(
                self, steps, lambda mask: self._train(rows, spread, trained["mean"], by_side(mask))
            )

        def run(dropped: Tensor) -> Iterator[Weights]:
            replicas, masks = len(dropped), by_side(dropped)
            weights: Weights = {
                name: torch.cat([tensor] * replicas) if tensor.dim() else tensor
                for name, tensor in trained.items()
            }
            for _ in range(steps or tuning.WARM_SWEEPS):
                weights = self._sweep(weights, rows, dropped=masks)
            for replica in range(replicas):
                yield {
                    name: tensor.chunk(replicas)[replica] if tensor.dim() else tensor
                    for name, tensor in weights.items()
                }

        return Retrainer(run, bytes_each=2 * len(self.data) + 24 * (self.dim + 4) * sum(rows.shape))


def _usual_regularization(rows: Rows, dim: int) -> float:
    """For ratings of spread 1. It grows with the ratings per user and item, like the noise it holds back.

    Factors that `dim` cuts short overfit sooner, so fewer of them need more.
    """
    active = sum(int(side.spans.length.count_nonzero()) for side in (rows.by_user, rows.by_item))
    (factor, power), (least, most) = tuning.MF_PENALTY, tuning.MF_PENALTY_RANGE
    by_density = min(factor * (len(rows.by_user.others) / active) ** power, most)
    return max(by_density, tuning.MF_CRAMPED_PENALTY * (1 - dim / tuning.ROOMY_DIM), least)


def _one_or_two(name: str, value: Any) -> float | tuple[float, float]:
    match value:
        case [on_users, on_items]:
            return checks.positive(name, on_users), checks.positive(name, on_items)
    return checks.positive(name, value)


def _probe(weights: Weights) -> Tensor:
    """The scores of a fixed grid of users and items, which stand still when training has converged."""
    users, items = (slice(None, None, max(1, len(weights[side]) // 200)) for side in _OTHER)
    products = weights["user"][users].double() @ weights["item"][items].double().T
    return products + weights["user_bias"][users, None] + weights["item_bias"][items]
