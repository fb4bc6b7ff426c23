"""How much taste beyond user and item averages the ratings show, judged on some that are held out."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import progress, tuning
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.alike import log
from cfrec_fast.models.base import Weights
from cfrec_fast.models.factor.mf_sweeps import Sweeps, initial_weights
from cfrec_fast.models.factor.stars import Scale
from cfrec_fast.models.rows import Rows


class Gain(NamedTuple):
    """The share of the biases' squared error that a model removes, and the standard error of that."""

    share: float
    doubt: float

    @property
    def sure(self) -> float:
        return self.share - self.doubt


class HeldOut:
    """A seeded share of the ratings, and how biases alone do on it when they are fitted to the rest."""

    def __init__(self, rows: Rows, biases: Weights, on_biases: tuple[float, float]) -> None:
        _, items, values, _ = rows.by_user
        self.share = min(tuning.HELD_OUT_SHARE, tuning.MOST_HELD_OUT / len(values))
        self.mask = torch.from_numpy(np.random.default_rng(0).random(len(values)) < self.share).to(
            rows.device
        )
        self.by_side = self.mask, self.mask[rows.by_item.source]
        self.users, self.items, self.values = rows.users[self.mask], items[self.mask], values[self.mask]
        plain = _sweep_on(Sweeps(biases, rows, self.by_side), 1.0, on_biases)
        self._plain = self._squared_errors(_bias_scores(plain, self.users, self.items))

    def _squared_errors(self, scores: Tensor) -> np.ndarray:
        return np.square((scores - self.values).cpu().numpy(), dtype=np.float64)

    def gain(self, scores: Tensor) -> Gain:
        better = (self._plain - self._squared_errors(scores)) / max(self._plain.mean(), 1e-12)
        return Gain(float(better.mean()), float(better.std()) / len(better) ** 0.5)


class Taste(NamedTuple):
    """All in stars, and for MF's objective."""

    mean: float
    """The rating of a typical item by a typical user, which is what those with few ratings shrink to."""
    on_biases: tuple[float, float]
    """The penalties for the users' biases and for the items'."""
    penalty: float
    """For the factors. Without a gain, it lets none of them live."""
    gain: float
    """The best that factors surely reached on `held_out`, or 0."""
    held_out: HeldOut


def is_sparse(data: Interactions) -> bool:
    """Whether histories are too short for the penalties that suit dense data, and ratings enough to judge."""
    lengths = np.diff(data.offsets)
    is_short = np.median(lengths[lengths > 0]) < tuning.LONG_HISTORY
    return bool(is_short) and len(data) >= tuning.FEWEST_TO_JUDGE


def has_light_side(data: Interactions) -> bool:
    """Whether most users or most items have too few ratings to say how far their factors spread."""
    counts = np.bincount(data.items)
    is_thin = np.median(counts[counts > 0]) < tuning.WELL_RATED
    return is_sparse(data) or (bool(is_thin) and len(data) >= tuning.FEWEST_TO_JUDGE)


def note_if_none(data: Interactions, device: torch.device) -> None:
    """For dense data, whose model is kept personal."""
    if tuning.FEWEST_TO_JUDGE <= len(data) < tuning.LARGE_DATA and not measure(data, device).gain:
        log.warning(
            "Held-out ratings show no taste beyond user and item averages. The model is personal, "
            "but those averages alone may predict better."
        )


def measure(data: Interactions, device: torch.device) -> Taste:
    """Raise the factors' penalty until none lives, and keep the lowest that may have most of the best gain.

    A lower penalty gives a more personal model, and so one with more to explain.
    """
    rows = Rows.of(Scale.of(data).in_stars(data), device)
    biases, on_biases = _biases_alone(rows)
    held = HeldOut(rows, biases, on_biases)
    sweeps = Sweeps(initial_weights(rows, tuning.SPARSE_DIM, 1.0, 0, biases["mean"]), rows, held.by_side)
    gains: dict[float, Gain] = {}
    penalty, size = tuning.FIRST_RUNG, 1.0
    while size > tuning.DEAD_FACTORS:
        progress.report("Choosing penalties", len(gains), len(gains) + 5)
        weights = _sweep_on(sweeps, penalty, on_biases)
        products = (weights["user"][held.users] * weights["item"][held.items]).sum(1)
        gains[penalty] = held.gain(products + _bias_scores(weights, held.users, held.items))
        penalty, size = penalty * tuning.RUNG, (_squares(products) / max(len(products), 1)) ** 0.5
    progress.report("Choosing penalties", 1, 1)
    if (best := max(gain.sure for gain in gains.values())) >= tuning.LEAST_GAIN:
        wanted = tuning.KEPT_GAIN * max(gain.share for gain in gains.values())
        lowest = min(
            (
                rung
                for rung, (share, doubt) in gains.items()
                if share >= max(wanted - doubt, tuning.LEAST_LEAD * doubt)
            ),
            default=max(gains, key=lambda rung: gains[rung].sure),
        )
        penalty = lowest / (1 - held.share) ** 0.5  # the noise to hold back grows like the data's root
    else:
        best, penalty = 0.0, 2 * penalty
    return Taste(float(biases["mean"]), on_biases, _rounded(penalty), best, held)


def _sweep_on(sweeps: Sweeps, penalty: float, on_biases: tuple[float, float]) -> Weights:
    for _ in range(tuning.RUNG_SWEEPS * (1 if sweeps.done else 2)):
        sweeps.run(penalty, on_biases, tuning.RUNG_RELAXATION if sweeps.done > 1 else 1.0)
    return sweeps.weights


def _bias_scores(weights: Weights, users: Tensor, items: Tensor) -> Tensor:
    return weights["user_bias"][users] + weights["item_bias"][items] + weights["mean"]


def _biases_alone(rows: Rows) -> tuple[Weights, tuple[float, float]]:
    """Empirical Bayes (MacKay, 1992): each penalty is the noise's variance over that side's."""
    sweeps, penalties = Sweeps(initial_weights(rows, 0, 1.0, seed=0), rows), (5.0, 5.0)
    users, (_, items, values, _) = rows.users, rows.by_user
    for _ in range(tuning.BIAS_ROUNDS):
        errors = _bias_scores(sweeps.run(1.0, penalties), users, items) - values
        fitted = []
        for side, bias, penalty in zip(sweeps.sides, sweeps.biases, penalties, strict=True):
            shares = side.spans.length / (side.spans.length + penalty)
            fitted.append(float(shares.sum(dtype=torch.float64)))
            shift = float(bias.sum(dtype=torch.float64)) / fitted[-1]  # the mean is free, and takes this over
            bias -= shift * shares
            sweeps.mean = sweeps.mean + shift
        noise = _squares(errors) / max(len(values) - sum(fitted), 1.0)
        on_users, on_items = (
            float(np.clip(noise * count / max(_squares(bias), 1e-12), *tuning.BIAS_PENALTIES))
            for count, bias in zip(fitted, sweeps.biases, strict=True)
        )
        penalties = on_users, on_items
    return sweeps.weights, (_rounded(on_users), _rounded(on_items))


def _squares(values: Tensor) -> float:
    return float(values.double().square().sum())


def _rounded(penalty: float) -> float:
    return float(f"{penalty:.2g}")
