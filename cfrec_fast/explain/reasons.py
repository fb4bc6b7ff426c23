"""Reasons: for each item of a user's list, what does most for it, and whether it needs that to stay."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.goal import Goal
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.explain.ordering import order_histories
from cfrec_fast.explain.question import Question
from cfrec_fast.models.audience import Audience
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.ops import native
from cfrec_fast.ops.reasons import Stakes, strongest
from cfrec_fast.ops.spans import Lists, pieces
from cfrec_fast.results.narrator import Narrator


class Support(NamedTuple):
    items: Tensor
    """int32 [users, n], and −1 past the last."""
    sets: Lists
    """For each of those in turn: positions in the history, most important first."""
    weights: Tensor
    """Beside `sets.values`."""
    stakes: Stakes


class Liked:
    """What may be named where the caller does not say."""

    def __init__(self, data: Interactions, device: torch.device) -> None:
        self.above = Narrator(data).scale.liked_above
        self.trained = as_tensor(self._holds(data.values), device)

    def _holds(self, values: np.ndarray) -> np.ndarray:
        return ~(values <= self.above)  # A history without ratings has NaN.

    def unless(self, removable: Any, audience: Audience) -> Tensor | None:
        if removable is not None and not isinstance(removable, Mapping):
            return audience.removable(removable)
        liked = audience.removable(self._holds) if audience.has_histories else self.trained
        if removable is None:
            return liked
        mask, unsaid = audience.removable(removable), [each is None for each in audience.entries(removable)]
        assert mask is not None and liked is not None
        own = audience.batch.spans[torch.tensor(unsaid, dtype=torch.bool, device=audience.device)].indices()
        return mask.index_put_((own,), liked[own])


def find_reasons(
    question: Question, counterfactual: Counterfactual, size: int | None, caution: float
) -> Support:
    users, n = question.users, question.top_n or 1
    pool, _ = users.top(max(counterfactual.pool_size(n), n + tuning.POOL_BEYOND_LIST), question.candidates)
    longest = max(1, int(users.spans.length.max())) if len(users) else 1
    goal = Goal(
        users, question.candidates, question.removable, pool, n, min(size or longest, longest), caution
    )
    width = 1 if size is None else goal.max_size
    costs = n * (8 * width + (64 if size is None else 4) * users.spans.length)
    parts = pieces(costs, native.working_memory(users.device))
    found = [_support(goal if len(parts) == 1 else goal[own], counterfactual, size is None) for own in parts]
    if counterfactual.error_model(goal).get("curve", True) is None:  # Nothing could retrain to check a claim.
        for each in found:
            each.stakes.surplus.clamp_(max=0)
    if len(found) == 1:
        return found[0]
    lengths, positions, weights, surplus, entering = map(torch.cat, zip(*map(_packed, found), strict=True))
    return Support(pool[:, :n], Lists.packed(lengths, positions), weights, Stakes(surplus, entering))


def _packed(part: Support) -> tuple[Tensor, ...]:
    own = part.sets.spans.indices()
    return part.sets.length, part.sets.values[own], part.weights[own], *part.stakes


def _support(goal: Goal, counterfactual: Counterfactual, whole: bool) -> Support:
    users, items = goal.users, goal.pool[:, : goal.k].contiguous()
    if len(users) == 0:
        return Support(
            items,
            Lists.of_padded(items),
            torch.empty_like(items).flatten().float(),
            Stakes.none(0, goal.k, users.device),
        )
    if whole:
        sets, weights = order_histories(goal, counterfactual)
        return Support(items, sets, weights, _stakes(goal, counterfactual, sets))
    if found := counterfactual.kernel_reasons(goal):
        named, (surplus, slots) = found
        stakes = Stakes(surplus, goal.pool.gather(1, slots.long()))
        return Support(items, named.sets, named.falls.flatten(), stakes)
    influence = counterfactual.influence(users, items)
    named = strongest(influence, users.spans, goal.removable, goal.k, goal.max_size)
    stakes = _stakes(goal, counterfactual, named.sets)
    if not influence.sum().isfinite():
        blocks = replace(users.spans, length=users.spans.length * goal.k)
        stakes.surplus[~blocks.sums(influence).isfinite()] = torch.nan
    return Support(items, named.sets, named.falls.flatten(), stakes)


def _stakes(goal: Goal, counterfactual: Counterfactual, sets: Lists) -> Stakes:
    """As in a search, a set must leave some of the history, and some item must be left to enter."""
    n, lengths = goal.k, goal.users.spans.length
    stakes, sizes = Stakes.none(len(lengths), n, lengths.device), sets.length.view(-1, n)
    owners, slots = ((sizes > 0) & (sizes < lengths[:, None]) & (goal.pool[:, n, None] >= 0)).nonzero().T
    if len(owners) == 0:
        return stakes
    before = goal.users.scores(goal.pool[:, : n + 1])
    costs = counterfactual.bytes_each(goal.users, 1) + 64 * lengths + 16 * n * n
    if goal.candidates.own is not None:
        costs = costs + 64 * goal.candidates.own.length
    for own in pieces(costs[owners], native.working_memory(lengths.device)):
        owner, slot = owners[own], slots[own]
        rows, removed = replace(goal[owner], subject=slot), sets[owner * n + slot]
        after = counterfactual.without(rows.users, removed)
        leaders, scores, of_item = after.look(n + 1, rows.candidates, Lists.of_padded(rows.item[:, None]))
        lead, rounding = rows.lead(leaders, scores, of_item)
        change = lead + before[owner, slot] - before[owner, n]
        margin = counterfactual.least_lead(rows, change, removed.length) + counterfactual.shortfall(
            rows, after
        )
        new = (leaders[:, :, None] != rows.pool[:, None, :n]).all(2).byte().argmax(1, keepdim=True)
        stakes.surplus[owner, slot] = lead - rounding - margin
        stakes.entering[owner, slot] = leaders.gather(1, new)[:, 0]
    return stakes
