"""Orders whole histories, so that removing them in that order sinks an item as early as can be.

The history goes in stages. Each takes what then does most for a blend of the item's soft rank and its score.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Goal
from cfrec_fast.ops import native
from cfrec_fast.ops.spans import Lists, Spans, pieces

Slopes = Callable[[int, Tensor], Tensor]
"""From a slot of the pool and a mask of what is gone, to what each interaction does for that slot's item."""


def order_histories(goal: Goal, counterfactual: Counterfactual) -> tuple[Lists, Tensor]:
    """For each of the first `goal.k` items of each user: what is removable, in order, and falling weights."""
    users, histories = goal.users, Spans.packed(goal.users.spans.length)
    stages = torch.empty(goal.k, histories.total, dtype=torch.int64, device=users.device)
    first = users[users.positions[:1]]
    if first.slopes(lambda scores, _: scores[:, 0]) is None:
        costs = 16 * (goal.k + tuning.ORDERING_RIVALS) * histories.length
        parts, source = pieces(costs, native.working_memory(users.device) / 8), _summed_influence
    else:
        parts, source = tuple(own for own, _ in users.dense_pieces()), _gradients
    for own in parts:
        part = goal[own]
        slopes = source(part, counterfactual)
        stages[:, histories[own].indices()] = torch.stack(
            [_in_stages(part, slot, slopes) for slot in range(goal.k)]
        )

    owners = histories.owners()
    slots, entries = ((stages >= 0) & (goal.pool[owners, : goal.k].T >= 0)).nonzero().T
    rows, places = owners[entries] * goal.k + slots, stages[slots, entries]
    lists = Spans.packed(rows.bincount(minlength=len(users) * goal.k))
    positions, weights = torch.empty_like(entries), torch.empty_like(entries, dtype=torch.float32)
    positions[lists.begin[rows] + places] = entries - histories.begin[owners[entries]]
    weights[lists.begin[rows] + places] = (1 - places / lists.length[rows]).float()
    return Lists(lists, positions), weights


def _in_stages(goal: Goal, slot: int, slopes: Slopes) -> Tensor:
    """Each interaction's place in its ordering, or −1."""
    spans = goal.users.spans
    owners = spans.owners()
    places = torch.full_like(owners, -1)
    left = torch.arange(len(owners), device=owners.device)
    if goal.removable is not None:
        left = left[goal.removable[spans.indices(owners)]]
    counts = owners[left].bincount(minlength=len(spans))
    done = torch.zeros_like(counts)
    for stage in range(1, tuning.ORDERING_STAGES + 1):
        due = (counts.double() * (stage / tuning.ORDERING_STAGES) ** tuning.ORDERING_PACE).ceil().long()
        if torch.equal(due, done):
            continue
        order = slopes(slot, places >= 0)[left].argsort(descending=True, stable=True)
        ranked, own = left[order[owners[left[order]].argsort(stable=True)]], owners[left]
        place = torch.arange(len(left), device=left.device) - (Spans.packed(counts - done).begin - done)[own]
        places[ranked] = place.where(place < due[own], -1)
        left, done = left[places[left] < 0], due
    return places


@dataclass(frozen=True)
class _Scales:
    """For each user, in scores."""

    temperature: Tensor
    height: Tensor

    @classmethod
    def of(cls, best: Tensor) -> "_Scales":
        """From the scores of the user's best items, and −∞ past the last."""
        depths = (best[:, :1] - best).nan_to_num(0, 0, 0)
        near, far = (depths[:, :count].amax(1, keepdim=True) for count in (tuning.ORDERING_NEAR, None))
        near, far = (each.where(each > 0, 1.0) for each in (near, far))
        return cls(tuning.ORDERING_TEMPERATURE * near, far)

    def pulls(self, rivals: Tensor, of_item: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        """The objective's gradient by the rivals' scores, which are −∞ for no rival, and by the item's."""
        temperature = self.temperature[which]
        ahead = (rivals - of_item).div_(temperature).sigmoid_().nan_to_num_(0)
        rank = 1 + ahead.sum(1, keepdim=True)
        pulls = ahead.addcmul_(ahead, ahead, value=-1).div_(-temperature * rank**tuning.ORDERING_RANK_POWER)
        return pulls, tuning.ORDERING_SCORE_SHARE / self.height[which] - pulls.sum(1, keepdim=True)


def _gradients(goal: Goal, counterfactual: Counterfactual) -> Slopes:
    """Of the model itself, on what is left of each history."""
    users, histories = goal.users, Spans.packed(goal.users.spans.length)
    eligible = users.eligible_scores(goal.candidates)
    scales = _Scales.of(eligible.topk(min(tuning.ORDERING_RIVALS, eligible.shape[1])).values)
    barred = torch.zeros_like(eligible).masked_fill_(~(eligible > -torch.inf), -torch.inf)

    def slopes(slot: int, gone: Tensor) -> Tensor:
        def objective(scores: Tensor, which: Tensor) -> Tensor:
            item, now = goal.pool[which, slot, None].clamp(min=0).long(), scores.detach()
            rivals = barred[which].add_(now).scatter_(1, item, -torch.inf)
            pulls, on_item = scales.pulls(rivals, now.gather(1, item), which)
            return (scores * pulls.scatter_(1, item, on_item)).sum(1)

        found = users.without(Lists.of_mask(gone, histories)).slopes(objective)
        assert found is not None
        return found

    return slopes


def _summed_influence(goal: Goal, counterfactual: Counterfactual) -> Slopes:
    """Of the user's best items, as if single removals added up."""
    users, histories = goal.users, Spans.packed(goal.users.spans.length)
    pool, trained = users.top(goal.k + tuning.ORDERING_RIVALS, goal.candidates)
    pool[:, : goal.k], width = (
        goal.pool[:, : goal.k],
        pool.shape[1],
    )  # Ties may fall otherwise in a longer list.
    blocks = (
        counterfactual.influence(users, pool).nan_to_num_(0, 0, 0).split((histories.length * width).tolist())
    )
    influence = torch.cat([block.view(width, -1).T for block in blocks])
    scales, owners = _Scales.of(trained), histories.owners()

    def slopes(slot: int, gone: Tensor) -> Tensor:
        scores = trained - Lists.of_mask(gone, histories).spans.sums(influence[gone])
        of_item = scores[:, slot, None].clone()
        scores[:, slot] = -torch.inf
        pulls, pulls[:, slot, None] = scales.pulls(scores, of_item, users.positions)
        return pulls[owners].mul_(influence).sum(1)

    return slopes
