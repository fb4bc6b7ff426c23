"""The counterfactual of any model: run it on the shorter history."""

from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Goal, Proposer, Trials
from cfrec_fast.models.users import UserBatch
from cfrec_fast.ops.spans import Lists, Spans


class Rescoring(Counterfactual):
    def proposer(self, goal: Goal) -> Proposer:
        return LazyGreedy(self, goal)

    def bytes_each(self, users: UserBatch, reach: int) -> Tensor:
        return (256 + 16 * reach) * users.spans.length


class LazyGreedy(Proposer):
    """Tries every single removal once, and at each later step only those that gained most when last tried."""

    prunes = True

    def __init__(self, counterfactual: Counterfactual, goal: Goal) -> None:
        super().__init__(goal)
        self.without, spans = counterfactual.without, goal.users.spans
        self.histories = Spans.packed(spans.length)
        self.gains = torch.full((spans.total,), torch.inf, device=goal.users.device)
        if goal.removable is not None:
            self.gains[~goal.removable[spans.indices()]] = -torch.inf

    def start(self) -> Trials:
        return self.confirm(Trials.empty(self.goal.users))

    def propose(self, current: Trials) -> Trials:
        own = self.histories[current.owner]
        self.gains[current.sets.within(own)] = -torch.inf
        parents = own.owners()
        places = own.indices(parents)
        order = self.gains[places].argsort(descending=True, stable=True)
        places = places[order[parents[order].argsort(stable=True)]]
        standing = torch.arange(len(places), device=places.device) - Spans.packed(own.length).begin[parents]
        gains = self.gains[places]
        tried = (gains == torch.inf) | ((standing < tuning.REFRESHED_REMOVALS) & (gains > -torch.inf))
        parents, places = parents[tried], places[tried]
        more = Lists.packed(torch.ones_like(places), places - own.begin[parents])
        return replace(current[parents].extended(more), state=(places,))

    def confirm(self, trials: Trials) -> Trials:
        goal = self.goal[trials.owner]
        focus = Lists.of_padded(goal.focus.clamp(min=0)[:, None])
        seen = self.without(goal.users, trials.sets).look(goal.rank + 1, goal.candidates, focus)
        lead, rounding = goal.lead(*seen)
        for places in trials.state:
            self.gains[places] = (lead - trials.lead).nan_to_num()
        return replace(trials, lead=lead, surplus=lead - goal.caution * rounding, state=())
