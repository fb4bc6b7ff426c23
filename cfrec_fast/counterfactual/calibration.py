"""The error model of an estimate: learning it from retrainings, and the margins and confidence it gives."""

import math
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.calibration import Calibration, relative_length

Arrays = TypeVar("Arrays", bound=tuple)

_LEAST_FACTOR, _OUT_OF_REACH = 1e-6, 1e6
_JUST_BELOW = 1e-3


class Evidence(NamedTuple):
    """One entry for each set that was retrained. Scores are in units."""

    history: np.ndarray
    size: np.ndarray
    change: np.ndarray
    lead: np.ndarray
    error: np.ndarray
    """The estimated lead less the real one."""


def joined(parts: list[Arrays]) -> Arrays:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


class Bar(NamedTuple):
    """What a set has to clear; see csrc/core/aftermath.h."""

    margins: Tensor
    """[all users, 3]"""
    curve: Tensor
    """[2, knots]: surplus over margin, and the confidence there."""
    noisy_base: float
    """From this size on, the part of a margin that no set changes is the trainer's noise."""


def bar(calibration: Calibration, lengths: Tensor, unit: float, *, confidence: float, caution: float) -> Bar:
    """The margins at which sets reach `confidence`, times `caution`, for histories of these lengths."""
    errors, levels = np.array(calibration.errors), np.array(calibration.levels)
    needed = _needed(calibration, confidence)
    factor = max(caution * needed, _LEAST_FACTOR)
    # A step at the margin, so that a set is found just if it states the confidence asked for.
    here, below = float(np.interp(needed, errors, levels)), errors < needed
    short = np.minimum([*levels[below], here], confidence - _JUST_BELOW)
    enough = [max(here, confidence) if needed < _OUT_OF_REACH else here, *levels[~below]]
    knots = np.array([*errors[below], needed, needed, *errors[~below]]) / factor - 1
    distinct, which = lengths.unique(return_inverse=True)
    margins = _terms(_parameters(calibration), distinct.cpu().numpy()).T * [factor * unit, factor, factor]
    margins[:, 0] = margins[:, 0].clip(min=caution * tuning.CLEAR_LEAD * unit)
    return Bar(
        torch.tensor(margins, dtype=torch.float32, device=lengths.device)[which].contiguous(),
        torch.tensor(np.array([knots, [*short, *enough]]), dtype=torch.float32, device=lengths.device),
        tuning.TRAINER_NOISE * unit * factor / _needed(calibration, tuning.CONFIDENCE),
    )


def _needed(calibration: Calibration, confidence: float) -> float:
    """The lead, in scales, that gives this confidence. Few sets cannot vouch for a very high one."""
    quantile = np.interp(confidence, calibration.levels, calibration.errors, right=_OUT_OF_REACH)
    return max(float(quantile) + calibration.doubt, tuning.LEAST_MARGIN)


def learn(evidence: Evidence, prior: Calibration, allowance: float = tuning.ALLOWANCE) -> Calibration:
    """Fit the scale, starting from the prior's, and then the lead in scales that each level takes."""
    from scipy.optimize import minimize

    start, overstated = _parameters(prior), evidence.error > 0

    def loss(point: np.ndarray) -> float:
        """Of logistic errors. Only an overstated lead can break a claim, so the others are censored."""
        scale, centre = _scales(point[:-1], evidence), point[-1]
        z = evidence.error / scale - centre
        each = np.where(overstated, np.log(scale) + z + 2 * np.logaddexp(0, -z), np.logaddexp(0, centre))
        return float(each.sum() + np.square((point[:-1] - start) / tuning.PRIOR_WIDTHS).sum() / 2)

    powers = [(-tuning.LARGEST_POWER, tuning.LARGEST_POWER)] * 2
    best = minimize(loss, [*start, 0.0], bounds=[(-12, 5)] * 3 + powers + [(-20, 20)]).x
    # Rounded, so that the last digits of a retraining do not reach the explanations.
    base, share, share_of_one = (float(f"{math.exp(each):.2g}") for each in best[:3])
    terms = base, share, share_of_one, round(float(best[3]), 1), round(float(best[4]), 1)
    return with_levels(Calibration(*terms, ()), evidence, allowance)


def with_levels(scale: Calibration, evidence: Evidence, allowance: float = tuning.ALLOWANCE) -> Calibration:
    """A large lead is more often an overstated one. So errors are taken as slope·lead + a rest, and a set
    holds if (1 − slope)·lead exceeds its rest."""
    leads, errors = np.array([evidence.lead, evidence.error]) / scales(scale, evidence)
    apart = leads - leads.mean()
    slope = apart @ errors / max(apart @ apart + errors.var() / tuning.SLOPE_WIDTH**2, 1e-30)
    slope = slope.clip(*tuning.SLOPE_RANGE)
    rests, seen = (
        (errors - slope * leads)[np.argsort(-leads, kind="stable")],
        np.quantile(leads, [0.05, 0.95]),
    )

    def needed(count: int, allowance: float = 0.0) -> np.ndarray:
        """By the sets with the largest leads. Beyond the leads that were seen, the slope does not help."""
        rest = quantiles(rests[:count], allowance)
        return np.maximum(lead := rest / (1 - slope), rest + slope * lead.clip(*seen))

    bounds, deciding = needed(len(leads)), tuning.LEVELS.index(tuning.CONFIDENCE)
    # Where few sets reach a high level, they may do so just because they are overstated. So it must also hold
    # among those that reach it, or else among the nearest to that.
    for level in range(deciding, len(bounds)):
        own = needed(max(tuning.LEAST_REACHING, int((leads > bounds[level]).sum())))
        bounds[level] = own[level : level + 1].max(initial=bounds[level])
    doubt = max(needed(len(leads), allowance)[deciding] - bounds[deciding], 0.0)
    levels = tuple(np.maximum.accumulate(bounds).round(2).tolist())
    return replace(scale, errors=levels, sets=len(leads), doubt=round(float(doubt), 2))


def quantiles(errors: np.ndarray, allowance: float = 0.0) -> np.ndarray:
    """The k-th smallest of n errors bounds the next with probability k/(n + 1), whatever their law.

    That holds on average over samples. An `allowance`, in standard errors, covers an unlucky one.
    """
    count, levels = len(errors), np.array(tuning.LEVELS)
    levels = levels[levels <= count / (count + 1)]
    ranks = np.ceil((levels + allowance * np.sqrt(levels * (1 - levels) / count)) * (count + 1) - 1e-9)
    return np.sort(errors)[ranks.astype(int).clip(max=count) - 1]


def scales(calibration: Calibration, evidence: Evidence) -> np.ndarray:
    return _scales(_parameters(calibration), evidence)


def _scales(parameters: np.ndarray, evidence: Evidence) -> np.ndarray:
    base, share, share_of_one = _terms(parameters, evidence.history)
    return base + (share + share_of_one / evidence.size) * evidence.change


def _parameters(calibration: Calibration) -> np.ndarray:
    sizes = np.log([calibration.base, calibration.share, calibration.share_of_one])
    return np.array([*sizes, calibration.base_power, calibration.share_power])


def _terms(parameters: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[base, share and share of one; histories]"""
    return np.exp(parameters[:3, None] + parameters[[3, 4, 4], None] * relative_length(lengths))
