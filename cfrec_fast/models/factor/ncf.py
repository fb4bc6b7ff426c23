"""Neural collaborative filtering (He et al., 2017): an MLP and a generalised dot product side by side."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor

from cfrec_fast import limits, tuning
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.alike import log, note_if_alike
from cfrec_fast.models.base import Retrainer, Weights, replay_each, unknown_protocol
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor import health, ncf_frozen, ncf_published, ncf_schedule, taste
from cfrec_fast.models.factor.base import FactorModel
from cfrec_fast.models.factor.mf import MF
from cfrec_fast.models.factor.ncf_feedback import item_feedback
from cfrec_fast.models.factor.ncf_pruning import live_part
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.models.factor.stars import Scale
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.head import Head, side_by_side
from cfrec_fast.ops.native import Device, choose_device
from cfrec_fast.ops.ncf_batches import Batches
from cfrec_fast.ops.ncf_training import Trainer
from cfrec_fast.ops.problems import Loss, Problems

_LOWER_DECAYS = "Lower weight_decay and embedding_decay, or leave them to the default."


class NCF(FactorModel):
    """Minimises mean(r²) + ½·weight_decay·‖weights‖² + ½·embedding_decay·‖embeddings‖² with Adam.

    By default the decays follow the data, and training runs until the recommendations stand still.
    With `steps`, it takes exactly that many steps at a constant rate, on batches of `batch_size` or on all
    the data. `gmf_rank` holds all but that many dimensions of the GMF half at zero. Adam works in stars,
    with the two values of `rating_scale` as one and five; weights and decays are in the ratings' own unit.

    A `frozen` network only adds a user's and an item's bias, and the model is trained as an MF. That is the
    default on sparse ratings where a trained network predicts no better than biases alone.
    """

    kind = "ncf"

    def __init__(
        self,
        dim: int = 16,
        hidden: Sequence[int] | None = None,
        weight_decay: float | None = None,
        embedding_decay: float | None = None,
        seed: int = 0,
        *,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        gmf_rank: int | None = None,
        rating_scale: tuple[float, float] | None = None,
        frozen: bool = False,
    ) -> None:
        self.dim = limits.check("dim", dim)
        if hidden is None:
            hidden = (max(dim, 16), max(dim // 2, 8))
        if not isinstance(hidden, Sequence):
            raise InputError(f"hidden must list the width of each layer, such as (16, 8), not {hidden!r}.")
        limits.check("layers", len(hidden))
        self.hidden = tuple(limits.check("hidden width", width) for width in hidden)
        self.weight_decay = checks.optional(checks.positive, "weight_decay", weight_decay, or_zero=True)
        self.embedding_decay = checks.optional(checks.positive, "embedding_decay", embedding_decay)
        self._asked = (self.weight_decay, self.embedding_decay)
        self.seed = checks.whole("seed", seed, least=0)
        self.steps = checks.optional(checks.whole, "steps", steps, least=0)
        self.batch_size = checks.optional(checks.whole, "batch_size", batch_size)
        self.learning_rate = checks.optional(checks.positive, "learning_rate", learning_rate)
        self._asked_rank = self.gmf_rank = checks.optional(limits.check, "dim", gmf_rank)
        self._asked_scale = checks.optional(checks.interval, "rating_scale", rating_scale)
        self.rating_scale = Scale(*self._asked_scale or ())
        self._asked_frozen = checks.flag("frozen", frozen)
        self._freeze(self._asked_frozen)

    def _freeze(self, frozen: bool) -> None:
        self.frozen = frozen
        self.influence_steps = tuning.ALS_INFLUENCE_SWEEPS if frozen else tuning.NCF_INFLUENCE_STEPS

    @classmethod
    def from_weights(
        cls, data: Interactions, weights: Any, *, weight_decay: float, embedding_decay: float | None = None
    ) -> Self:
        """From tensors shaped as in `torch.nn.Linear`, in the order of the IDs; see `weight_shapes`."""
        hidden = [checks.last_size(weights, "layers.0.bias")]
        while (name := f"layers.{len(hidden)}.bias") in weights:
            hidden.append(checks.last_size(weights, name))
        weight_decay = checks.positive("weight_decay", weight_decay, or_zero=True)
        model = cls(
            checks.last_size(weights, "user_mlp"),
            hidden,
            weight_decay,
            weight_decay if embedding_decay is None else embedding_decay,
        )
        return model.adopt(checks.interactions(data), checks.tensors(weights))

    @property
    def settings(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in signature(NCF).parameters}
        scale = settings.pop("rating_scale")
        if not self.frozen:
            del settings["frozen"]
        return settings if scale == Scale() else {**settings, "rating_scale": tuple(scale)}

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        """`layers.0` reads [user_mlp, item_mlp], and `out` reads [last hidden, user_gmf·item_gmf]."""
        shapes: dict[str, tuple[int, ...]] = {}
        for side, count in (("user", data.n_users), ("item", data.n_items)):
            shapes[f"{side}_mlp"] = shapes[f"{side}_gmf"] = (count, self.dim)
        for n, (inputs, outputs) in enumerate(pairwise((2 * self.dim, *self.hidden))):
            shapes[f"layers.{n}.weight"], shapes[f"layers.{n}.bias"] = (outputs, inputs), (outputs,)
        return {**shapes, "out.weight": (1, self.hidden[-1] + self.dim), "out.bias": (1,)}

    def simplify(self, weights: Weights) -> Weights:
        return live_part(weights, len(self.hidden))

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        return self._problems(weights, "user", "item", rows.by_user)

    def shared_parameters(self, weights: Weights) -> tuple[Tensor, float]:
        return weights["out.weight"][0, -self.dim :], len(self.data) * (self.weight_decay or 0.0) / 2

    def loss_like(self, usual: Loss, side: Side) -> Loss:
        return replace(usual, rows=side.others, target=side.values)

    def item_problems(self, weights: Weights, rows: Rows) -> Problems:
        return self._problems(weights, "item", "user", rows.by_item)

    def item_feedback(self, device: torch.device) -> Tensor | None:
        penalty = len(self.data) * self._decays[1] / 2
        return item_feedback(self.scoring_weights(device), Rows.of(self.data, device), penalty)

    def reach(self) -> float:
        """Adam moves a weight by at most its rate in a step."""
        if self.frozen or self.protocol != "warm":
            return math.inf
        star = self.rating_scale.star
        return tuning.NCF_REACH * self._warm_rate(star) * tuning.NCF_WARM_STEPS / 2 * self._scales(star)[1]

    def _problems(self, weights: Weights, own: str, other: str, side: Side) -> Problems:
        # Sizes come from the tensors: a live part is smaller than the model, and a mean of runs is larger.
        by_side = weights["layers.0.weight"].tensor_split([weights["user_mlp"].shape[1]], 1)
        first_layer = dict(zip(("user", "item"), by_side, strict=True))
        readout = weights["out.weight"][0]
        output, scale = readout.tensor_split([len(readout) - weights["user_gmf"].shape[1]])
        # In float64, so that every device and thread count rounds to the same features.
        first = torch.addmm(
            weights["layers.0.bias"].double(), weights[f"{other}_mlp"].double(), first_layer[other].double().T
        )
        head = Head.mlp(
            linear=weights[f"{other}_gmf"] * scale,
            first=first.float(),
            bias=weights["out.bias"].expand(len(first)),
            lift=first_layer[own],
            layers=[
                (weights[f"layers.{n}.weight"], weights[f"layers.{n}.bias"])
                for n in range(1, len(self.hidden))
            ],
            output=output,
        )
        vectors = side_by_side(weights[f"{own}_gmf"], weights[f"{own}_mlp"])
        penalty = len(self.data) * (self.embedding_decay or 0.0) / 2
        return Problems(vectors, side.spans, head, Loss(side.others, side.values, penalty))

    def fit(self, data: Interactions, device: Device = "auto") -> Self:
        scale, chosen = Scale.of(checks.interactions(data)), choose_device(device)
        is_default = self._asked == (None, None) and self.steps is None
        if self._asked_frozen and self.steps is not None:
            raise InputError("A frozen NCF trains as MF does, and takes no steps. Leave steps= out.")
        is_sparse = is_default and taste.is_sparse(data)
        found = taste.measure(data, chosen) if is_sparse or self._asked_frozen else None
        if found and (self._asked_frozen or not self._beats_biases(scale.in_stars(data), found, chosen)):
            self._fit_frozen(data, found, chosen)
        else:
            self._fit_network(data, scale, chosen, may_mend=not is_sparse)
        if is_default and not found:
            taste.note_if_none(data, chosen)
        self.replayable = True
        note_if_alike(
            self, chosen, health.LITTLE_TASTE if is_default else _LOWER_DECAYS * (self.steps is None)
        )
        return self.finish_training(chosen)

    def prior(self) -> Calibration | None:
        return Calibration.prior("frozen", self.data) if self.frozen else None

    def spare_retrainings(self) -> int:
        users, ratings = tuning.NCF_CALIBRATED
        is_cheap = self.steps is None and not self.frozen and len(self.data) <= ratings
        return tuning.NCF_SPARE_RETRAININGS if is_cheap and self.data.n_users >= users else 0

    def _beats_biases(self, stars: Interactions, found: taste.Taste, device: torch.device) -> bool:
        """Whether a network that is trained without the held-out ratings predicts them better."""
        if found.gain < tuning.NCF_LEAST_GAIN:
            return False
        rows, spread, held = Rows.of(stars, device), health.rating_spread(stars), found.held_out
        trial = self._in_stars(Scale(), self._rounded_decays(stars, spread, 1.0), self._asked_rank)
        trial.adopt(stars, trial._initial_weights(stars, spread))
        users = trial.scorer(device, trial._opening(rows, spread, held.mask[None])).users
        return (
            held.gain(users.pair_scores(held.users.long(), held.items.long())).sure
            > tuning.NCF_KEPT_GAIN * found.gain
        )

    def _fit_frozen(self, data: Interactions, found: taste.Taste, device: torch.device) -> None:
        if decay := self._asked[1]:
            found = found._replace(penalty=len(data) * decay / 2 / Scale.of(data).star)
        mf = MF(self.dim, seed=self.seed).fit_to_taste(data, found, device)
        self.weight_decay, self.embedding_decay = 0.0, 2 * (mf.regularization or 0.0) / len(data)
        self.gmf_rank, self.rating_scale = None, Scale()
        self._freeze(True)
        self.adopt(
            data, ncf_frozen.with_embeddings(ncf_frozen.network(mf, self.weight_shapes(data)), mf.weights)
        )
        if not self._asked_frozen:
            log.warning(
                "The ratings are too sparse to train a network on. It is frozen, and only adds biases."
            )

    def _fit_network(self, data: Interactions, scale: Scale, device: torch.device, *, may_mend: bool) -> None:
        if self._asked_scale or self.steps is not None or self.learning_rate:
            scale = Scale(*self._asked_scale or ())
        trained = self._in_stars(scale, self._asked, self._asked_rank)
        trained._fit(scale.in_stars(data), device, may_mend)
        self._freeze(False)
        self.weight_decay, self.embedding_decay = (
            asked or decay * factor
            for asked, decay, factor in zip(
                self._asked, trained._decays, self._on_decays(scale.star), strict=True
            )
        )
        self.gmf_rank, self.rating_scale = trained.gmf_rank, scale
        self.adopt(data, self._rescaled(trained.weights, scale.star, scale.zero))

    def _fit(self, data: Interactions, device: torch.device, may_mend: bool) -> None:
        rows, spread = Rows.of(data, device), health.rating_spread(data)

        def train(factor: float, last_try: bool) -> Scorer:
            usual = self._rounded_decays(data, spread, factor)
            self.weight_decay, self.embedding_decay = (
                default if asked is None else asked for asked, default in zip(self._asked, usual, strict=True)
            )
            # Once the decays are low enough for one weak taste, they let much noise live too.
            self.gmf_rank = self._asked_rank or (
                None if factor == 1 else math.ceil(tuning.NCF_MENDED_RANK / factor)
            )
            self.adopt(data, self._initial_weights(data, spread))
            return self.adopt(data, self._train(rows, spread, last_try)).scorer(rows.device)

        if self.steps is None and None in self._asked and may_mend:
            health.train_until_personal(train, spread)
        elif self.steps is None and None not in self._asked:
            health.require_taste(train(1.0, True), spread, _LOWER_DECAYS)
        else:
            train(1.0, True)

    @property
    def _decays(self) -> tuple[float, float]:
        return self.weight_decay or 0.0, self.embedding_decay or 0.0

    def _in_stars(self, scale: Scale, decays: Sequence[float | None], gmf_rank: int | None) -> "NCF":
        """The untrained model that has the same optimum on ratings in stars."""
        settings: dict[str, Any] = self.settings | {
            "gmf_rank": gmf_rank,
            "rating_scale": None,
            "frozen": False,
        }
        model = NCF(**settings)
        model.weight_decay, model.embedding_decay = (
            decay and decay / factor
            for decay, factor in zip(decays, self._on_decays(scale.star), strict=True)
        )
        model._asked = model.weight_decay, model.embedding_decay
        return model

    def _scales(self, factor: float) -> tuple[float, float]:
        """The factors on weights and on embeddings that multiply both halves' scores by `factor`."""
        of_weights = factor ** (1 / (2 * len(self.hidden) + 1))
        return of_weights, of_weights ** len(self.hidden)

    def _on_decays(self, factor: float) -> list[float]:
        return [(factor / scale) ** 2 for scale in self._scales(factor)]

    def _rescaled(self, weights: Weights, factor: float, shift: float) -> Weights:
        """The weights whose scores are factor·score + shift."""
        of_weights, of_embeddings = self._scales(factor)
        layers = [*(f"layers.{n}" for n in range(len(self.hidden))), "out"]
        moved = {}
        for name, tensor in weights.items():
            layer, _, part = name.rpartition(".")
            depth = layers.index(layer) + 1 if part == "bias" else 0
            moved[name] = tensor * (of_weights if part == "weight" else of_embeddings * of_weights**depth)
        return {**moved, "out.bias": moved["out.bias"] + shift}

    def _usual_decays(self, data: Interactions, spread: float) -> tuple[float, float]:
        """Set against the sum of squared errors, both penalties grow, but slower than the data."""
        of_weights, of_embeddings = (2 / len(data) * factor for factor in self._on_decays(_breadth(spread)))
        size = len(data) / 100_000
        on_weights, on_embeddings = (factor * size**power for factor, power in tuning.NCF_PENALTIES)
        return on_weights * of_weights, min(on_embeddings, tuning.NCF_MOST_PENALTY) * of_embeddings

    def _rounded_decays(self, data: Interactions, spread: float, factor: float) -> list[float]:
        return [float(f"{factor * decay:.3g}") for decay in self._usual_decays(data, spread)]

    def _initial_weights(self, data: Interactions, spread: float) -> Weights:
        generator = torch.Generator().manual_seed(self.seed)
        of_weights, of_embeddings = self._scales(_breadth(spread))
        weights = {}
        for name, shape in self.weight_shapes(data).items():
            if name.endswith("bias"):
                weights[name] = torch.zeros(shape, dtype=torch.float32)
            else:
                size = (
                    of_weights * (2 / shape[1]) ** 0.5
                    if name.endswith("weight")
                    else of_embeddings * tuning.FIRST_SIZE
                )
                weights[name] = size * torch.randn(shape, generator=generator, dtype=torch.float32)
        # The GMF half is a product of three factors. If all start small, decay kills it before it learns.
        live = torch.arange(self.dim) < (self.gmf_rank or self.dim)
        weights["out.weight"][0, -self.dim :] = of_weights * live
        weights["user_gmf"] *= live
        weights["item_gmf"] *= live
        weights["out.bias"] += float(data.values.mean(dtype="float64"))
        return weights

    def _train(self, rows: Rows, spread: float, last_try: bool, dropped: Tensor | None = None) -> Weights:
        weights: Weights = self.weights_on(rows.device)
        ratings = len(self.data)
        start = partial(self._trainer, dropped=dropped)
        if self.steps is not None:
            trainer = start(weights, ncf_schedule.batches(rows, self.batch_size, self.seed))
            return ncf_schedule.constant(trainer, self.steps, self.learning_rate or 1e-3)
        weights, rate = self._opening(rows, spread, dropped), self._rate(spread)
        scorer = partial(self.scorer, rows.device)
        if not last_try and not health.is_personal(scorer(weights), spread):
            return weights  # not worth settling
        on_all = partial(start, batches=ncf_schedule.batches(rows, None, self.seed))
        return ncf_schedule.until_settled(
            weights,
            on_all,
            scorer,
            rate=rate,
            warm_rate=self._warm_rate(),
            ratings=ratings,
            quiet=dropped is not None,
        )

    def _rate(self, spread: float) -> float:
        return self.learning_rate or tuning.NCF_RATE * self._scales(_breadth(spread))[1]

    def _opening(self, rows: Rows, spread: float, dropped: Tensor | None) -> Weights:
        size = self.batch_size or ncf_schedule.opening_batch_size(len(self.data))
        batches = ncf_schedule.batches(rows, size, self.seed)
        return ncf_schedule.opening(
            self._trainer(self.weights_on(rows.device), batches, dropped), self._rate(spread)
        )

    def _replay(self, rows: Rows, dropped: Tensor) -> Weights:
        spread, untrained = health.rating_spread(self.data), NCF(**self.settings)
        untrained.adopt(self.data, self._initial_weights(self.data, spread))
        return untrained._train(rows, spread, True, dropped)

    def _warm_rate(self, star: float = 1.0) -> float:
        """Adam's steps must grow with the embeddings. In powers of two, to leave five-star data alone."""
        spread = float(self.data.values.std(dtype="float64")) / star or tuning.RATING_SPREAD
        return tuning.NCF_WARM_RATE * 2.0 ** round(math.log2(self._scales(_breadth(spread))[1]))

    def _trainer(self, weights: Weights, batches: Batches, dropped: Tensor | None = None) -> Trainer:
        on_weights, on_embeddings = self._decays
        return Trainer(
            weights, batches, weight_decay=on_weights, embedding_decay=on_embeddings, dropped=dropped
        )

    def _frozen_retrainer(self, protocol: str, steps: int | None, device: torch.device) -> Retrainer:
        if protocol not in ("warm", "scratch"):
            raise unknown_protocol(self, protocol, "warm", "scratch")
        usual = ncf_frozen.as_mf(self.data, self.weights, self._decays[1], self.seed).retrainer(
            protocol, steps, device
        )
        back = partial(ncf_frozen.with_embeddings, self.weights_on(device))
        return usual._replace(run=lambda dropped: map(back, usual.run(dropped)))

    def retrainer(self, protocol: str, steps: int | None, device: torch.device) -> Retrainer:
        if self.frozen:
            return self._frozen_retrainer(protocol, steps, device)
        if protocol not in ("warm", "scratch", "published"):
            raise unknown_protocol(self, protocol, "warm", "scratch", "published")
        if (scale := self.rating_scale) != Scale():
            stars, weights = self._in_stars(scale, self._decays, self.gmf_rank), self.weights
            stars.adopt(
                scale.in_stars(self.data), self._rescaled(weights, 1 / scale.star, -scale.zero / scale.star)
            )
            stars.replayable = self.replayable
            usual = stars.retrainer(protocol, steps, device)
            back = partial(self._rescaled, factor=scale.star, shift=scale.zero)
            return usual._replace(run=lambda dropped: map(back, usual.run(dropped)))
        rows, trained = Rows.of(self.data, device), self.weights_on(device)
        if protocol == "scratch":
            return replay_each(self, steps, partial(self._replay, rows))
        everything, rate = ncf_schedule.batches(rows, None, self.seed), self._warm_rate()

        def run(dropped: Tensor) -> Iterator[Weights]:
            if protocol == "published":
                start = partial(self._trainer, trained, dropped=dropped)
                return ncf_published.retrain(start, rows, steps=steps, seed=self.seed)
            trainer = self._trainer(trained, everything, dropped)
            ncf_schedule.warm(trainer, rate, steps or tuning.NCF_WARM_STEPS)
            return (trainer.weights(replica) for replica in range(len(dropped)))

        width = self.hidden[0] + 4
        return Retrainer(
            run,
            bytes_each=4 * width * len(self.data) + 4 * (8 * self.dim + 2 * width) * (sum(rows.shape) + 256),
        )


def _breadth(spread: float) -> float:
    """The spread over that of usual five-star data. In coarse steps, to treat all such data alike."""
    return 1.5 ** round(math.log(spread / tuning.RATING_SPREAD, 1.5))
