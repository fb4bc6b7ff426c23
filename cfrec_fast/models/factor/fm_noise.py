"""An FM's prior, from how far the two halves of its chain disagree."""

from bisect import bisect
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.base import Weights
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor.base import FactorModel
from cfrec_fast.models.factor.objectives import packed
from cfrec_fast.models.factor.taste import is_sparse
from cfrec_fast.models.factor.users import VectorBatch

_SCORED_USERS, _REFITTED_USERS, _PROBED_ITEMS = 1000, 200, 5


def prior(model: FactorModel, noise: float, device: torch.device) -> Calibration:
    """The less taste the ratings show, the more of a move in the kept samples is their noise. And with little
    data, regressing the samples on the mean's factors spreads a removed item's own move to the others."""
    items, rank = model.weights["item"].shape
    is_little = items < tuning.ITEMS_PER_RANK * rank or is_sparse(model.data)
    faintness = max(bisect(tuning.SAMPLE_NOISE, of_samples(model, device)), is_little)
    usual = Calibration.prior(("posterior", "faint posterior", "swamped posterior")[faintness], model.data)
    return replace(usual, base=float(f"{usual.base * max(noise / tuning.CHAIN_NOISE, 1e-3):.2g}"))


def of_chain(model: FactorModel, halfway: Weights, device: torch.device) -> float:
    """In units. The mean of half a chain lies as far from the whole's as that does from the truth."""
    whole, half = (_probed(model, weights, _SCORED_USERS, device) for weights in (None, halfway))
    return _mean_square(_gap_shifts(whole, half)) ** 0.5 / whole.scorer.unit


def of_samples(model: FactorModel, device: torch.device) -> float:
    """The share of an estimated shift's square that is owed to the choice of the kept samples."""
    weights = model.weights_on(device)
    if (middle := len(weights["samples.noise"]) // 2) == 0:
        return 1.0
    shifts = []
    for half in (slice(middle), slice(middle, None)):
        own = {name: each[half] if name.startswith("samples.") else each for name, each in weights.items()}
        users = _probed(model, own, _REFITTED_USERS, device)
        problems = packed(users.problems)
        every_other = torch.arange(len(problems.loss.rows), device=device) % 2 == 0
        moved = users.scorer.refit(anchored=True).vectors(problems, every_other)
        shifts.append(_gap_shifts(users, users.at(moved)))
    return _mean_square(shifts[0] - shifts[1]) / max(_mean_square(shifts[0] + shifts[1]), 1e-30)


def _probed(model: FactorModel, weights: Weights | None, most: int, device: torch.device) -> VectorBatch:
    rows = np.flatnonzero(np.diff(model.data.offsets) > 1)
    return model.users(device, weights)[torch.tensor(rows[:: len(rows) // most + 1], device=device)]


def _gap_shifts(before: VectorBatch, after: VectorBatch) -> Tensor:
    """Between each user's first item and the next ones."""
    items, scores = before.top(_PROBED_ITEMS)
    shifts = after.scores(items) - scores
    return (shifts[:, 1:] - shifts[:, :1])[items[:, 1:] >= 0]


def _mean_square(values: Tensor) -> float:
    return float(values.double().square().mean().nan_to_num())
