"""Calibration: retrain without sets like those that the search makes, and see how far the estimates miss."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual import choice
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.calibration import Evidence, joined, learn
from cfrec_fast.counterfactual.goal import Goal
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.notes import counted, note
from cfrec_fast.evaluate.groups import share_out
from cfrec_fast.explain.claims import Claims
from cfrec_fast.explain.loop import grow_and_prune
from cfrec_fast.explain.question import item_in_slot
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model, trained
from cfrec_fast.models.retraining import retrain_each
from cfrec_fast.models.users import ALL_ITEMS, UserBatch
from cfrec_fast.ops.native import Device, choose_device

AnyModel = TypeVar("AnyModel", bound=Model)

_K, _MAX_SIZE = 5, 50  # the Explainer's defaults


def calibrate(
    model: AnyModel,
    *,
    retrainings: int = tuning.RETRAININGS,
    protocol: str | None = None,
    seed: int = 0,
    device: Device = "auto",
) -> AnyModel:
    """Measure how far this model's estimates can be trusted, keep that as `model.calibration`, and return it.

    It retrains so many times, each time without the sets of some users, drawn with `seed`. With a `protocol`,
    the model's claims are about that one from now on. A model whose claims are exact needs no calibration.
    """
    retrainings, seed = checks.whole("retrainings", retrainings), checks.whole("seed", seed, least=0)
    before = trained(model).protocol, model.calibration
    model.protocol = protocol or model.protocol
    if model.calibration is not None and model.calibration.sets:
        model.calibration = None
    try:
        if (sets := _calibrate(model, retrainings, seed, choose_device(device))) is None:
            model.protocol, model.calibration = before
        elif sets < tuning.LEAST_SETS:
            note(f"Only {counted(sets, 'set')} to calibrate on: the confidence rests on other data.")
    except BaseException:
        model.protocol, model.calibration = before
        raise
    return model


def calibrate_unasked(model: Model, device: Device) -> None:
    """As part of `fit` and `wrap`."""
    if model.data.n_users >= tuning.LEAST_USERS and (retrainings := model.spare_retrainings()):
        _calibrate(model, min(retrainings, tuning.RETRAININGS_UNASKED), 0, choose_device(device))


def calibration_users(data: Interactions, seed: int = 0) -> np.ndarray:
    """The rows that calibration draws from. The other half of the users can judge it."""
    return np.random.default_rng(seed).permutation(data.n_users)[: data.n_users // 2]


def _calibrate(model: Model, retrainings: int, seed: int, device: torch.device) -> int | None:
    """The number of sets measured, or None if there is no estimate to measure."""
    everyone = model.users(device)
    estimate = choice.retrained(model, everyone)
    if estimate is None or (prior := estimate.calibration) is None:
        return None
    model.retrainer(model.protocol, None, device)  # refuses before any work is done
    rows = torch.as_tensor(calibration_users(model.data, seed), device=device)
    rows = rows[everyone.spans.length[rows] > 1]
    # The users of a group disturb each other, which would pass for the estimate's error.
    usual, most = (share * len(everyone) for share in (tuning.GROUP_SHARE, tuning.LARGEST_GROUP_SHARE))
    wanted = min(max(usual * retrainings, tuning.ENOUGH_SETS), most * retrainings, tuning.MOST_SETS)
    group = math.ceil(wanted / retrainings)
    # The second round searches with the margins of the first, so that its sets are like the later ones.
    rounds = [retrainings] if retrainings < 4 else [retrainings // 2, retrainings - retrainings // 2]
    parts: list[Evidence] = []
    sets, corrector = 0, estimate.corrector()
    for count, own in zip(rounds, rows.tensor_split(len(rounds)), strict=True):
        estimate = (sets >= tuning.LEAST_SETS and choice.retrained(model, everyone)) or estimate
        parts += measure(estimate, own, count, group, corrector)
        if (sets := sum(len(part.error) for part in parts)) >= tuning.LEAST_SETS:
            used = (model.calibration or prior).correction
            correction, evidence = corrector.learn(used) if corrector else (None, joined(parts))
            is_untried = len(rounds) == 1 and correction is not None
            allowance = tuning.UNTRIED_ALLOWANCE if is_untried else tuning.ALLOWANCE
            model.calibration = replace(learn(evidence, prior, allowance), correction=correction)
    return sets


class _Sets(NamedTuple):
    claims: Claims
    lead: Tensor
    """That which the search holds against its margins."""
    change: Tensor
    after: UserBatch
    pool: Tensor
    slot: Tensor

    def at(self, which: Tensor) -> "_Sets":
        columns: Any = self
        return _Sets(*(each[which] for each in columns))


def measure(
    estimate: Counterfactual, rows: Tensor, retrainings: int, group: int, corrector: Any = None
) -> Iterator[Evidence]:
    """Of the sets of the first of these users who have one, at most `group` to a retraining."""
    wanted, everyone, model = retrainings * group, estimate.everyone, estimate.model
    rows = rows[: tuning.USERS_PER_SET * wanted]
    if len(rows) == 0:
        return
    sets = _sets(estimate, rows[:wanted])
    if len(sets.claims) < 0.8 * wanted < len(rows):
        sets = _sets(estimate, rows)
    if len(sets.claims) == 0:
        return
    claims = sets.claims[torch.arange(min(wanted, len(sets.claims)), device=rows.device)]
    groups = share_out(claims, math.ceil(len(claims) / retrainings), everyone[claims.users])

    def look(index: int, retrained: UserBatch) -> Evidence:
        members, lead, change, after, pool, slot = sets.at(groups[index])
        error = lead - _lead(retrained[members.users], members.replacement)
        scores = (column.double() / estimate.unit for column in (change, lead, error))
        columns = everyone.spans.length[members.users], members.sets.length, *scores
        evidence = Evidence(*(column.cpu().numpy() for column in columns))
        if corrector is not None and estimate.calibration is not None:
            corrector.add(evidence, after, retrained, pool, slot, estimate.calibration.correction)
        return evidence

    removals = [claims[own].interactions(model.data) for own in groups]
    yield from retrain_each(model, removals, look, protocol=model.protocol, steps=None, device=rows.device)


def _sets(estimate: Counterfactual, rows: Tensor) -> _Sets:
    """Those that the search makes."""
    users = estimate.start(estimate.everyone[rows])
    goal = Goal(users, ALL_ITEMS, None, users.top(estimate.pool_size(_K))[0], _K, _MAX_SIZE, caution=1.0)
    found = estimate.kernel_search(goal) or grow_and_prune(goal, estimate.proposer(goal))
    assert found.after is not None and found.change is not None
    answers, replacement = found.answers, item_in_slot(goal.pool, found.answers)
    in_catalogue = _lead(found.after, replacement.clamp(min=0))
    lead = found.surplus + estimate.least_lead(goal, found.change, answers.size)
    lead -= (answers.lead - in_catalogue).relu()
    claims = Claims(rows, goal.item, replacement, torch.zeros_like(replacement), answers.sets, ALL_ITEMS)
    kept = ((answers.size > 0) & (in_catalogue > 0) & in_catalogue.isfinite()).nonzero()[:, 0]
    return _Sets(claims, lead, found.change, found.after, goal.pool, answers.slot).at(kept)


def _lead(users: UserBatch, items: Tensor) -> Tensor:
    """Of each user's one item over the best of all others."""
    leaders, scores = users.top(2)
    return users.scores(items[:, None])[:, 0] - scores[:, 1].where(leaders[:, 0] == items, scores[:, 0])
