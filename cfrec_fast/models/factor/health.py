"""Whether training gave a model worth explaining: finite, personal and settled."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import TrainingError
from cfrec_fast.models.base import Weights
from cfrec_fast.models.factor.scorer import Scorer

log = logging.getLogger("cfrec_fast")

_SAMPLED_USERS = 2000
_LEAST_TASTE = 0.03
_MOST_ALIKE = 0.5
_HANDFUL = 20
_MENDING_FACTORS = (1.0, 0.9, 0.81, 0.72, 0.6, 0.45, 0.3, 0.15, 0.05, 0.01)


def rating_spread(data: Interactions) -> float:
    if data.values.min() == data.values.max():
        raise TrainingError(
            f"Every value is {data.values[0]:g}, so there are no ratings to learn from. For clicks, "
            "use ImplicitMF."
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
    return scorer.top(users[_spaced(len(users), _SAMPLED_USERS, users.device)], 1)[0][:, 0]


def changed_share(before: Tensor, after: Tensor) -> float:
    return float((before != after).double().mean())


def taste(scorer: Scorer) -> float:
    """The spread of the part of the scores that is neither a user's nor an item's bias."""
    users = scorer.users
    # Drawn by interaction, so that a long tail with nothing learnt does not hide the rest.
    sample = _spaced(len(users.loss.items), 200, users.device)
    owners = users.spans.owners_of(sample)
    scores = users.pair_scores(*torch.cartesian_prod(owners, users.loss.items[sample].long()).T).view(
        len(sample), -1
    )
    return float((scores - scores.mean(0) - scores.mean(1, keepdim=True) + scores.mean()).std(correction=0))


def commonest_share(scorer: Scorer) -> float:
    """The share of users who get the same first item. 0 for a handful, where it says nothing."""
    firsts = favourites(scorer)
    firsts = firsts[firsts >= 0]
    return int(firsts.bincount().max()) / len(firsts) if len(firsts) >= _HANDFUL else 0.0


def is_personal(scorer: Scorer, spread: float) -> bool:
    return taste(scorer) >= _LEAST_TASTE * spread and commonest_share(scorer) <= _MOST_ALIKE


def train_until_personal(
    train: Callable[[float, bool], Scorer], spread: float, *, penalty: str, may_mend: bool
) -> None:
    """Call train(factor on the penalty, is it the last try), lowering it while users get the same items.

    Held-out error alone would not do: where tastes are weak, it rewards a model that ignores the user.
    """
    factors = _MENDING_FACTORS if may_mend else _MENDING_FACTORS[:1]
    for factor in factors:
        scorer = train(factor, factor == factors[-1])
        if is_personal(scorer, spread):
            return
    remedy = (
        "The data shows little taste beyond user and item averages."
        if may_mend
        else f"Lower {penalty}, or leave it to the default."
    )
    if taste(scorer) < _LEAST_TASTE * spread:
        raise TrainingError(f"Training collapsed: the model ranks the items alike for every user. {remedy}")
    log.warning(f"{commonest_share(scorer):.0%} of users get the same first item. {remedy}")


def note_unsettled(share: float) -> None:
    log.warning(
        f"Training has not settled: more of it still changes {share:.0%} of top items. "
        "Check the placebo in verify."
    )
