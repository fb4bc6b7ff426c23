"""How far the items give way on large data, from a sample of each popular item's ratings.

The leverages of an item's n ratings add up to less than its vector's size, so a rough value serves where n is
many times that. docs/methods.md gives the method.
"""

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.sampled_rows import ItemRidge, SampledLeverage, sample_rows
from cfrec_fast.ops.spans import Lists, Spans

_USERS_PER_BLOCK = 8192


def sampled_adaptation(rows: Rows, items: ItemRidge, only: Tensor | None) -> tuple[SampledLeverage, Tensor]:
    """As `FactorModel.item_adaptation`."""
    (histories, rated, _, _), n_items, size = rows.by_user, rows.shape[1], items.dim + 1
    enough = max(tuning.LEVERAGE_SAMPLE * size, tuning.LEAST_LEVERAGE_SAMPLE)
    counts = rated.bincount(minlength=n_items)
    chance = (enough / counts).clamp_(max=1)
    chance = chance if only is None else chance * only
    sample = sample_rows(Lists(histories, rated), chance)
    # No leverage depends on the ratings, so any numbers serve as those, and the result can take their place.
    known, variance = chance.new_zeros(len(sample.values) + 1), chance.new_zeros(n_items)
    for piece in Rows(Side(sample.spans, sample.values, known[:-1]), n_items).in_pieces():
        _solve(items, piece.by_item, counts, known, variance)
        del piece  # before the next one is made
    # A sample's inverse is too large by about the mean leverage of its rows, as far as they outweigh λ.
    variance *= 1 - (1 - chance) * (1 - items.penalty * variance).square() * size / enough
    of_user = _per_variance(items, histories, tuning.TYPICAL_POPULAR_ITEM * enough)
    return SampledLeverage(chance, known, sample.spans.begin, of_user, variance), variance


def _solve(items: ItemRidge, sample: Side, counts: Tensor, leverage: Tensor, variance: Tensor) -> None:
    """Each item's sample is weighted up to its count."""
    assert sample.source is not None
    spans = sample.spans[own := sample.spans.length.nonzero()[:, 0]]
    weights = (counts[own] / spans.length).repeat_interleave(spans.length.int())
    variance[own] = items.leverage(Lists(spans, sample.others), weights, sample.source, leverage)


def _per_variance(items: ItemRidge, histories: Spans, ratings: float) -> Tensor:
    """Each user's leverage on an item that has this many ratings from typical raters, over its variance."""
    blocks = -(-len(histories) // _USERS_PER_BLOCK)
    block, users = (torch.arange(len(histories), device=items.users.device) % blocks).sort(stable=True)
    weights = histories.length[users] * (ratings * blocks / histories.total)
    raters, leverage = Lists.packed(block.bincount(), users.int()), torch.empty_like(weights)
    variance = items.leverage(raters, weights, raters.values, leverage)
    return leverage / variance.median()
