"""Which Adam steps NCF takes: in training and in retraining."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cfrec_fast import progress, tuning
from cfrec_fast.models.alike import log
from cfrec_fast.models.base import Weights
from cfrec_fast.models.factor import health
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.ncf_batches import Batches
from cfrec_fast.ops.ncf_training import Trainer


def batches(rows: Rows, size: int | None, seed: int) -> Batches:
    return Batches(rows.users, rows.by_user.others, rows.by_user.values, rows.shape, size, seed)


def cosine(rate: float, steps: int) -> Tensor:
    return rate * (1 + torch.cos(math.pi * torch.arange(steps, dtype=torch.float64) / steps)) / 2


def follow(trainer: Trainer, rates: Tensor, task: str | None = None) -> Weights:
    """Take a step at each rate, and give the first replica's weights."""
    order = trainer.batches.order(len(rates))
    stride = max(10, 2 * 10**7 // trainer.batches.largest)  # between strides it can be stopped
    for done in range(0, len(rates), stride):
        trainer.take_steps(rates[done : done + stride], order[done : done + stride])
        if task:
            progress.report(task, trainer.steps_taken, len(rates))
    weights = trainer.weights()
    health.require_finite(weights, "Lower learning_rate.")
    return weights


def constant(trainer: Trainer, steps: int, rate: float) -> Weights:
    return follow(trainer, torch.full((steps,), rate), "Training")


def warm(
    trainer: Trainer, rate: float, steps: int = tuning.NCF_WARM_STEPS, task: str | None = None
) -> Weights:
    return follow(trainer, cosine(rate, steps), task)


def opening(trainer: Trainer, rate: float) -> Weights:
    """At a high rate, on batches, so that the dimensions that the data does not support die out."""
    return follow(trainer, cosine(rate, tuning.NCF_OPENING_STEPS), "Training")


def opening_batch_size(ratings: int) -> int:
    least, most = tuning.NCF_BATCH_RANGE
    return min(max(ratings // tuning.NCF_BATCHES, least), most)


def until_settled(
    weights: Weights,
    trainer: Callable[[Weights], Trainer],
    scorer: Callable[[Weights], Scorer],
    *,
    rate: float,
    warm_rate: float,
    ratings: int,
    quiet: bool = False,
) -> Weights:
    """Anneal on all the data until the placebo is small.

    A falling loss says little, because training lingers on saddles. The test is the one that `verify` will
    apply: a warm retraining with nothing removed must leave the recommendations alone.
    """
    for attempt in range(
        1, min(max(tuning.NCF_RATINGS_TIMES_ROUNDS // ratings, 1), tuning.NCF_MOST_ROUNDS) + 1
    ):
        rates = cosine(rate * tuning.NCF_ANNEALING_SHARE, tuning.NCF_ANNEALING_STEPS * attempt)
        weights = follow(trainer(weights), rates, "Settling")
        further = warm(trainer(weights), warm_rate, task="Checking")
        placebo = health.changed_share(*(health.favourites(scorer(each)) for each in (weights, further)))
        log.debug("Placebo after round %d: %.4f", attempt, placebo)
        if placebo <= tuning.NCF_SETTLED:
            return weights
        weights = further
    if not quiet:
        health.note_unsettled(placebo)
    return weights
