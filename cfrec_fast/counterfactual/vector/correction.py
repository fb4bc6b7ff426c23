"""Learning a `Correction` from the retrainings of a calibration."""

from dataclasses import replace
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.calibration import Evidence, joined
from cfrec_fast.models.calibration import Correction, relative_length
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.ops.precision import full_precision


class Shifts(NamedTuple):
    """[sets, pool], in units. An empty slot has −∞ `before`, and does not shift."""

    before: np.ndarray
    is_rival: np.ndarray
    estimated: np.ndarray
    real: np.ndarray
    drift: np.ndarray
    """The mean shift in the retrainings that had the user's whole history."""

    def lead(self, shift: np.ndarray) -> np.ndarray:
        scores = self.before + shift
        return scores[self.is_rival] - np.where(self.is_rival, -np.inf, scores).max(1)


class _Retraining(NamedTuple):
    evidence: Evidence
    shifts: Shifts
    rows: Tensor
    pool: Tensor
    items: Tensor
    """This retraining's own factors of the pool."""


class Corrector:
    """Keeps how each retraining shifted its users' best items, and the sum of the retrained dot products."""

    def __init__(self, everyone: VectorBatch, *, averages: bool, needs_drift: bool) -> None:
        self.everyone, self.averages, self.needs_drift = everyone, averages, needs_drift
        self.retrainings: list[_Retraining] = []
        self._sums: list[Tensor] = []
        self._lock = Lock()

    def add(
        self,
        evidence: Evidence,
        after: VectorBatch,
        retrained: VectorBatch,
        pool: Tensor,
        slot: Tensor,
        used: Correction | None,
    ) -> None:
        """`after` is the estimate of a group's users, and `retrained` has everybody."""
        rows, unit = after.rows, self.everyone.scorer.unit
        before, *others = (
            each.scores(pool).double() / unit for each in (self.everyone[rows], after, retrained[rows])
        )
        estimated, real = ((each - before).where(pool >= 0, 0).cpu().numpy() for each in others)
        is_rival = np.arange(pool.shape[1]) == slot.cpu().numpy()[:, None]
        shifts = Shifts(before.cpu().numpy(), is_rival, estimated, real, 0 * real)
        evidence = _moved(evidence, shifts.lead(estimated) - shifts.lead(_gained(evidence, shifts, used)))
        factors = _aligned(retrained, self.everyone) if self.averages else []
        if factors:
            factors[0][rows] = 0
        with self._lock:
            self._sums = list(map(torch.add, self._sums, factors)) or factors
            items = factors[1][pool.long()] if factors else pool
            self.retrainings.append(_Retraining(evidence, shifts, rows, pool, items))

    def gathered(self) -> tuple[Evidence, Shifts]:
        """Without any gain. No retraining counts towards the drift that it is held against."""
        done = sorted(self.retrainings, key=lambda each: int(each.rows[0]))
        shifts = [each.shifts for each in done]
        if self.averages and len(done) > 1:
            (users, items), scale = self._sums, (len(done) - 1) ** 2 * self.everyone.scorer.unit
            for index, (_, own, rows, pool, pool_items) in enumerate(done):
                others = items[pool.long()] - pool_items
                mean = (users[rows, None] * others).sum(2).cpu().numpy() / scale
                shifts[index] = own._replace(drift=np.where(own.before > -np.inf, mean - own.before, 0))
        return joined([each.evidence for each in done]), joined(shifts)

    def learn(self, used: Correction | None) -> tuple[Correction | None, Evidence]:
        """The correction if it is worth having, and the evidence as though it had been in use."""
        evidence, shifts = self.gathered()
        (plain, left), (drifting, still_left) = (fit(evidence, shifts, drift=each) for each in (False, True))
        if (used and used.factors) or still_left < (1 - tuning.LEAST_DRIFT_GAIN) * left:
            counts = torch.full_like(self.everyone.rows, len(self.retrainings))
            counts[torch.cat([each.rows for each in self.retrainings])] -= 1
            users, items = self._sums[0] / counts[:, None], self._sums[1] / len(self.retrainings)
            drifting = replace(drifting, factors={"users": users.float().cpu(), "items": items.float().cpu()})
            lead = shifts.lead(_gained(evidence, shifts, drifting) + drifting.drift_share * shifts.drift)
            return drifting, _moved(evidence, lead - evidence.lead)
        return (None, evidence) if self.needs_drift else (plain, with_gain(evidence, shifts, plain))


def fit(evidence: Evidence, shifts: Shifts, *, drift: bool) -> tuple[Correction, float]:
    """Least squares on the gaps among each user's first items, and the squared error that is left."""
    listed = shifts.before[:, : tuning.CORRECTED_ITEMS] > -np.inf

    def centred(shift: np.ndarray) -> np.ndarray:
        first = shift[:, : tuning.CORRECTED_ITEMS]
        return listed * (first - first.sum(1, keepdims=True) / listed.sum(1, keepdims=True))

    estimated, real = centred(shifts.estimated), centred(shifts.real)
    sizes = np.linalg.norm(estimated, axis=1, keepdims=True)
    weights = 1 / (sizes + sizes.mean())  # the errors grow with the shifts
    terms = estimated, estimated * relative_length(evidence.history)[:, None], drift * centred(shifts.drift)
    design, target = np.stack([(weights * term).ravel() for term in terms], 1), (weights * real).ravel()
    best = np.linalg.lstsq(design, target, rcond=1e-6)[0]
    best[2] = best[2].clip(0, 1)
    # Rounded, so that the last digits of a retraining do not reach the explanations.
    gain, gain_slope, drift_share = best.round(2).tolist()
    return Correction(gain, gain_slope, drift_share), float(np.square(design @ best - target).sum())


def with_gain(evidence: Evidence, shifts: Shifts, correction: Correction) -> Evidence:
    return _moved(
        evidence, shifts.lead(_gained(evidence, shifts, correction)) - shifts.lead(shifts.estimated)
    )


def _gained(evidence: Evidence, shifts: Shifts, correction: Correction | None) -> np.ndarray:
    return shifts.estimated * (1 if correction is None else correction.gains(evidence.history)[:, None])


def _moved(evidence: Evidence, more_lead: np.ndarray) -> Evidence:
    return evidence._replace(lead=evidence.lead + more_lead, error=evidence.error + more_lead)


@full_precision()
def _aligned(retrained: VectorBatch, trained: VectorBatch) -> list[Tensor]:
    """[vectors, 1] and [features, bias], turned towards the trained ones: a trainer is free to rotate."""
    own, goal = (
        [side.double() for side in (each.problems.vectors, each.problems.head.features)]
        for each in (retrained, trained)
    )
    left, _, right = torch.linalg.svd(own[0].T @ goal[0] + own[1].T @ goal[1])
    users, items = (side @ (left @ right) for side in own)
    bias = retrained.problems.head.bias[:, None]
    return [torch.nn.functional.pad(users, (0, 1), value=1.0), torch.cat([items, bias], 1)]
