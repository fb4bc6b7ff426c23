"""Putting explanations to the test: take their sets away, retrain, and see what is recommended then."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.base import Model
from cfrec_fast.models.retraining import retrain_each
from cfrec_fast.models.rows import Rows
from cfrec_fast.models.users import Candidates, UserBatch
from cfrec_fast.ops.spans import Lists


class Seen(NamedTuple):
    """What one model recommends to the users of some claims."""

    first: Tensor
    lead: Tensor
    """Of the first item over the second."""
    item_rank: Tensor
    """From 0; at least the claim's `top_n` if the item is not in the top N."""
    passed: Tensor
    """Whether the replacement scores above the item."""


@dataclass(frozen=True)
class Claims:
    """Without its set, `replacement` is first; or, where `top_n` is not 0, `item` is out of the top N."""

    users: Tensor
    item: Tensor
    replacement: Tensor
    top_n: Tensor
    sets: Lists
    """Positions in the histories."""
    candidates: Candidates

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, which: Tensor) -> Self:
        return type(self)(*(part[which] for part in vars(self).values()))

    def interactions(self, data: Interactions) -> Tensor:
        return self.sets.within(Rows.of(data, self.users.device).by_user.spans[self.users])

    def look(self, users: UserBatch) -> Seen:
        """`users` has one for each claim."""
        pairs = Lists.of_padded(torch.stack([self.item, self.replacement], 1).clamp(min=0))
        top, scores, of_pairs = users.look(max([2, *self.top_n.tolist()]), self.candidates, pairs)
        old, new = of_pairs.view(-1, 2).T
        rank = (top != self.item[:, None]).cumprod(1).sum(1)
        return Seen(top[:, 0], scores[:, 0] - scores[:, 1], rank, new > old)

    def hold(self, seen: Seen) -> Tensor:
        kept = torch.where(
            self.top_n > 0,
            seen.item_rank >= self.top_n,
            (seen.first == self.replacement) & (seen.first != self.item),
        )
        return kept & (self.sets.length > 0)


def look_after_retraining(
    model: Model, claims: Claims, groups: Sequence[Tensor | None], protocol: str, steps: int | None
) -> list[Seen]:
    """For each group, what its users get without its sets. None is the placebo: all users, no removal."""
    members = [claims if group is None else claims[group] for group in groups]
    # A replay of the training with nothing removed would only give the same model again.
    control = _unrelated_interaction(model, claims) if protocol == "scratch" else claims.users[:0]
    removals = [
        control if group is None else own.interactions(model.data)
        for group, own in zip(groups, members, strict=True)
    ]
    return retrain_each(
        model,
        removals,
        lambda index, everyone: members[index].look(everyone[members[index].users]),
        protocol=protocol,
        steps=steps,
        device=claims.users.device,
    )


def _unrelated_interaction(model: Model, claims: Claims) -> Tensor:
    """The first interaction whose user and item no claim names, or else the nearest thing to it."""
    rows = Rows.of(model.data, claims.users.device)
    named = torch.isin(rows.by_user.others, torch.cat([claims.item, claims.replacement]))
    return (2 * torch.isin(rows.users, claims.users).int() + named).argmin()[None]


def after_retraining(
    model: Model,
    claims: Claims,
    groups: list[Tensor],
    *,
    protocol: str,
    steps: int | None = None,
    look: Callable[..., list[Seen]] = look_after_retraining,
) -> tuple[Seen, Seen]:
    """What each claim's user gets when its group's sets are taken away, and when nothing is (the placebo).

    Claims in no group keep the placebo's outcome.
    """
    placebo, *parts = look(model, claims, [None, *groups], protocol, steps)
    seen = Seen(*(column.clone() for column in placebo))
    for position, column in enumerate(seen if groups else ()):
        column[torch.cat(groups)] = torch.cat([part[position] for part in parts])
    return seen, placebo
