"""The loss that a trainer with sampled negatives follows on average, to second order in a user's vector.

Here a user's interactions share their negatives. If each owned a few, a search would remove those that happen
to own the replacement, and gain nothing by it in a real retraining.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.factor.sampling import Training
from cfrec_fast.models.rows import Side
from cfrec_fast.ops import native
from cfrec_fast.ops.precision import full_precision
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.spans import Spans

_MOST_PARTNERS = 256
_FLOATS_IN_CACHE = 1 << 20
_LEAST_RIDGE = 1e-3


class Expansion(NamedTuple):
    moves: Tensor
    """[interactions, size]: where each removal takes its user's vector."""
    drift: Tensor
    """[users, size]: where more training takes the vector with nothing removed."""


def tangents(problems: Problems, items: Tensor) -> tuple[Tensor, Tensor]:
    """The scores of each user's row of `items`, and their Jacobians. Item −1 counts as item 0."""
    rows = items.flatten().clamp(min=0).int()
    spans = Spans.packed(torch.full_like(problems.spans.length, items.shape[1]))
    head, rows = problems.pair_head(spans.owners(), rows)
    pairs = Problems(problems.vectors, spans, head, Loss(rows, problems.vectors.new_zeros(len(rows)), 0.0))
    return pairs.scores().view_as(items), pairs.jacobians().view(*items.shape, -1)


class ExpectedLoss:
    def __init__(self, training: Training, side: Side) -> None:
        self.training, self.side = training, side
        self.chances = (training.chances / training.chances.sum()).float().to(side.others.device)

    @cached_property
    def _sample(self) -> tuple[Tensor, Tensor]:
        """Items that stand for the catalogue, and their weights. Popular ones score high, so count most."""
        counts = self.side.others.bincount(minlength=len(self.chances)).cpu().double()
        importance, order = (self.training.chances * (counts + counts.mean())).sort(stable=True)
        included = (importance * tuning.OTHER_NEGATIVES / importance.sum()).clamp(max=1)
        taken = (included.cumsum(0) + 0.5).floor().diff(prepend=included.new_zeros(1)) > 0
        items = order[taken].to(self.chances.device)
        return items.int(), self.chances[items] / included[taken].to(self.chances)

    @full_precision()
    def expand(self, problems: Problems, hard: Tensor) -> Expansion:
        """`hard` holds each user's best items, whatever may be recommended."""
        spans, size = problems.spans, problems.vectors.shape[1]
        moves, drift = problems.vectors.new_empty(spans.total, size), torch.zeros_like(problems.vectors)
        starts = Spans.packed(spans.length).begin
        for users, width in self._alike(spans.length, size):
            places = torch.arange(width, device=problems.device)
            real = places < spans.length[users, None]
            own = (spans.begin[users, None] + places).where(real, 0)
            counts = real * self.side.values[own] if self.training.repeats else real.float()
            found = self._expand(problems[users], self.side.others[own].where(real, -1), counts, hard[users])
            moves[(starts[users, None] + places)[real]], drift[users] = found.moves[real], found.drift
        return Expansion(moves, drift)

    def _alike(self, lengths: Tensor, size: int) -> Iterator[tuple[Tensor, int]]:
        """Groups of users and a padded length, which does not depend on who else is asked."""
        step = 2 ** (torch.frexp(lengths.float()).exponent - 3).clamp(min=4)
        widths = -(-lengths // step) * step
        floats = _FLOATS_IN_CACHE if lengths.is_cpu else native.working_memory(lengths.device) // 64
        for width in widths[widths > 0].unique().tolist():
            each = (width + tuning.HARD_NEGATIVES + tuning.OTHER_NEGATIVES + size) * max(
                size, min(width, _MOST_PARTNERS)
            )
            for users in (widths == width).nonzero()[:, 0].split(max(1, floats // each)):
                yield users, width

    def _negatives(self, history: Tensor, hard: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each user's negatives and their chances, and the chances that the history would have among them."""
        sample, weights = self._sample
        sample, known = sample.repeat(len(hard), 1), torch.cat([history, hard], 1).sort().values
        unknown = known.gather(1, torch.searchsorted(known, sample).clamp(max=known.shape[1] - 1)) != sample
        of_history, of_hard = (self.chances[items] * (items >= 0) for items in (history, hard))
        chances = torch.cat([of_hard, weights * unknown], 1)
        total = (1 - of_history.sum(1, keepdim=True)).clamp(min=1e-6) if self.training.redraws else 1.0
        return torch.cat([hard, sample], 1), chances / total, of_history / total

    def _expand(self, problems: Problems, history: Tensor, counts: Tensor, hard: Tensor) -> Expansion:
        training, vectors = self.training, problems.vectors
        negatives, chances, own_chances = self._negatives(history, hard)
        positive, negative = _Rows(*tangents(problems, history)), _Rows(*tangents(problems, negatives))
        if training.pairwise:
            terms = _pairwise(positive, counts, negative, chances)
        else:
            terms = _pointwise(positive, counts, negative, chances, training.ratio)

        # A removed item is no longer spared from being drawn, and takes its chance from the other negatives.
        as_negative = terms.as_negative - terms.of_negatives[:, None] * training.redraws
        change = own_chances[..., None] * as_negative - terms.own - training.decay_share * vectors[:, None]
        decay = training.decay + training.decay_share * (history >= 0).sum(1, keepdim=True).float()
        curvature = terms.system.diagonal(dim1=1, dim2=2)
        ridge = decay + training.restraint + training.adam_restraint * curvature.clamp(min=0).sqrt()
        curvature += ridge.clamp(min=_LEAST_RIDGE * curvature.mean(1, keepdim=True) + 1e-12)
        gradients = torch.cat([change, (terms.own.sum(1) + decay * vectors)[:, None]], 1)
        steps = (
            -tuning.SAMPLING_GAIN
            * torch.cholesky_solve(gradients.mT, torch.linalg.cholesky_ex(terms.system).L).mT
        )
        return Expansion(steps[:, :-1], steps[:, -1])


class _Rows(NamedTuple):
    scores: Tensor
    jacobians: Tensor

    def total(self, weights: Tensor) -> Tensor:
        return (weights[:, None] @ self.jacobians)[:, 0]

    def gram(self, weights: Tensor) -> Tensor:
        return self.jacobians.mT @ (weights[..., None] * self.jacobians)


class _Terms(NamedTuple):
    own: Tensor
    """The gradient of each interaction's loss, that of its share of the negatives included."""
    as_negative: Tensor
    """For each interaction, what `of_negatives` would be if its item were the only negative."""
    of_negatives: Tensor
    """The gradient of all terms that have a negative."""
    system: Tensor


def _pointwise(positive: _Rows, counts: Tensor, negative: _Rows, chances: Tensor, ratio: float) -> _Terms:
    """softplus(−positive) + ratio·E softplus(negative)"""
    liked, mistaken = positive.scores.sigmoid(), negative.scores.sigmoid()
    draws, of_one = ratio * counts.sum(1, keepdim=True), negative.total(chances * mistaken)
    return _Terms(
        counts[..., None] * (ratio * of_one[:, None] - (1 - liked)[..., None] * positive.jacobians),
        (draws * liked)[..., None] * positive.jacobians,
        draws * of_one,
        positive.gram(counts * liked * (1 - liked))
        + negative.gram(draws * chances * mistaken * (1 - mistaken)),
    )


def _pairwise(positive: _Rows, counts: Tensor, negative: _Rows, chances: Tensor) -> _Terms:
    """E softplus(negative − positive)"""
    mistaken = (negative.scores[:, None] - positive.scores[..., None]).sigmoid_()
    slopes = mistaken * counts[..., None] * chances[:, None]
    own = slopes @ negative.jacobians - slopes.sum(2, keepdim=True) * positive.jacobians
    bends = slopes * (1 - mistaken)
    crossed = positive.jacobians.mT @ (bends @ negative.jacobians)
    system = positive.gram(bends.sum(2)) + negative.gram(bends.sum(1)) - crossed - crossed.mT

    stride = -(-counts.shape[1] // _MOST_PARTNERS)
    above = (positive.scores[..., None] - positive.scores[:, None, ::stride]).sigmoid_()
    above *= stride * counts[:, None, ::stride]
    as_negative = above.sum(2, keepdim=True) * positive.jacobians - above @ positive.jacobians[:, ::stride]
    return _Terms(own, as_negative, own.sum(1), system)
