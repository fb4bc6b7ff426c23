"""Whether training gave a model worth explaining: finite, personal and settled."""

from collections.abc import Callable

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import TrainingError
from cfrec_fast.models.alike import SAMPLED_USERS, commonest_share, log, spaced
from cfrec_fast.models.base import Weights
from cfrec_fast.models.factor.scorer import Scorer

LITTLE_TASTE = "The ratings show little taste beyond user and item averages."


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


def favourites(scorer: Scorer) -> Tensor:
    """The top item of a fixed sample of users. Training has settled when more of it leaves these alone."""
    users = scorer.users
    return scorer.top(users[spaced(len(users), SAMPLED_USERS, users.device)], 1)[0][:, 0]


def changed_share(before: Tensor, after: Tensor) -> float:
    return float((before != after).double().mean())


def taste(scorer: Scorer) -> float:
    """The spread of the part of the scores that is neither a user's nor an item's bias."""
    users = scorer.users
    # Drawn by interaction, so that a long tail with nothing learnt does not hide the rest.
    sample = spaced(len(users.loss.items), 200, users.device)
    owners = users.spans.owners_of(sample)
    scores = users.pair_scores(*torch.cartesian_prod(owners, users.loss.items[sample].long()).T).view(
        len(sample), -1
    )
    return float((scores - scores.mean(0) - scores.mean(1, keepdim=True) + scores.mean()).std(correction=0))


def is_personal(scorer: Scorer, spread: float) -> bool:
    has_taste = taste(scorer) >= tuning.LEAST_TASTE * spread
    return has_taste and commonest_share(favourites(scorer)) <= tuning.MOST_ALIKE


def train_until_personal(train: Callable[[float, bool], Scorer], spread: float) -> None:
    """Call train(factor on the penalty, is it the last try), lowering it while users get the same items.

    If no factor helps, the usual penalty stands: a lower one would only fit noise.
    """
    if not any(is_personal(train(factor, False), spread) for factor in tuning.MENDING_FACTORS):
        train(1.0, True)


def require_taste(scorer: Scorer, spread: float, remedy: str) -> None:
    """For a penalty that the caller chose."""
    if taste(scorer) < tuning.LEAST_TASTE * spread:
        raise TrainingError(f"Training collapsed: the model ranks the items alike for every user. {remedy}")


def note_unsettled(share: float) -> None:
    log.warning(
        f"Training has not settled: more of it still changes {share:.0%} of top items. "
        "Check the placebo in verify."
    )
