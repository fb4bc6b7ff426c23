"""Whether training gave a model worth explaining: finite, personal and settled."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import TrainingError
from cfrec_fast.models.base import Weights
from cfrec_fast.models.scorer import Scorer

log = logging.getLogger("cfrec_fast")

_SAMPLED_USERS = 2000
_LEAST_TASTE = 0.03
_MENDING_ATTEMPTS = 8


def rating_spread(data: Interactions) -> float:
    if data.values.min() == data.values.max():
        raise TrainingError(
            f"Every value is {data.values[0]:g}, so there are no ratings to learn from. For clicks, use ImplicitMF."
        )
    return float(
        data.values[:: max(1, len(data) // 2**20)].std(dtype="float64") or data.values.std(dtype="float64")
    )


def require_finite(weights: Weights, remedy: str) -> None:
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise TrainingError(f"Training diverged: the weights are no longer finite. {remedy}")


def _spaced(count: int, most: int, device: torch.device) -> Tensor:
    return torch.arange(0, count, -(-count // most), device=device)


def favourites(scorer: Scorer) -> Tensor:
    """The top item of a fixed sample of users. Training has settled when more of it leaves these alone."""
    users = scorer.users
    return scorer.catalogue().top(users[_spaced(len(users), _SAMPLED_USERS, users.device)], 1)[0][:, 0]


def changed_share(before: Tensor, after: Tensor) -> float:
    return float((before != after).double().mean())


def taste(scorer: Scorer) -> float:
    """The spread of the part of the scores that is neither a user's nor an item's bias."""
    users = scorer.users
    # Drawn by interaction, so that a long tail with nothing learnt does not hide the rest.
    sample = _spaced(len(users.loss.items), 200, users.device)
    owners = torch.searchsorted(users.spans.begin.contiguous(), sample, right=True) - 1
    scores = users.pair_scores(*torch.cartesian_prod(owners, users.loss.items[sample].long()).T).view(
        len(sample), -1
    )
    return float((scores - scores.mean(0) - scores.mean(1, keepdim=True) + scores.mean()).std(correction=0))


def train_until_personal(
    train: Callable[[float], Scorer], spread: float, *, penalty: str, may_mend: bool
) -> None:
    """Call `train` with a factor on the penalty, lowering it while every user gets the same ranking."""
    for attempt in range(_MENDING_ATTEMPTS if may_mend else 1):
        if taste(train(0.6**attempt)) >= _LEAST_TASTE * spread:
            if attempt:
                log.warning(f"The usual {penalty} left no personal taste in the model, so it was lowered.")
            return
    remedy = (
        "The data shows no tastes beyond user and item averages."
        if may_mend
        else f"Lower {penalty}, or leave it to the default."
    )
    raise TrainingError(f"Training collapsed: the model ranks the items alike for every user. {remedy}")


def note_unsettled(share: float) -> None:
    log.warning(
        f"Training has not settled: more of it still changes {share:.0%} of top items. Check the placebo in verify."
    )
