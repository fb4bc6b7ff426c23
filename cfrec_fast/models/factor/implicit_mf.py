"""Confidence-weighted matrix factorization for clicks and counts (Hu, Koren and Volinsky, 2008)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import limits, progress, tuning
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.alike import note_if_alike
from cfrec_fast.models.base import Retrainer, Weights, replay_each, unknown_protocol
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor import health
from cfrec_fast.models.factor.base import FactorModel
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.head import Head, pad
from cfrec_fast.ops.native import Device, choose_device
from cfrec_fast.ops.problems import Loss, Problems

Masks = tuple[Tensor | None, Tensor | None]
"""The interactions that a retraining lacks, by user and by item."""

_GRAM_ROWS = 1 << 16


class ImplicitMF(FactorModel):
    """Minimises Σ c·(t − score)² + regularization·‖factors‖² over all pairs of a user and an item.

    A pair with a count has t = 1 and the confidence c = 1 + alpha·log(1 + count), or with
    `confidence="linear"` c = 1 + alpha·count. Every other pair has t = 0 and c = 1.
    A count is a value divided by `count_unit`. By default that and `regularization` follow the data, and
    training runs until the scores stand still.
    """

    kind = "implicit-mf"
    influence_steps = tuning.ALS_INFLUENCE_SWEEPS

    def __init__(
        self,
        dim: int = 32,
        regularization: float | None = None,
        seed: int = 0,
        *,
        alpha: float = tuning.IMPLICIT_ALPHA,
        confidence: str = "log",
        sweeps: int | None = None,
        count_unit: float | None = None,
    ) -> None:
        self.dim = limits.check("dim", dim)
        self._asked = self.regularization = checks.optional(checks.positive, "regularization", regularization)
        self.seed = checks.whole("seed", seed, least=0)
        self.alpha = checks.positive("alpha", alpha, or_zero=True)
        if confidence not in ("log", "linear"):
            raise InputError(f"confidence must be 'log' or 'linear', not {confidence!r}.")
        self.confidence = confidence
        self.sweeps = checks.optional(checks.whole, "sweeps", sweeps)
        self._asked_unit = checks.optional(checks.positive, "count_unit", count_unit)
        self.count_unit = self._asked_unit or 1.0

    @property
    def settings(self) -> dict[str, Any]:
        names = ("dim", "regularization", "seed", "alpha", "confidence", "sweeps")
        own = ["count_unit"] * (self.count_unit != 1)
        return {name: getattr(self, name) for name in (*names, *own)}

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        return {"user": (data.n_users, self.dim), "item": (data.n_items, self.dim)}

    def prior(self) -> Calibration:
        return Calibration.prior("dot", self.data, sparse="implicit")

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        return over_all_pairs(weights["user"], weights["item"], rows.by_user, self._loss(rows.by_user))

    def loss_like(self, usual: Loss, side: Side) -> Loss:
        return replace(self._loss(side), precision=usual.precision)

    def item_problems(self, weights: Weights, rows: Rows) -> Problems:
        return over_all_pairs(weights["item"], weights["user"], rows.by_item, self._loss(rows.by_item))

    def _confidences(self, counts: Tensor) -> Tensor:
        if len(counts) and (least := float(counts.min())) < 0:
            raise InputError(f"ImplicitMF reads values as counts, but one is {least:g}. For ratings, use MF.")
        counts = counts / self.count_unit
        return 1 + self.alpha * (counts.double().log1p().float() if self.confidence == "log" else counts)

    def _loss(self, side: Side) -> Loss:
        return confidence_loss(side, self._confidences(side.values), self.regularization or 0.0)

    def fit(self, data: Interactions, device: Device = "auto") -> Self:
        rows = Rows.of(checks.interactions(data), choose_device(device))
        if not data.values.any():
            raise InputError("Every count is 0, so there is nothing to learn from.")
        trained = ImplicitMF(**self.settings)
        # Settings that the caller chose were chosen for the values as they stand.
        is_default = (self._asked, self.alpha, self.confidence) == (None, tuning.IMPLICIT_ALPHA, "log")
        trained.count_unit = self._asked_unit or (_count_unit(data.values) if is_default else 1.0)
        trained.regularization = self._asked or trained._usual_regularization(data, rows)
        weights = trained._train(rows)
        self.regularization, self.count_unit = trained.regularization, trained.count_unit
        self.adopt(data, weights).replayable = True
        note_if_alike(self, rows.device, "A lower regularization makes the model more personal.")
        return self

    def _usual_regularization(self, data: Interactions, rows: Rows) -> float:
        """A share of the largest singular value that as many interactions would have if they were noise."""
        noise = sum((len(data) / count) ** 0.5 for count in rows.shape)
        confidence = float(self._confidences(rows.by_user.values).mean(dtype=torch.float64))
        return float(f"{tuning.IMPLICIT_PENALTY * noise * confidence:.3g}")

    def _train(self, rows: Rows, dropped: Masks = (None, None)) -> Weights:
        generator = torch.Generator().manual_seed(self.seed)
        item = tuning.FIRST_SIZE * torch.randn(
            rows.shape[1], self.dim, generator=generator, dtype=torch.float32
        )
        losses = self._loss(rows.by_user), self._loss(rows.by_item)
        weights = _balanced(_rough_start(item.to(rows.device), rows, losses, dropped))
        scores = _probe(weights)
        for sweep in range(self.sweeps or tuning.IMPLICIT_MOST_SWEEPS):
            progress.report("Training", sweep, self.sweeps or max(40, sweep + 5))
            weights = _sweep(weights, rows, losses, tuning.IMPLICIT_RELAXATION if sweep > 0 else 1.0, dropped)
            health.require_finite(weights, "Lower alpha, or raise regularization.")
            weights = _balanced(weights)
            before, scores = scores, _probe(weights)
            if self.sweeps is None and (scores - before).norm() <= tuning.IMPLICIT_SETTLED * scores.norm():
                break
        progress.report("Training", 1, 1)
        return weights

    def retrainer(self, protocol: str, steps: int | None, device: torch.device) -> Retrainer:
        if protocol not in ("warm", "scratch"):
            raise unknown_protocol(self, protocol, "warm", "scratch")
        rows, trained = Rows.of(self.data, device), self.weights_on(device)
        losses = self._loss(rows.by_user), self._loss(rows.by_item)

        def by_side(mask: Tensor) -> Masks:
            return mask.contiguous(), mask[:, rows.by_item.source].contiguous()

        if protocol == "scratch":
            return replay_each(self, steps, lambda mask: self._train(rows, by_side(mask)))

        def run(dropped: Tensor) -> Iterator[Weights]:
            # One after another, because each replica's background depends on its own factors.
            for masks in map(by_side, dropped.split(1)):
                weights: Weights = trained
                for _ in range(steps or tuning.WARM_SWEEPS):
                    weights = _sweep(weights, rows, losses, dropped=masks)
                yield weights

        return Retrainer(run, bytes_each=len(self.data))


def _count_unit(values: np.ndarray) -> float:
    """The step between the values, which is 1 for counts. Measurements have none, and take their median."""
    positive = values[values > 0]
    step, median = np.diff(np.unique(positive), prepend=0).min(), np.median(positive)
    return float(f"{step if median <= tuning.IMPLICIT_MOST_STEPS_TO_MEDIAN * step else median:.4g}")


def confidence_loss(side: Side, confidences: Tensor, regularization: float) -> Loss:
    """What each stored pair adds to the background in which it would have t = 0 and c = 1."""
    return Loss(side.others, confidences * (side.values > 0), regularization, curvature=confidences - 1)


def over_all_pairs(own: Tensor, other: Tensor, side: Side, loss: Loss) -> Problems:
    """One side's problems. The background, Σ score² over all of the other side, is their precision."""
    head = Head.dot(other, other.new_zeros(len(other)))
    return Problems(pad(own, 4), side.spans, head, replace(loss, precision=pad(_gram(other).float(), 4, 32)))


def _gram(factors: Tensor) -> Tensor:
    # In float64, so that every device and thread count rounds to the same matrix.
    return torch.stack([part.T @ part for part in map(Tensor.double, factors.split(_GRAM_ROWS))]).sum(0)


def _sweep(
    weights: Weights,
    rows: Rows,
    losses: tuple[Loss, Loss],
    relaxation: float = 1.0,
    dropped: Masks = (None, None),
) -> Weights:
    own, other = weights["user"], weights["item"]
    for side, loss, mask in zip((rows.by_user, rows.by_item), losses, dropped, strict=True):
        moved = over_all_pairs(own, other, side, loss).newton_step(relaxation=relaxation, dropped=mask)
        own, other = other, moved[:, : own.shape[1]]
    return {"user": own, "item": other}


def _rough_start(item: Tensor, rows: Rows, losses: tuple[Loss, Loss], dropped: Masks) -> Weights:
    """Sweeps that give all pairs the same confidence, so that one matrix serves every solve."""
    scale = 1 / losses[0].target.mean(dtype=torch.float64).float()
    targets = [
        scale * (loss.target if m is None else loss.target * ~m[0])
        for loss, m in zip(losses, dropped, strict=True)
    ]
    user, identity = item, torch.eye(item.shape[1], dtype=torch.float64, device=item.device)
    for side, target in tuning.IMPLICIT_ROUGH_SWEEPS * list(
        zip((rows.by_user, rows.by_item), targets, strict=True)
    ):
        gram = _gram(item)
        inverse = torch.linalg.inv(gram + (1e-4 * gram.trace() / len(gram) + 1e-30) * identity)
        sums = torch.nn.functional.embedding_bag(
            side.others, item, side.spans.begin.int(), mode="sum", per_sample_weights=target
        )
        user, item = item, (sums.double() @ inverse).float()  # the sides swap, and are back after a sweep
    return {"user": user, "item": item}


def _balanced(weights: Weights) -> Weights:
    """The same scores at the least penalty, which sweeps approach slowly: XM and YM⁻¹ with equal Grams."""

    def power(matrix: Tensor, exponent: float) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        return vectors * values.clamp(min=1e-300) ** exponent @ vectors.T

    users, items = (_gram(weights[side]).cpu() for side in ("user", "item"))
    # The floor leaves alone the directions that the penalty has emptied.
    floor = 1e-6 * (users + items).trace() / len(users) * torch.eye(len(users)) + 1e-30
    root, inverse_root = power(users + floor, 0.5), power(users + floor, -0.5)
    square = inverse_root @ power(root @ (items + floor) @ root, 0.5) @ inverse_root
    return {
        side: (weights[side].double() @ power(square, exponent).to(weights[side].device)).float()
        for side, exponent in (("user", 0.5), ("item", -0.5))
    }


def _probe(weights: Weights) -> Tensor:
    """The scores of a fixed grid of users and items, which stand still when training has converged."""
    users, items = (weights[side][:: max(1, len(weights[side]) // 200)].double() for side in ("user", "item"))
    return users @ items.T
