"""Whether a trained model gives most users the same first item, which leaves little to explain."""

import logging

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.base import Model

log = logging.getLogger("cfrec_fast")

SAMPLED_USERS = 2000


def spaced(count: int, most: int, device: torch.device) -> Tensor:
    return torch.arange(0, count, -(-count // most), device=device)


def commonest_share(firsts: Tensor) -> float:
    """Of these first items. 0 for a handful, where it says nothing."""
    firsts = firsts[firsts >= 0]
    return int(firsts.bincount().max()) / len(firsts) if len(firsts) >= tuning.HANDFUL else 0.0


def note_if_alike(model: Model, device: torch.device, cause: str = "") -> None:
    users = model.users(device)[spaced(model.data.n_users, SAMPLED_USERS, device)]
    if (share := commonest_share(users.top(1)[0][:, 0])) > tuning.MOST_ALIKE:
        log.warning(
            f"{share:.0%} of users get the same first item, so many will have no explanation. {cause}".strip()
        )
