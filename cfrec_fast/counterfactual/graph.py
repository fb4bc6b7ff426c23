"""LightGCN's counterfactual: the user's own sum proposes, and propagating the change confirms."""

from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Goal, Proposer, Trials
from cfrec_fast.models.graph.users import GraphBatch
from cfrec_fast.models.users import UserBatch
from cfrec_fast.ops.spans import Lists, Spans
from cfrec_fast.ops.status import Status

_BYTES_OF_TRIALS = 1 << 15


class Propagation(Counterfactual):
    def proposer(self, goal: Goal) -> Proposer:
        return OwnSum(goal)

    def pool_size(self, reach: int) -> int:
        return reach + tuning.GRAPH_RIVALS

    def bytes_each(self, users: UserBatch, reach: int) -> Tensor:
        return _BYTES_OF_TRIALS + (32 + 8 * reach) * users.spans.length


class OwnSum(Proposer):
    """Orders the history with all other nodes held fixed, and tries prefixes near the one that seems enough.

    A trial's state is the exact scores of the pool, from which the next round starts.
    """

    rounds = tuning.GRAPH_ROUNDS
    prunes = True

    def __init__(self, goal: Goal) -> None:
        super().__init__(goal)
        assert isinstance(goal.users, GraphBatch)
        self.users = goal.users
        self.focus = (goal.pool == goal.focus[:, None]).byte().argmax(1)

    def start(self) -> Trials:
        return Trials.empty(self.users, self.users.scores(self.goal.pool))

    def propose(self, current: Trials) -> Trials:
        goal, users = self.goal, self.users[current.owner]
        limit = goal.size_limit[current.owner]
        room = limit - current.size
        order, enough = users.graph.removal_order(
            users.spans,
            int(room.max()),
            user=users.nodes,
            items=users.items,
            values=users.values if users.reads_values else None,
            joins=users.joins,
            removable=goal.removable,
            removed=current.removed.contiguous(),
            pool=goal.pool[current.owner],
            scores=current.state[0].nan_to_num(0, 0, 0),
            focus=self.focus[current.owner],
            need=goal.rank,
            targeted=goal.targeted,
            room=room,
            reach=tuning.GRAPH_REACH,
        )
        planned = (order >= 0).sum(1)
        self.status[current.owner[(enough == room) & (limit < users.spans.length - 1)]] = Status.at_limit
        factors, steps = torch.tensor(tuning.GRAPH_PREFIXES, device=users.device).T
        sizes = (
            (enough[:, None] * factors + steps).long().clamp(min=0).minimum(planned[:, None]).sort().values
        )
        parents, places = (sizes.diff(prepend=torch.zeros_like(sizes[:, :1])) > 0).nonzero().T
        prefixes = Lists(Spans(parents * order.shape[1], sizes[parents, places]), order.flatten())
        return current[parents].extended(prefixes)

    def confirm(self, trials: Trials) -> Trials:
        goal, pool = self.goal, self.goal.pool[trials.owner]
        after = self.users[trials.owner].without(trials.sets)
        scores, focus = after.scores(pool), self.focus[trials.owner, None]
        bar = scores.scatter(1, focus, -torch.inf).topk(goal.rank).values[:, -1]
        lead = (scores.gather(1, focus)[:, 0] - bar) * (1 if goal.targeted else -1)
        rounding = tuning.GRAPH_ROUNDING * after.amplification() * scores.nan_to_num(0, 0, 0).abs().amax(1)
        return replace(trials, lead=lead, surplus=lead - goal.caution * rounding, state=(scores,))
