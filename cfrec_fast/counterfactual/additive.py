"""The counterfactuals of item-item models: subtract rows of the weights. The whole search is a kernel."""

from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Found, Goal
from cfrec_fast.models.history.additive import AdditiveBatch
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.reasons import Named, Stakes
from cfrec_fast.ops.records import altered
from cfrec_fast.ops.signature import call
from cfrec_fast.ops.spans import Lists, Spans
from cfrec_fast.ops.status import Status


class Additive(Counterfactual):
    """Gains add up exactly, so the search can prove that a set is smallest, or that there is none."""

    def start(self, users: AdditiveBatch) -> AdditiveBatch:
        return altered(users.summed(), refits=self.claim == "retrained")

    def without(self, users: AdditiveBatch, sets: Lists) -> AdditiveBatch:
        return altered(users, removed=sets, refits=self.claim == "retrained")

    def bytes_each(self, users: AdditiveBatch, reach: int) -> Tensor:
        return super().bytes_each(users, reach) + (0 if users.matrix.is_sparse else 4 * users.matrix.count)

    def kernel_search(self, goal: Goal) -> Found:
        assert isinstance(goal.users, AdditiveBatch)
        users, caution = self.start(goal.users), max(goal.caution, 1.0)
        answers, proved = Answers.unwritten(users.spans, goal.max_size), users.rows.bool()
        is_first = goal.rank == 1 and not goal.targeted
        pool = (
            goal.pool if is_first else users.top(goal.rank + tuning.ADDITIVE_BEYOND_LIST, goal.candidates)[0]
        )
        call(
            "item_search",
            **users.arguments(goal.candidates),
            **answers.arguments,
            removable=goal.removable,
            pool=pool.contiguous(),
            focus=goal.focus.clamp(min=0).contiguous(),
            depth=users.matrix.depth,
            need=goal.rank,
            targeted=goal.targeted,
            subsets=tuning.ADDITIVE_SUBSETS,
            rounding=caution * tuning.ADDITIVE_ROUNDING,
            bend=caution * tuning.EASE_BEND,
            largest_diagonal=users.matrix.largest_diagonal if users.refits else 0.0,
            proved=proved,
        )
        answers.status.masked_fill_(proved & (answers.size == 0), Status.impossible)
        return Found(answers, answers.lead, smallest=proved)

    def kernel_reasons(self, goal: Goal) -> tuple[Named, Stakes] | None:
        assert isinstance(goal.users, AdditiveBatch)
        if goal.users.matrix.is_sparse:
            return None
        users = self.start(goal.users)
        named, stakes = (
            Named.empty(users.spans, goal.k, goal.max_size),
            Stakes.none(len(users), goal.k, users.device),
        )
        call(
            "item_reasons",
            **users.arguments(),
            **named._asdict(),
            **stakes._asdict(),
            removable=goal.removable,
            pool=goal.pool,
            rounding=tuning.REASONS_ROUNDING,
        )
        return named, stakes

    def influence(self, users: AdditiveBatch, items: Tensor) -> Tensor:
        """Exact for each interaction alone."""
        users, start = (
            altered(users, refits=self.claim == "retrained"),
            Spans.packed(users.spans.length).begin,
        )
        falls = users.values.new_empty(users.spans.total * items.shape[1])
        call(
            "item_influence",
            **users.arguments(),
            items=items.int().contiguous(),
            start=start,
            influence=falls,
        )
        return falls


class RankTwoRefit(Additive):
    """EASE fitted again, exactly: changing one user's row changes XᵀX by rank two."""

    claim = "retrained"
