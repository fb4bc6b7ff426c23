"""Which Adam steps NCF takes: in training and in retraining."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cfrec_fast import progress
from cfrec_fast.models import health
from cfrec_fast.models.base import Weights
from cfrec_fast.models.rows import Rows
from cfrec_fast.models.scorer import Scorer
from cfrec_fast.ops.ncf_training import Batches, Trainer

RATE = 1e-2
WARM_STEPS = 600
WARM_RATE = 1e-3
_OPENING_STEPS = 4000
_OPENING_BATCHES = 8
_ANNEALING_STEPS = 1000
_MOST_ROUNDS = 6
_SETTLED = 0.015


def batches(rows: Rows, size: int | None, seed: int) -> Batches:
    return Batches(rows.users, rows.by_user.others, rows.by_user.values, rows.shape, size, seed)


def cosine(rate: float, steps: int) -> Tensor:
    return rate * (1 + torch.cos(math.pi * torch.arange(steps, dtype=torch.float64) / steps)) / 2


def follow(trainer: Trainer, rates: Tensor, task: str | None = None) -> Weights:
    """Take a step at each rate, and give the first replica's weights."""
    order = trainer.batches.order(len(rates))
    stride = max(10, 2 * 10**7 // trainer.batches.largest) if task else len(rates)
    for done in range(0, len(rates), stride):
        trainer.take_steps(rates[done : done + stride], order[done : done + stride])
        if task:
            progress.report(task, trainer.steps_taken, len(rates))
    weights = trainer.weights()
    health.require_finite(weights, "Lower learning_rate.")
    return weights


def constant(trainer: Trainer, steps: int, rate: float) -> Weights:
    return follow(trainer, torch.full((steps,), rate), "Training")


def warm(trainer: Trainer, rate: float, steps: int = WARM_STEPS, task: str | None = None) -> Weights:
    return follow(trainer, cosine(rate, steps), task)


def until_settled(
    weights: Weights,
    rows: Rows,
    trainer: Callable[[Weights, Batches], Trainer],
    scorer: Callable[[Weights], Scorer],
    rate: float,
    warm_rate: float,
    batch_size: int | None,
    seed: int,
) -> Weights:
    """Find a basin on batches, then anneal on all the data until the placebo is small.

    A falling loss says little, because training lingers on saddles. The test is the one that `verify` will
    apply: a warm retraining with nothing removed must leave the recommendations alone.
    """
    size = batch_size or max(1024, len(rows.by_user.others) // _OPENING_BATCHES)
    weights = follow(trainer(weights, batches(rows, size, seed)), cosine(rate, _OPENING_STEPS), "Training")
    everything = batches(rows, None, seed)
    for attempt in range(1, _MOST_ROUNDS + 1):
        weights = follow(
            trainer(weights, everything), cosine(rate / 3, _ANNEALING_STEPS * attempt), "Settling"
        )
        before = health.favourites(scorer(weights))
        weights = warm(trainer(weights, everything), warm_rate, task="Checking")
        placebo = health.changed_share(before, health.favourites(scorer(weights)))
        health.log.debug("placebo %.4f", placebo)
        if placebo <= _SETTLED:
            break
    else:
        health.note_unsettled(placebo)
    return weights
