"""Orders whole histories, so that removing them in that order sinks an item as early as can be.

The history goes in stages. Each takes what then does most for the item's lead over the rivals near it.
How much the rivals should count differs by user, so a few tactics are tried and the best path wins.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Goal
from cfrec_fast.ops import native
from cfrec_fast.ops.spans import Lists, Spans, pieces

_LEAST_CHANCE = torch.finfo(torch.float32).eps / 2


class _Tactic(NamedTuple):
    slot: int
    rival_share: float
    softness: float


Look = Callable[[_Tactic, Tensor], tuple[Tensor, Tensor]]
"""Given a mask of what is gone: what each interaction does for the item, and each user's `_standing`."""


def order_histories(goal: Goal, counterfactual: Counterfactual) -> tuple[Lists, Tensor]:
    """For each of the first `goal.k` items of each user: what is removable, in order, and falling weights."""
    users, histories = goal.users, Spans.packed(goal.users.spans.length)
    if users[users.positions[:1]].slopes(lambda scores, _: scores[:, 0]) is None:
        costs = 128 * (goal.k + tuning.ORDERING_RIVALS) * histories.length
        parts, source = pieces(costs, native.working_memory(users.device)), _by_summed_influence
    else:
        parts, source = tuple(own for own, _ in users.dense_pieces()), _by_gradients
    places = torch.cat([_places(part := goal[own], source(part, counterfactual)) for own in parts], 1)

    owners = histories.owners()
    slots, entries = ((places >= 0) & (goal.pool[owners, : goal.k].T >= 0)).nonzero().T
    rows, places = owners[entries] * goal.k + slots, places[slots, entries]
    lists = Spans.packed(rows.bincount(minlength=len(users) * goal.k))
    positions, weights = torch.empty_like(entries), torch.empty_like(entries, dtype=torch.float32)
    positions[lists.begin[rows] + places] = entries - histories.begin[owners[entries]]
    weights[lists.begin[rows] + places] = (1 - places / lists.length[rows]).float()
    return Lists(lists, positions), weights


def _places(goal: Goal, look: Look) -> Tensor:
    """[k, interactions]: each one's place in each item's ordering, or −1."""
    owners, best = goal.users.spans.owners(), []
    for slot in range(goal.k):
        paths = (_path(goal, look, _Tactic(slot, *each)) for each in tuning.ORDERING_TACTICS)
        places, standings = map(torch.stack, zip(*paths, strict=True))
        best.append(places.gather(0, standings.nan_to_num(torch.inf).argmin(0)[None, owners]))
    return torch.cat(best)


def _path(goal: Goal, look: Look, tactic: _Tactic) -> tuple[Tensor, Tensor]:
    spans, stages = goal.users.spans, tuning.ORDERING_STAGES
    owners = spans.owners()
    places, left = torch.full_like(owners, -1), torch.arange(len(owners), device=owners.device)
    if goal.removable is not None:
        left = left[goal.removable[spans.indices(owners)]]
    counts = owners[left].bincount(minlength=len(spans))
    done, total = torch.zeros_like(counts), torch.zeros_like(counts, dtype=torch.float32)
    for stage in range(1, stages + 1):
        slopes, standing = look(tactic, places >= 0)
        due, total = (counts * stage + stages - 1) // stages, total + standing.where(done < counts, 0)
        order, own = slopes[left].argsort(descending=True, stable=True), owners[left]
        place = torch.arange(len(left), device=left.device) - (Spans.packed(counts - done).begin - done)[own]
        places[left[order[own[order].argsort(stable=True)]]] = place.where(place < due[own], -1)
        left, done = left[places[left] < 0], due
    return places, total


def _height(scores: Tensor) -> Tensor:
    """How far each user's best item stands above their average one. −∞ stands for no item."""
    height = scores.amax(1) - scores.where(scores > -torch.inf, torch.nan).nanmean(1)
    return height.where(height > 0, 1.0)


def _standing(scores: Tensor, item: Tensor, height: Tensor) -> Tensor:
    """How well the item in that column of each row still does, by rank and by score."""
    of_item = scores.gather(1, item)
    rank = 1 + (scores > of_item).sum(1)
    by_rank = (1 / torch.log2(1 + rank) + 1 / (1 + (rank / tuning.ORDERING_LIST) ** 3)) / 2
    return by_rank + tuning.ORDERING_SCORE_SHARE * of_item[:, 0] / height


def _pulls(scores: Tensor, item: Tensor, tactic: _Tactic) -> Tensor:
    """The gradient of the item's soft lead by `scores`, which are overwritten."""
    if tactic.rival_share == 0:
        return scores.zero_().scatter_(1, item, 1.0)
    of_item, best = scores.gather(1, item), scores.topk(min(tuning.ORDERING_LIST, scores.shape[1])).values
    temperature = tactic.softness * (best[:, :1] - best).nan_to_num_(0, 0, 0).amax(1, keepdim=True)
    ahead = scores.sub_(of_item).div_(temperature).sigmoid_().nan_to_num_(0).scatter_(1, item, 0.0)
    # Once the item is far down, passing more rivals is worth less than lowering its score.
    share = tactic.rival_share / (1 + ((1 + ahead.sum(1, keepdim=True)) / tuning.ORDERING_FAR) ** 3)
    nearness = ahead.addcmul_(ahead, ahead, value=-1)
    return nearness.mul_(-share / nearness.sum(1, keepdim=True).clamp_(min=1e-30)).scatter_(1, item, 1.0)


def _by_gradients(goal: Goal, counterfactual: Counterfactual) -> Look:
    """Of the model itself, on what is left of each history."""
    users, histories = goal.users, Spans.packed(goal.users.spans.length)
    eligible = users.eligible_scores(goal.candidates)
    barred = torch.zeros_like(eligible).masked_fill_(~(eligible > -torch.inf), -torch.inf)
    # Probabilities crowd together near 1, where raising them all would pass for closing the gaps.
    are_chances = ((eligible - 0.5).abs_() <= 0.5).logical_or_(barred < 0).all(1, keepdim=True)
    height = _height(eligible)

    def look(tactic: _Tactic, gone: Tensor) -> tuple[Tensor, Tensor]:
        standing = torch.zeros_like(height)

        def objective(scores: Tensor, which: Tensor) -> Tensor:
            item, now = goal.pool[which, tactic.slot, None].clamp(min=0).long(), scores.detach()
            compared, slope = barred[which].add_(now), None
            standing[which] = _standing(compared, item, height[which])
            if tactic.rival_share and (chances := are_chances[which]).any():
                now = now.clamp(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
                slope, odds = now.addcmul(now, now, value=-1), barred[which].add_(now.logit_())
                if not chances.all():
                    slope, odds = slope.where(chances, 1.0), odds.where(chances, compared)
                compared = odds
            pulls = _pulls(compared, item, tactic)
            return torch.linalg.vecdot(scores, pulls if slope is None else pulls.div_(slope))

        slopes = users.without(Lists.of_mask(gone, histories)).slopes(objective)
        assert slopes is not None
        return slopes, standing

    return look


def _by_summed_influence(goal: Goal, counterfactual: Counterfactual) -> Look:
    """On the user's best items, as if single removals added up."""
    users, histories = goal.users, Spans.packed(goal.users.spans.length)
    pool, trained = users.top(goal.k + tuning.ORDERING_RIVALS, goal.candidates)
    pool[:, : goal.k] = goal.pool[:, : goal.k]  # Ties may fall otherwise in a longer list.
    width, flat = pool.shape[1], counterfactual.influence(users, pool).nan_to_num_(0, 0, 0)
    influence = torch.cat(
        [each.view(width, -1).T for each in flat.split((histories.length * width).tolist())]
    )
    height, owners = _height(trained), histories.owners()

    def look(tactic: _Tactic, gone: Tensor) -> tuple[Tensor, Tensor]:
        scores = trained - Lists.of_mask(gone, histories).spans.sums(influence[gone])
        item = torch.full_like(users.rows[:, None], tactic.slot)
        standing = _standing(scores, item, height)
        return _pulls(scores, item, tactic)[owners].mul_(influence).sum(1), standing

    return look
