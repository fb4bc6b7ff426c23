"""Which users share a retraining."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from cfrec_fast.explain.claims import Claims
from cfrec_fast.models.users import UserBatch

_WATCHED_ITEMS = 10


def share_out(claims: Claims, size: int, users: UserBatch) -> list[Tensor]:
    """Groups of claims with `size` different sets each. Claims about the same set stay together."""
    if len(claims.users.unique()) == len(claims):
        return _share_out_distinct(claims, size, users)
    twins: dict[frozenset[int], list[int]] = {}
    for position, own in enumerate(claims.interactions(users.data).cpu().split(claims.sets.length.tolist())):
        twins.setdefault(frozenset(own.tolist()), []).append(position)
    families = [torch.tensor(positions, device=claims.users.device) for positions in twins.values()]
    firsts = torch.stack([family[0] for family in families])
    groups = _share_out_distinct(claims[firsts], size, users[firsts])
    return [torch.cat([families[member] for member in group.tolist()]) for group in groups]


def _share_out_distinct(claims: Claims, size: int, users: UserBatch) -> list[Tensor]:
    """Share out the claims with a set, keeping apart those where one's set is high on the other's list."""
    with_set = claims.sets.length.nonzero()
    if size == 1:
        return list(with_set)
    claims, users = claims[with_set[:, 0]], users[with_set[:, 0]]
    watched = users.top(_WATCHED_ITEMS, claims.candidates)[0].tolist()
    removed = (
        users.items[claims.interactions(users.data)].cpu().split(claims.sets.length.tolist())
        if len(claims)
        else ()
    )
    groups: list[_Group] = [_Group() for _ in range(-(-len(claims) // size))]
    unfilled = list(groups)
    for position, user, watches, removes in zip(
        with_set[:, 0].tolist(), claims.users.tolist(), watched, removed, strict=True
    ):
        own = removes.tolist()
        possible = [group for group in unfilled[:64] if user not in group.users]
        if not possible:
            possible = [_Group()]
            groups += possible
            unfilled += possible
        chosen = min(possible, key=lambda group: (group.clashes(watches, own), len(group.members)))
        chosen.add(position, user, watches, own)
        if len(chosen.members) == size:
            unfilled.remove(chosen)
    return [torch.tensor(group.members, device=with_set.device) for group in groups if group.members]


@dataclass(eq=False)
class _Group:
    members: list[int] = field(default_factory=list)
    users: set[int] = field(default_factory=set)
    watched: set[int] = field(default_factory=set)
    removed: set[int] = field(default_factory=set)

    def clashes(self, watched: list[int], removed: list[int]) -> int:
        return len(self.removed.intersection(watched)) + len(self.watched.intersection(removed))

    def add(self, position: int, user: int, watched: list[int], removed: list[int]) -> None:
        self.members.append(position)
        self.users.add(user)
        self.watched.update(watched)
        self.removed.update(removed)
