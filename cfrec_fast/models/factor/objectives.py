"""The losses of models that train on sampled negatives, and the penalty of those that stopped early."""

from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.spans import Spans

AnyProblems = TypeVar("AnyProblems", bound=Problems)

_MOST_ROWS = 50_000_000
_REDRAWS = 16
_GOLDEN = (5**0.5 - 1) / 2
_SAMPLED_ROWS = 100_000


def negatives_each(interactions: int, most: int = tuning.NEGATIVES) -> int:
    return max(1, min(most, _MOST_ROWS // interactions))


def sample_negatives(rows: Rows, count: int, chances: Tensor) -> tuple[Tensor, Tensor]:
    """For each interaction `count` items outside the history, and a weight of 0 where none was found.

    The draws are evenly spread, and depend on nothing but the history and each item's `chances`.
    """
    side, users, n_items = rows.by_user, rows.users.long(), rows.shape[1]
    known = users * n_items + side.others
    limits = chances.to(rows.device, torch.float64).cumsum(0)
    negatives = torch.empty(len(known) * count, dtype=torch.int32, device=rows.device)
    pending = torch.arange(len(negatives), device=rows.device)
    for redraw in range(_REDRAWS):
        owners = users[pending // count]
        draw = pending - count * side.spans.begin[owners] + (redraw + 1) * count * side.spans.length[owners]
        drawn = torch.searchsorted(limits, (draw.double() * _GOLDEN).frac() * limits[-1], right=True)
        negatives[pending] = drawn.int()
        pairs = owners * n_items + drawn
        pending = pending[known[torch.searchsorted(known, pairs).clamp(max=len(known) - 1)] == pairs]
    weights = torch.full((len(negatives),), 1 / count, dtype=torch.float32, device=rows.device)
    return negatives.view(-1, count), weights.index_fill_(0, pending, 0.0).view(-1, count)


def pairwise(
    rows: Rows, count: int, chances: Tensor, penalty: float, *, repeats: Tensor | None = None
) -> Loss:
    """The expected −log σ(positive − negative) of each interaction, which occurs `repeats` times."""
    negatives, weights = sample_negatives(rows, count, chances)
    weights = (weights if repeats is None else weights * repeats[:, None]).flatten()
    positives = rows.by_user.others.repeat_interleave(count)
    return Loss(positives, weights, penalty, weights, against=negatives.flatten(), per=count, logistic=True)


def pointwise(
    rows: Rows, count: int, chances: Tensor, penalty: float, *, ratio: float, repeats: Tensor | None = None
) -> Loss:
    """The expected cross-entropy of each interaction and of `ratio` negatives."""
    negatives, weights = sample_negatives(rows, count, chances)
    curvature = torch.nn.functional.pad(ratio * weights, (1, 0), value=1.0)
    curvature = curvature if repeats is None else curvature * repeats[:, None]
    target = torch.nn.functional.pad(curvature[:, :1], (0, count))
    items = torch.cat([rows.by_user.others[:, None], negatives], 1)
    return Loss(items.flatten(), target.flatten(), penalty, curvature.flatten(), per=count + 1, logistic=True)


def row_spans(problems: Problems) -> Spans:
    return Spans(problems.spans.begin * problems.loss.per, problems.spans.length * problems.loss.per)


def packed(problems: AnyProblems) -> AnyProblems:
    """The same problems with a loss that has only their rows, end to end."""
    own, loss = row_spans(problems).indices(), problems.loss
    by_row = {name: getattr(loss, name) for name in ("rows", "target", "curvature", "against")}
    loss = replace(loss, **{name: column[own] for name, column in by_row.items() if column is not None})
    return replace(problems, spans=Spans.packed(problems.spans.length), loss=loss)


def derivatives(loss: Loss, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's slope and bend, as in csrc/core/problem.h."""
    curvature = torch.ones_like(scores) if loss.curvature is None else loss.curvature
    linked = scores.sigmoid() if loss.logistic else scores
    return curvature * linked - loss.target, curvature * linked * (1 - linked) if loss.logistic else curvature


def _sample(problems: Problems) -> tuple[Problems, Tensor, Tensor, Tensor]:
    """Some of the problems, and the Jacobian, slope and bend of each of their rows."""
    stride = -(-len(problems.loss.rows) // _SAMPLED_ROWS)
    sample = packed(problems[problems.spans.length.nonzero()[::stride, 0]])
    return sample, sample.jacobians().double(), *derivatives(sample.loss, sample.scores())


def implied_penalty(problems: Problems) -> float:
    """The penalty under which the trained vectors come closest to standing still.

    Stopping early restrains a model as a penalty does, and this finds how much without knowing the trainer.
    """
    sample, jacobians, slope, bend = _sample(problems)
    vectors = sample.vectors.double()
    pull = -(slope * (jacobians * vectors[row_spans(sample).owners()]).sum(1)).sum()
    typical_curvature = float((bend * jacobians.square().mean(1)).sum()) / len(sample)
    penalty = float(pull / vectors.square().sum().clamp(min=1e-30))
    return float(f"{max(penalty, tuning.LEAST_IMPLIED_PENALTY * typical_curvature):.3g}")


def adam_restraint(problems: Problems, rate: float, epochs: int, batches: int) -> float:
    """The penalty that holds a typical vector back as much as this little training with Adam does.

    Gradient steps that add up to the length T act as the penalty 1/T, and Adam divides each step by the root
    mean square of the gradient.
    """
    sample, jacobians, slope, _ = _sample(problems)
    weight = 1 if sample.loss.curvature is None else sample.loss.curvature.clamp(min=1e-9)
    mean_square = float((slope.square() / weight * jacobians.square().mean(1)).sum()) / len(sample) / batches
    return float(f"{mean_square**0.5 / (rate * epochs):.3g}")
