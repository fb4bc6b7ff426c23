"""How far the items give way on large data, from a sample of each popular item's ratings.

The leverages of an item's n ratings add up to less than its vector's size, so a rough value serves where n is
many times that. docs/methods.md gives the method.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.sampled_rows import SampledLeverage, sample_rows
from cfrec_fast.ops.spans import Lists, Spans

_USERS_PER_BLOCK = 8192


def sampled_adaptation(
    rows: Rows, item_problems: Callable[[Rows], Problems], size: int, only: Tensor | None
) -> tuple[SampledLeverage, Tensor]:
    """As `FactorModel.item_adaptation`, for plain ridge regressions with vectors of this size."""
    (histories, rated, _, _), n_items = rows.by_user, rows.shape[1]
    enough = max(tuning.LEVERAGE_SAMPLE * size, tuning.LEAST_LEVERAGE_SAMPLE)
    counts = rated.bincount(minlength=n_items)
    chance = (enough / counts).clamp_(max=1)
    chance = chance if only is None else chance * only
    sample = sample_rows(Lists(histories, rated), chance)
    # No leverage depends on the ratings, so any numbers serve as those, and the result can take their place.
    known = chance.new_zeros(len(sample.values) + 1)
    items, variance = None, chance.new_zeros(n_items)
    for piece in Rows(Side(sample.spans, sample.values, known[:-1]), n_items).in_pieces():
        spans, users, values, source = piece.by_item
        assert source is not None
        weights = (counts / spans.length).repeat_interleave(spans.length, output_size=len(users))
        items = items or item_problems(piece)
        loss = replace(items.loss, rows=users, target=values, curvature=weights)
        replace(items, spans=spans, loss=loss).leverage(source, known, variance)
    assert items is not None
    # A sample's inverse is too large by about the mean leverage of its rows, as far as they outweigh λ.
    pinned = 1 - items.loss.penalty * variance
    variance *= 1 - (1 - chance) * pinned.square() * size / enough
    of_user = _per_variance(items, histories, tuning.TYPICAL_POPULAR_ITEM * enough)
    return SampledLeverage(chance, Lists(sample.spans, known), of_user, variance), variance


def _per_variance(items: Problems, histories: Spans, ratings: float) -> Tensor:
    """Each user's leverage on an item that has this many ratings from typical raters, over its variance."""
    blocks = -(-len(histories) // _USERS_PER_BLOCK)
    block, users = (torch.arange(len(histories), device=items.device) % blocks).sort(stable=True)
    weights = histories.length[users] * (ratings * blocks / histories.total)
    loss = replace(items.loss, rows=users.int(), target=weights, curvature=weights)
    typical = Problems(items.vectors[:1].repeat(blocks, 1), Spans.packed(block.bincount()), items.head, loss)
    leverage, variance = torch.empty_like(weights), weights.new_empty(blocks)
    typical.leverage(loss.rows, leverage, variance)
    return leverage / variance.median()
