"""Verification (paper, 5.1): retrain without each set, and count how often the explanation comes true."""

import logging
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cfrec_fast.data.notes import counted
from cfrec_fast.errors import InputError
from cfrec_fast.evaluate.groups import share_out
from cfrec_fast.evaluate.spread import look_on_cluster
from cfrec_fast.evaluate.statements import read_claims
from cfrec_fast.explain.claims import after_folding_in, after_retraining, look_after_retraining
from cfrec_fast.explain.files import read_explanations
from cfrec_fast.explain.results import Explanations
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model, trained
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.native import Device, choose_device

log = logging.getLogger("cfrec_fast")


@dataclass(frozen=True, eq=False)
class Verification:
    """The arrays have an entry for each explanation checked. Shares run from 0 to 1."""

    protocol: str
    group: int
    """How many users shared a retraining."""
    indices: np.ndarray = field(repr=False)
    """The positions of the explanations that were checked."""
    sizes: np.ndarray = field(repr=False)
    holds: np.ndarray = field(repr=False)
    passed: np.ndarray = field(repr=False)
    """The replacement ended above the old item."""
    displaced: np.ndarray = field(repr=False)
    """The old item lost its place, to whichever other."""
    drifted: np.ndarray = field(repr=False)
    """The user's first item changed in the retraining that removed nothing."""

    @property
    def esp(self) -> float:
        """Explanation success percentage, over all users asked: one without a set is a miss."""
        return float(self.holds.mean())

    @property
    def esp_pairwise(self) -> float:
        """The lenient count of the original ACCENT code."""
        return float(self.passed.mean())

    @property
    def aes(self) -> float:
        """Average explanation size, over those that hold; NaN if none does."""
        return float(self.sizes[self.holds].mean()) if self.holds.any() else float("nan")

    @property
    def placebo(self) -> float:
        return float(self.drifted.mean())

    @property
    def explained(self) -> float:
        """The share of users with a set."""
        return float((self.sizes > 0).mean())

    def __str__(self) -> str:
        shared = f", {self.group} users per retraining" if self.group > 1 else ""
        size = f", mean size {self.aes:.1f}" if self.holds.any() else ""
        return (
            f"{self.holds.sum():,} of {counted(len(self.holds), 'explanation')} hold (protocol {self.protocol}{shared}): "
            f"ESP {self.esp:.1%}{size}. With a set: {self.explained:.1%}. Pairwise ESP: {self.esp_pairwise:.1%}. "
            f"Placebo: {self.placebo:.1%}."
        )

    __repr__ = __str__


def verify(
    model: Model,
    explanations: Any,
    *,
    protocol: str = "warm",
    sample: int | None = None,
    group: int = 1,
    seed: int = 0,
    steps: int | None = None,
    candidates: Any = None,
    device: Device = "auto",
    client: Any = None,
) -> Verification:
    """Judge explanations by retraining all of the model's parameters without each set.

    `explanations` may be any table, or file, of `user, item, removed, replacement`. `sample` checks that many,
    drawn with `seed`. `group` users share a retraining. `steps` overrides the protocol's steps or sweeps.
    Folded-in users are judged by their own claim: they are folded in again without the set.
    With a Dask `client`, its workers retrain.
    """
    look = look_after_retraining if client is None else partial(look_on_cluster, client, device)
    model, device = trained(model), choose_device(device if client is None else "cpu")
    group, steps = checks.whole("group", group), None if steps is None else checks.whole("steps", steps)
    if not isinstance(explanations, Explanations):
        explanations = read_explanations(explanations)
    if len(explanations) == 0:
        raise InputError("There are no explanations to verify.")
    indices = np.arange(len(explanations))
    if sample is not None and checks.whole("sample", sample) < len(indices):
        indices = np.sort(
            np.random.default_rng(checks.whole("seed", seed, least=0)).choice(indices, sample, replace=False)
        )
    claims, histories = read_claims(model, explanations[indices], candidates, device)

    scorer = model.scorer(device)
    if histories is None:
        before = claims.look(scorer)
        after, placebo = after_retraining(
            model, claims, share_out(claims, group, scorer), protocol=protocol, steps=steps, look=look
        )
    else:
        problems = model.user_problems(model.weights_on(device), Rows(histories, device))
        before = placebo = claims.look(scorer, scorer.fold_in(problems))
        after, protocol, group = after_folding_in(scorer, problems, claims), "fold-in", 1

    places = claims.top_n.clamp(min=1)
    has_set = claims.sets.length > 0
    unfounded = has_set & (before.item_rank >= places)
    if count := int(unfounded.sum()):
        log.warning(
            f"{counted(count, 'explanation')} with an item that this model does not recommend to the user: counted as not holding."
        )
    fair = has_set & ~unfounded
    columns = (
        claims.sets.length,
        fair & claims.hold(after),
        fair & after.passed,
        fair & (after.item_rank >= places),
        placebo.first != before.first,
    )
    return Verification(protocol, group, indices, *(column.cpu().numpy() for column in columns))
