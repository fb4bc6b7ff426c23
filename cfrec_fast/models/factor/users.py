"""The users of a factor model: a vector each, and the problem that it solves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.models.users import Candidates, UserBatch
from cfrec_fast.ops.aftermath import Review
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.records import altered
from cfrec_fast.ops.spans import Lists, Spans

HistoryProblems = Callable[[Problems, Rows], Problems]


@dataclass(frozen=True)
class VectorBatch(UserBatch):
    problems: Problems
    scorer: Scorer
    history_problems: HistoryProblems
    folded_in: bool = False

    @classmethod
    def of(
        cls, data: Interactions, problems: Problems, scorer: Scorer, history_problems: HistoryProblems
    ) -> Self:
        rows = torch.arange(data.n_users, device=problems.device)
        return cls(data, rows, problems.spans, problems.loss.items, problems, scorer, history_problems)

    def __getitem__(self, which: Tensor) -> Self:
        problems = self.problems[which]
        return altered(self, rows=self.rows.index_select(0, which), spans=problems.spans, problems=problems)

    def at(self, vectors: Tensor) -> Self:
        return altered(self, problems=altered(self.problems, vectors=vectors))

    def pair_scores(self, owners: Tensor, items: Tensor) -> Tensor:
        return self.problems.pair_scores(owners, items)

    def scores(self, items: Tensor) -> Tensor:
        if not (self.scorer.is_native and items.numel()):
            return super().scores(items)
        return self.problems.row_scores(items.clamp(min=0)).masked_fill_(items < 0, -torch.inf)

    def score_all(self, among: Tensor | None = None) -> Tensor:
        return self.problems.score_all(self.data.n_items, among)

    def scan(self, k: int, among: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.scorer.top(self.problems, k, among) if self.scorer.is_native else super().scan(k, among)

    def scan_ranks(self, items: Tensor, among: Tensor | None) -> Tensor:
        if self.scorer.is_native:
            return self.scorer.catalogue(among).ranks(self.problems, items)
        return super().scan_ranks(items, among)

    def review(self, k: int, candidates: Candidates, item: Tensor, answers: Answers) -> Review:
        if self.scorer.is_native and candidates.own is None:
            return self.scorer.catalogue(candidates.shared).review(self.problems, k, item, answers)
        return super().review(k, candidates, item, answers)

    def fold_in(self, histories: Interactions) -> Self:
        problems = self.scorer.fold_in(self._stated(Rows.of(histories, self.device)))
        return altered(self.of(histories, problems, self.scorer, self.history_problems), folded_in=True)

    def rescored(self) -> Self:
        if self.folded_in:
            return self
        own = self._stated(Rows.of(self.data, self.device))
        return altered(self, problems=self.scorer.fold_in(own[self.rows]), folded_in=True)

    def without(self, sets: Lists) -> Self:
        left, values = ~sets.mask(self.spans), Rows.of(self.data, self.device).by_user.values
        owners, places = self.spans.owners(), left.nonzero().view(-1)
        kept, lengths = (
            self.spans.indices(owners).take(places),
            owners.take(places).bincount(minlength=len(self)),
        )
        shorter = Side(Spans.packed(lengths), self.items.take(kept), values.take(kept))
        return self.at(self.scorer.fold_in(self._stated(Rows(shorter, self.data.n_items))).vectors)

    def _stated(self, rows: Rows) -> Problems:
        return self.history_problems(self.scorer.users, rows)
