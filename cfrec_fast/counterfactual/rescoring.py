"""The counterfactual of any model: run it on the shorter history."""

from torch import Tensor

from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Goal, Proposer
from cfrec_fast.counterfactual.lazy_greedy import LazyGreedy
from cfrec_fast.models.users import UserBatch


class Rescoring(Counterfactual):
    def proposer(self, goal: Goal) -> Proposer:
        return LazyGreedy(self, goal)

    def bytes_each(self, users: UserBatch, reach: int) -> Tensor:
        return (1024 + 16 * reach) * users.spans.length
