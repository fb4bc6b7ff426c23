"""A local search that needs only forward passes, and spends few of them.

Each round changes a user's set by a few promising steps, and runs the model on each. A set grows until it is
accepted. Then members are put back, and swapped for others, as long as smaller sets turn up. What is
promising is known from a gradient, or else from what each step gained when it was last tried.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Goal, Proposer, Trials
from cfrec_fast.models.users import UserBatch
from cfrec_fast.ops.spans import Lists, Spans, places_among
from cfrec_fast.ops.status import Status

_LEADERS_AT_ONCE = 1 << 21
_UNTRIED, _NO_SIZE = torch.inf, 1 << 30


class _State(NamedTuple):
    merit: Tensor
    """The lead against a blend of the rivals around the last place, so that a step must help many."""
    rivals: Tensor
    weights: Tensor
    step: Tensor
    """The position that was last removed or put back, which the next step leaves alone. −1 for several."""


class LazyGreedy(Proposer):
    prunes = True

    def __init__(self, counterfactual: Counterfactual, goal: Goal) -> None:
        super().__init__(goal)
        users, self.without, self.noise = goal.users, counterfactual.without, counterfactual.model.noise
        self.histories, self.sign = Spans.packed(users.spans.length), -1 if goal.targeted else 1
        self.gains = torch.full((2, users.spans.total), _UNTRIED, device=users.device)
        """In merit, of removing each interaction and of putting it back."""
        self.removable = torch.ones_like(self.gains[0], dtype=torch.bool)
        if goal.removable is not None:
            self.removable = goal.removable[users.spans.indices()]
        self.choices = self._count(self.removable)
        self.bound = goal.size_limit.minimum(self.choices)
        """The largest size that is still of use."""
        self.exhausted, self.misses, self.size = (torch.zeros_like(users.rows) for _ in range(3))
        """Up to what size every set was tried; swaps since the last success; the current size."""
        self.merit, self.shrinking = self.gains.new_zeros(len(users)), users.rows < 0
        self.least_leading = torch.full_like(users.rows, _NO_SIZE)
        """The least size of a set that may meet the goal, however narrowly."""

    def start(self) -> Trials:
        users = self.goal.users
        self.empty = self.confirm(Trials.empty(users, torch.full_like(users.rows, -1)))
        if (visible := users.visible()) is not None:
            self.status[self._count(visible & self.removable) == 0] = Status.impossible
        self.status[users.broken(self.goal.pool[:, 0] < 0)] = Status.failed
        return self.empty

    def propose(self, current: Trials) -> Trials:
        self.merit[current.owner], self.size[current.owner] = _State(*current.state).merit, current.size
        few = self.choices[current.owner] <= tuning.EXHAUSTED_CHOICES
        return Trials.joined([self._every_set(current[few]), *self._steps(current[~few])])

    def confirm(self, trials: Trials) -> Trials:
        size = max(1, _LEADERS_AT_ONCE // (self.goal.rank + tuning.RIVALS_BEHIND))
        parts = torch.arange(len(trials), device=trials.owner.device).split(size)
        return Trials.joined([self._scored(trials[which]) for which in parts])

    def following(self, trials: Trials, best: Trials) -> Trials:
        owner, size, state, limit = trials.owner, trials.size, _State(*trials.state), self.goal.size_limit
        gain, added = (state.merit - self.merit[owner]).nan_to_num(-1e30), size - self.size[owner]
        single = state.step >= 0
        self.gains[(added < 0).long()[single], (self.histories.begin[owner] + state.step)[single]] = gain[
            single
        ]
        doubtful = ~(trials.lead < -2 * self.noise)
        self.least_leading.scatter_reduce_(0, owner[doubtful], size[doubtful], "amin")

        improved = (best.surplus > 0) & (best.size <= self.bound)
        self.bound, self.misses = self.bound.where(~improved, best.size - 1), self.misses * ~improved
        rate = gain * added.abs() ** torch.where(gain > 0, -tuning.STRIDE_DISCOUNT, 1.0)
        # A set that was accepted in one leap waits, while single steps may still lead to a smaller one.
        is_open = (trials.surplus <= 0) & ((size < self.bound[owner]) | (best.surplus <= 0)[owner])
        is_open = is_open.where(~self.shrinking[owner], ~improved[owner]) & trials.lead.isfinite()
        current = trials[is_open].first_of_each(rate[is_open])
        resting = torch.zeros_like(improved).index_fill_(0, owner, True).index_fill_(0, current.owner, False)
        resting &= (best.surplus > 0) & (improved | ~self.shrinking)
        self.shrinking |= resting
        current = Trials.joined([current, best[resting]])

        owner, size = current.owner, current.size
        self.misses[owner] += (size >= self.bound[owner]) & ~(current.surplus > 0)
        at_limit = (self.misses > 0) | (self.exhausted >= limit)
        whole = self.choices.minimum(self.histories.length - 1)
        self.status[at_limit & (limit < whole) & (self.status == Status.none)] = Status.at_limit
        proved = (self.exhausted >= whole) & (self.least_leading == _NO_SIZE)
        self.status[proved & (self.status == Status.none)] = Status.impossible
        owner = owner[kept := (self.misses <= tuning.SWAPS)[owner] & (self.bound > self.exhausted)[owner]]
        last = self.bound[owner] == 1  # only single removals are left, so all of them are tried
        return Trials.joined([current[kept][~last], self.empty[owner[last]]])

    def smallest(self, best: Trials) -> Tensor:
        return (best.size <= self.exhausted + 1) & (best.size <= self.least_leading)

    def _count(self, marked: Tensor) -> Tensor:
        return self.histories.owners()[marked].bincount(minlength=len(self.histories))

    def _every_set(self, empty: Trials) -> Trials:
        own, width = self.histories[empty.owner], tuning.EXHAUSTED_CHOICES
        choices, _ = _highest(own, self.removable[own.indices()].float().log(), width)
        bits = torch.arange(1, 1 << width, device=choices.device)[:, None] >> own.length.new_tensor(
            range(width)
        )
        members = (bits & 1).bool()
        usable = ~(members & (choices[:, None] < 0)).any(2) & (
            members.sum(1) <= self.bound[empty.owner, None]
        )
        parents, subsets = usable.nonzero().T
        self.exhausted[empty.owner] = self.bound[empty.owner]
        return _stepped(empty, parents, choices[parents].where(members[subsets], -1))

    def _steps(self, current: Trials) -> list[Trials]:
        """Single steps, one stride over the most promising of them, and a sequence's latest items."""
        if len(current) == 0:
            return []
        owner, size, state = current.owner, current.size, _State(*current.state)
        own, here = self.histories[owner], self.without(self.goal.users[owner], current.sets)
        parents, member = own.owners(), current.sets.mask(own)
        places = own.indices(parents)
        positions, room = places - own.begin[parents], self.bound[owner] - size
        returning = (room <= 0) & (size > 0)
        free, recency = self.removable[places] & ~member, here.recency()
        free = free if recency is None else free & (recency > 0)
        allowed = member.where(returning[parents], free) & (positions != state.step[parents])

        if (slopes := self._slopes(here, current)) is None:
            gains, count, whole = self.gains[member.long(), places], tuning.REFRESHED_STEPS, size == 0
        else:
            gains, count, whole = slopes.where(member, -slopes), tuning.SCREENED_STEPS, self.bound[owner] == 1
            gains = gains.masked_fill(whole[parents], _UNTRIED)
        self.exhausted[owner[whole]] = 1
        untried = allowed & (gains == _UNTRIED)
        best, gains = _highest(own, gains.where(allowed & ~untried, -torch.inf), tuning.LONGEST_STRIDE)
        rows, columns = (best[:, :count] >= 0).nonzero().T
        singles = torch.cat([positions[untried], best[rows, columns]])
        steps = [_stepped(current, torch.cat([parents[untried], rows]), singles[:, None])]

        # As many steps as should use up a share of the distance to the goal, from either side.
        spent = gains.where(~returning[:, None], -gains).clamp(min=0).cumsum(1)
        within = (spent < tuning.STRIDE * current.lead.abs()[:, None]) & ((gains > 0) | returning[:, None])
        most = (size - 1).where(current.surplus > 0, room)
        steps.append(_prefixes(current, best, within.sum(1).minimum(most)[:, None]))
        if recency is not None:  # removing the latest item is of little use if the one before says the same
            latest, _ = _highest(own, recency.float().where(free, -torch.inf), max(tuning.FIRST_SUFFIXES))
            lengths = size.new_tensor(tuning.FIRST_SUFFIXES).expand(len(size), -1)
            reach = room.where(size == 0, room.clamp(max=tuning.LATER_SUFFIX))
            steps.append(_prefixes(current, latest, lengths * (lengths <= reach[:, None])))
        return steps

    def _slopes(self, here: UserBatch, current: Trials) -> Tensor | None:
        state, focus = _State(*current.state), self.goal.focus[current.owner].long()[:, None]

        def merit(scores: Tensor, which: Tensor) -> Tensor:
            rivals = scores.gather(1, state.rivals[which].long().clamp(min=0)) * state.weights[which]
            return self.sign * (rivals.sum(1) - scores.gather(1, focus[which])[:, 0])

        return here.slopes(merit)

    def _scored(self, trials: Trials) -> Trials:
        goal = self.goal[trials.owner]
        focus, rank = goal.focus.clamp(min=0)[:, None], goal.rank
        users = self.without(goal.users, trials.sets)
        leaders, scores, own = users.look(
            rank + tuning.RIVALS_BEHIND, goal.candidates, Lists.of_padded(focus)
        )
        lead, rounding = goal.lead(leaders, scores, own)

        near = slice(max(0, rank - tuning.RIVALS_BEHIND), None)
        rivals, leads = leaders[:, near], self.sign * (scores[:, near] - own[:, None])
        leads = leads.where((rivals >= 0) & (rivals != focus), torch.nan)
        spread = (leads - leads.nanmean(1, keepdim=True)).square().nanmean(1).sqrt()
        width = tuning.BLEND_OF_GAP * (-lead).clamp(min=0) + tuning.BLEND_OF_SPREAD * spread
        apart = (leads - lead[:, None]) / width.clamp(min=1e-30)[:, None]
        weights = (apart.sigmoid() * (-apart).sigmoid()).nan_to_num()
        weights /= weights.sum(1, keepdim=True)
        merit = (leads.nan_to_num() * weights).sum(1).where(lead.isfinite(), lead)

        lead = lead - self.noise
        surplus = lead - goal.caution * rounding
        return replace(trials, lead=lead, surplus=surplus, state=(merit, rivals, weights, trials.state[-1]))


def _highest(spans: Spans, values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """[spans, count]: the positions of each one's highest values above −∞, and those. Then −1 and −∞."""
    kept = (values > -torch.inf).nonzero()[:, 0]
    kept = kept[values[kept].argsort(descending=True, stable=True)]
    owners, order = spans.owners()[kept].sort(stable=True)
    columns = places_among(owners)
    kept, owners, columns = (each[columns < count] for each in (kept[order], owners, columns))
    positions, best = kept.new_full((len(spans), count), -1), values.new_full((len(spans), count), -torch.inf)
    positions[owners, columns] = kept - Spans.packed(spans.length).begin[owners]
    best[owners, columns] = values[kept]
    return positions, best


def _prefixes(current: Trials, positions: Tensor, lengths: Tensor) -> Trials:
    """Takes the first steps of each row together, for each of its `lengths` that is 2 or more."""
    parents, columns = ((lengths > 1) & (lengths <= (positions >= 0).sum(1, keepdim=True))).nonzero().T
    taken = torch.arange(positions.shape[1], device=positions.device) < lengths[parents, columns, None]
    return _stepped(current, parents, positions[parents].where(taken, -1))


def _stepped(current: Trials, parents: Tensor, steps: Tensor) -> Trials:
    """Each parent with a row of positions put back, if they are in its set, or else removed. −1 is none."""
    trials, steps = replace(current, state=())[parents], steps.int()
    same = trials.removed[:, :, None] == steps[:, None]
    both = torch.cat([trials.removed.masked_fill(same.any(2), -1), steps.masked_fill(same.any(1), -1)], 1)
    removed = both.gather(1, (both < 0).byte().argsort(dim=1, stable=True))
    step = steps.amax(1).where((steps >= 0).sum(1) == 1, -1).long()
    return replace(trials, removed=removed[:, (removed >= 0).any(0)], state=(step,))
