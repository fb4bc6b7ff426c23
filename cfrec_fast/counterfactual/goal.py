"""What a set has to achieve, and the forms in which a counterfactual answers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.users import Candidates, UserBatch
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.spans import Lists, places_among
from cfrec_fast.ops.status import Status


@dataclass
class Goal:
    """One of three things, for each of a batch of users:

    - by default, another item comes first. A search that is not exact tries those in slots 1 to k − 1;
    - if `targeted`, the item in slot 1 comes first;
    - with a `subject`, the item in that slot leaves the top k.
    """

    users: UserBatch
    candidates: Candidates
    removable: Tensor | None
    """A bool for each of all interactions."""
    pool: Tensor
    """int32 [users, slots]: the best items, best first but for a target, and −1 past the last."""
    k: int
    max_size: int
    caution: float
    """A factor on the margin by which a set has to win."""
    subject: Tensor | None = None
    targeted: bool = False

    def __getitem__(self, which: Tensor) -> Self:
        users, subject = self.users[which], None if self.subject is None else self.subject[which]
        return replace(
            self, users=users, candidates=self.candidates[which], pool=self.pool[which], subject=subject
        )

    @property
    def rank(self) -> int:
        """The length of the list in question."""
        return 1 if self.subject is None else self.k

    @property
    def item(self) -> Tensor:
        """The item that is explained."""
        if self.subject is None:
            return self.pool.select(1, 0)
        return self.pool.gather(1, self.subject.long()[:, None])[:, 0]

    @property
    def focus(self) -> Tensor:
        """The item that has to move: the target, or else the one that is explained."""
        return self.pool[:, 1] if self.targeted else self.item

    @property
    def size_limit(self) -> Tensor:
        """The whole history is never removed."""
        return (self.users.spans.length - 1).clamp(0, self.max_size)

    def lead(self, leaders: Tensor, scores: Tensor, of_focus: Tensor) -> tuple[Tensor, Tensor]:
        """By how much a ranking of `rank` + 1 items meets the goal, and how much of that may be rounding."""
        bar = scores.where(leaders != self.focus[:, None], -torch.inf).topk(self.rank).values[:, -1]
        lead = of_focus - bar if self.targeted else bar - of_focus
        return lead, tuning.ROUNDING * torch.maximum(scores[:, 0].abs(), of_focus.nan_to_num(neginf=0).abs())


class Found(NamedTuple):
    answers: Answers
    surplus: Tensor
    """By how much each lead exceeds its margin."""
    after: UserBatch | None = None
    """The estimate of the users without their sets. An exact counterfactual is asked instead."""
    smallest: Tensor | None = None
    """Where it is proved that no smaller set exists."""
    change: Tensor | None = None
    """How far an estimate says that each set moves the gap. Its error grows with that."""


@dataclass(frozen=True)
class Trials:
    """Sets that are tried, any number for each user."""

    owner: Tensor
    """The user's position in the goal."""
    removed: Tensor
    """int32 [trials, width]: positions in the history, and −1 past the last."""
    slot: Tensor
    """Where the replacement stands in the pool, for a search that is not exact."""
    lead: Tensor
    surplus: Tensor
    """Above zero once the set is accepted."""
    state: tuple[Tensor, ...] = ()
    """Whatever else the proposer keeps for each."""

    @classmethod
    def empty(cls, users: UserBatch, *state: Tensor) -> Self:
        slot = torch.zeros_like(users.rows, dtype=torch.int32)
        lead = torch.full_like(slot, -torch.inf, dtype=torch.float32)
        return cls(users.positions, slot.new_empty(len(users), 0), slot, lead, lead.clone(), state)

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, which: Tensor) -> "Trials":
        which = which.nonzero().view(-1) if which.dtype == torch.bool else which
        columns = (self.owner, self.removed, self.slot, self.lead, self.surplus, *self.state)
        owner, removed, slot, lead, surplus, *state = [each.index_select(0, which) for each in columns]
        return Trials(owner, removed, slot, lead, surplus, tuple(state))

    @classmethod
    def joined(cls, parts: list["Trials"]) -> "Trials":
        width = max(part.removed.shape[1] for part in parts)
        columns = ((p.owner, p.padded(width), p.slot, p.lead, p.surplus, *p.state) for p in parts)
        owner, removed, slot, lead, surplus, *state = map(torch.cat, zip(*columns, strict=True))
        return cls(owner, removed, slot, lead, surplus, tuple(state))

    def padded(self, width: int) -> Tensor:
        return torch.nn.functional.pad(self.removed, (0, max(0, width - self.removed.shape[1])), value=-1)

    def first_of_each(self, *merits: Tensor) -> "Trials":
        """For each user the set of the highest merit. A tie goes to the next merit, and then to the first."""
        order = torch.arange(len(self), device=self.owner.device)
        for key in (*reversed(merits), -self.owner):
            order = order[key[order].argsort(descending=True, stable=True)]
        return self[order[self.owner[order].diff(prepend=order.new_full((1,), -1)) > 0]]

    def best_of_each(self) -> "Trials":
        """Each user's smallest accepted set, or else the closest, of those that lead if any does."""
        tier = self.size.where(self.surplus > 0, self.removed.shape[1] + 2 - (self.lead > 0).long())
        return self.first_of_each(-tier, self.surplus.nan_to_num(-torch.inf))

    @property
    def sets(self) -> Lists:
        return Lists.of_padded(self.removed)

    @property
    def size(self) -> Tensor:
        return (self.removed >= 0).sum(1)

    def extended(self, more: Lists) -> Self:
        owners, positions = more.entries()
        places = places_among(owners)
        size = self.size
        width = int((size + more.length).max()) if len(self) else 0
        removed = self.padded(width)
        removed[owners, size[owners] + places] = positions.int()
        return replace(self, removed=removed)


class Proposer(ABC):
    """A counterfactual's part in the shared search loop (explain/loop.py), for one goal."""

    rounds: int = 2**31
    prunes: bool = False
    """Whether confirming is cheap enough to try each accepted set without each of its members."""

    def __init__(self, goal: Goal) -> None:
        self.goal = goal
        self.status = torch.full_like(goal.users.rows, Status.none, dtype=torch.int8)
        """What to report for a user who gets no set."""

    @abstractmethod
    def start(self) -> Trials:
        """The empty set of each user."""

    @abstractmethod
    def propose(self, current: Trials) -> Trials:
        """Other sets that look promising, within the size limit, from one set for each of some users."""

    @abstractmethod
    def confirm(self, trials: Trials) -> Trials:
        """The same with their leads and surpluses."""

    def change(self, best: Trials) -> Tensor | None:
        """See `Found.change`."""
        return None

    def following(self, trials: Trials, best: Trials) -> Trials:
        """The set that each user goes on from, if any. `best` has every user's best one so far."""
        current, goal = trials.best_of_each(), self.goal
        full = current.size >= goal.size_limit[current.owner]
        cut_short = (goal.size_limit < goal.users.spans.length - 1)[current.owner]
        self.status[current.owner[full & cut_short]] = Status.at_limit
        return current[~(current.surplus > 0) & ~full]

    def smallest(self, best: Trials) -> Tensor | None:
        """See `Found.smallest`."""
        return None

    def after(self, best: Trials) -> UserBatch | None:
        """See `Found.after`. `best` has one set for each user."""
        return None
