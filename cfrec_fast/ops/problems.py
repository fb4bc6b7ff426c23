"""A batch of user problems, or of item problems (csrc/core/problem.h), and the kernels on their blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from cfrec_fast.ops.head import Head
from cfrec_fast.ops.records import altered
from cfrec_fast.ops.signature import call
from cfrec_fast.ops.spans import Spans, ascending


@dataclass(frozen=True)
class Loss:
    """Σ_rows loss + (penalty + penalty_share · interactions)·‖p‖² + pᵀ·precision·p

    Half a row's derivative by its score is curvature · link(score) − target. So a squared error has
    curvature 1 (or None) and the rating as its target.
    """

    rows: Tensor
    """int32 rows of the head's features. An interaction owns `per` in a row; the first is its item."""
    target: Tensor
    penalty: float
    curvature: Tensor | None = None
    against: Tensor | None = None
    """For pairwise losses on a dot head: the features that each row's are compared with."""
    precision: Tensor | None = None
    """Padded to [4, 32]."""
    penalty_share: float = 0.0
    damping: float = 0.0
    per: int = 1
    logistic: bool = False

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Loss.__dataclass_fields__}

    @cached_property
    def items(self) -> Tensor:
        """Each interaction's item."""
        return self.rows if self.per == 1 else self.rows[:: self.per].contiguous()


@dataclass(frozen=True)
class Problems:
    """One vector and one span of interactions each. The head and the loss are shared by all."""

    vectors: Tensor
    spans: Spans
    head: Head
    loss: Loss

    def __len__(self) -> int:
        return self.vectors.shape[0]

    def __getitem__(self, which: Tensor) -> Self:
        spans = Spans(self.spans.begin.index_select(0, which), self.spans.length.index_select(0, which))
        return altered(self, vectors=self.vectors.index_select(0, which), spans=spans)

    @property
    def device(self) -> torch.device:
        return self.vectors.device

    @property
    def is_quadratic(self) -> bool:
        """Whether removing an interaction is exactly one rank-one update."""
        return not (self.head.widths or self.loss.logistic or self.loss.per > 1 or self.loss.penalty_share)

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.loss.arguments, **self.head.arguments, **self.spans.arguments, "vectors": self.vectors}

    @property
    def sample_arguments(self) -> dict[str, Any]:
        """Only a posterior has samples."""
        return {"samples": None, "sample_bias": None, "readout": None, "prior_means": None}

    def natively(self, items: Tensor) -> Iterator[tuple[Tensor | slice, "Problems", Tensor]]:
        """Groups of these problems as the kernels take them, and where their `items` stand in the head."""
        yield slice(None), self, items

    def pair_head(self, owners: Tensor, rows: Tensor) -> tuple[Head, Tensor]:
        """A head as the kernels take it, and the row there of each of these pairs."""
        return self.head, rows

    def scores(self) -> Tensor:
        """The score of every row. Rows outside the spans are left undefined, here and in `jacobians`."""
        scores = torch.empty_like(self.loss.target)
        call("jacobians", self.arguments, scores=scores, jacobians=None)
        return scores

    def jacobians(self) -> Tensor:
        jacobians = self.vectors.new_empty(len(self.loss.rows), self.vectors.shape[1])
        call("jacobians", self.arguments, scores=torch.empty_like(self.loss.target), jacobians=jacobians)
        return jacobians

    def pair_scores(self, owners: Tensor, rows: Tensor) -> Tensor:
        """The score of vector `owners[i]` for row `rows[i]` of the features."""
        order = ascending(owners.long())
        distinct, counts = owners.take(order).unique_consecutive(return_counts=True)
        loss = Loss(rows[order].int(), self.vectors.new_zeros(len(rows)), penalty=0.0)
        scores = Problems(self.vectors[distinct], Spans.packed(counts), self.head, loss).scores()
        return torch.empty_like(scores).index_copy_(0, order, scores)

    def row_scores(self, rows: Tensor) -> Tensor:
        """The scores of each vector for its own row of `rows`, which name rows of the features."""
        count, each = rows.shape
        begin = torch.arange(0, count * each, each, device=self.device)
        loss = Loss(rows.flatten().int(), self.vectors.new_zeros(count * each), penalty=0.0)
        return (
            Problems(self.vectors, Spans(begin, torch.full_like(begin, each)), self.head, loss)
            .scores()
            .view(count, each)
        )

    def score_all(self, count: int, among: Tensor | None) -> Tensor:
        """[vectors, count]: the scores for the first rows of the features, at least for those `among`."""
        if self.head.widths:
            return self.score_by_pairs(count, among)
        return torch.addmm(self.head.bias[:count], self.vectors, self.head.features[:count].T)

    def score_by_pairs(self, count: int, among: Tensor | None) -> Tensor:
        rows = torch.arange(count, device=self.device) if among is None else among
        owners = torch.arange(len(self), device=self.device).repeat_interleave(len(rows))
        scores = self.vectors.new_empty(len(self), count)
        scores[:, rows] = self.pair_scores(owners, rows.repeat(len(self))).view(len(self), len(rows))
        return scores

    def grams(self, out: Tensor) -> None:
        """The upper triangle of each JᵀWJ + precision, with its rows padded to 32."""
        call("grams", self.arguments, grams=out)

    def blank_variances(self) -> Tensor | None:
        """For `leverage` to fill, where it can."""
        if not (self.head.widths or (self.is_quadratic and self.loss.precision is None)):
            return None
        return self.vectors.new_zeros(len(self) * max(self.head.widths[:1], default=1))

    def leverage(self, destination: Tensor, out: Tensor, item_variance: Tensor | None = None) -> None:
        """How far each row's score yields to a push by moving these vectors, at `out[destination]`.

        `item_variance` receives how far each vector yields in an average direction, or for a network along
        each unit of its first layer.
        """
        call(
            "leverage",
            self.arguments,
            destination=destination,
            item_leverage=out,
            item_variance=item_variance,
            constant_column=-1,
            constant=0.0,
        )

    def newton_step(
        self, *, relaxation: float = 1.0, replicas: int = 1, dropped: Tensor | None = None
    ) -> Tensor:
        """The vectors after one Gauss-Newton step, which solves a quadratic problem.

        With `replicas`, the vectors, spans and features are that many models end to end, and `dropped`
        [replicas, rows] marks the rows that each one lacks.
        """
        moved = torch.empty_like(self.vectors)
        call(
            "newton_step",
            self.arguments,
            replicas=replicas,
            dropped=dropped,
            relaxation=relaxation,
            moved=moved,
        )
        return moved
