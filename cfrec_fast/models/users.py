"""A batch of a model's users on one device. It is all that the layers above see of a model's scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.ops.aftermath import Review
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.spans import Lists, Spans, ascending, descending, pieces, places_among

_SCORES_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 27}

Objective = Callable[[Tensor, Tensor], Tensor]
"""(scores [some users, items], those users' positions in the batch) gives a number for each of them."""


@dataclass(frozen=True)
class Candidates:
    """The item rows that may be recommended to a batch of users, each list ascending."""

    shared: Tensor | None = None
    """None means all."""
    own: Lists | None = None
    has_own: Tensor | None = None
    """The users for whom `own` takes the place of `shared`."""

    def __getitem__(self, which: Tensor) -> "Candidates":
        if self.own is None or self.has_own is None:
            return self
        return Candidates(self.shared, self.own[which], self.has_own[which])

    def allow(self, items: Tensor) -> Tensor:
        """Whether each user's one item is among that user's candidates."""
        allowed = items >= 0 if self.shared is None else torch.isin(items, self.shared)
        if self.own is None or self.has_own is None:
            return allowed
        return _hold(self.own, items).where(self.has_own, allowed)


ALL_ITEMS = Candidates()


@dataclass(frozen=True)
class UserBatch(ABC):
    """A new kind needs `score_all`, `without` and `fold_in`. The rest can be overridden for speed."""

    data: Interactions
    """The model's own, or the histories that were folded in."""
    rows: Tensor
    """int64: each user's row in `data`. A user may occur several times."""
    spans: Spans
    items: Tensor
    """`data.items`. A user's span of them is never recommended, whatever has been removed."""

    @abstractmethod
    def score_all(self, among: Tensor | None = None) -> Tensor:
        """[users, items], not to be written to. Columns that are not `among` may hold anything."""

    @abstractmethod
    def without(self, sets: Lists) -> Self:
        """As the model, unchanged, sees these users once those positions of their histories are deleted."""

    @abstractmethod
    def fold_in(self, histories: Interactions) -> Self:
        """Other users, whom the model was not trained on. `histories` has the model's items."""

    def rescored(self) -> Self:
        """`without` nothing: where a rescored claim starts from."""
        return self

    def slopes(self, objective: Objective) -> Tensor | None:
        """For the histories end to end: the gradient of the objective by the share of each interaction that
        remains. So a removal lowers it by about that much. None for a model without gradients."""
        return None

    def recency(self) -> Tensor | None:
        """If only the latest events are read: how late each interaction stands, and 0 outside the window."""
        return None

    def visible(self) -> Tensor | None:
        """For the histories end to end: False where removing it as well changes no score. None: nowhere."""
        return None if (recency := self.recency()) is None else recency > 0

    def as_read(self) -> Lists:
        """Each user's interactions, in the order and with the repeats that the scores depend on."""
        return Lists.packed(self.spans.length, self.spans.indices())

    @property
    def reads_values(self) -> bool:
        return True

    def __len__(self) -> int:
        return self.rows.shape[0]

    def __getitem__(self, which: Tensor) -> Self:
        return replace(self, rows=self.rows[which], spans=self.spans[which])

    @property
    def device(self) -> torch.device:
        return self.rows.device

    @property
    def positions(self) -> Tensor:
        return torch.arange(len(self), device=self.device)

    def have(self, items: Tensor) -> Tensor:
        """Whether each user's one item is in that user's history."""
        return _hold(Lists(self.spans, self.items), items)

    def broken(self, doubted: Tensor) -> Tensor:
        """The positions of those of the doubted users whose scores are NaN."""
        which = doubted.nonzero()[:, 0]
        return which[self.pair_scores(which, torch.zeros_like(which)).isnan()] if len(which) else which

    def dense_pieces(self) -> Iterator[tuple[Tensor, Self]]:
        """Parts of the batch that are small enough for `score_all`."""
        size = max(1, _SCORES_AT_ONCE[self.device.type] // self.data.n_items)
        for which in self.positions.split(size):
            yield which, self if len(self) <= size else self[which]

    def pair_scores(self, owners: Tensor, items: Tensor) -> Tensor:
        """The score of the user at `owners[i]` for `items[i]`."""
        scores, first = torch.empty(len(items), dtype=torch.float32, device=self.device), 0
        asked, owners = owners.unique(return_inverse=True)
        for _, part in (
            (self if len(asked) == len(self) else self[asked]).dense_pieces() if len(items) else ()
        ):
            own = ((owners >= first) & (owners < first + len(part))).nonzero()[:, 0]
            scores[own] = part.score_all()[owners[own] - first, items[own]]
            first += len(part)
        return scores

    def scores(self, items: Tensor) -> Tensor:
        """Of each user's row of `items`, and −∞ for item −1."""
        owners = self.positions.repeat_interleave(items.shape[1])
        scores = self.pair_scores(owners, items.flatten().clamp(min=0))
        return scores.view_as(items).where(items >= 0, -torch.inf)

    def scan(self, k: int, among: Tensor | None) -> tuple[Tensor, Tensor]:
        """`top` for candidates that all share."""
        items, scores = self._empty_lists(k)
        count = min(k, self.data.n_items)
        for which, part in self.dense_pieces() if len(self) else ():
            best, places = _highest(part.eligible_scores(Candidates(among)), count)
            items[which, :count], scores[which, :count] = places.int().where(best > -torch.inf, -1), best
        return items, scores

    def top(self, k: int, candidates: Candidates = ALL_ITEMS) -> tuple[Tensor, Tensor]:
        """Each user's k best items outside their history, as int32, and the scores. Then −1 and −∞."""
        if candidates.own is None or candidates.has_own is None:
            return self.scan(k, candidates.shared)
        items, scores = self._empty_lists(k)
        if len(others := (~candidates.has_own).nonzero()[:, 0]):
            items[others], scores[others] = self[others].scan(k, candidates.shared)
        for which, owners, listed, values in self._scored(candidates.own):
            order = descending(values)
            order = order[ascending(owners[order])]
            places = places_among(owners)
            kept = ((places < k) & (values[order] > -torch.inf)).nonzero()[:, 0]
            at, order = (which[owners[kept]], places[kept]), order[kept]
            items[at], scores[at] = listed[order].int(), values[order]
        return items, scores

    def look(self, k: int, candidates: Candidates, named: Lists) -> tuple[Tensor, Tensor, Tensor]:
        """`top`, and the scores of the `named` items end to end."""
        return *self.top(k, candidates), self.pair_scores(*named.entries())

    def review(self, k: int, candidates: Candidates, item: Tensor, answers: Answers) -> Review:
        """`look` at each user's explained `item` and at those of their set."""
        sets = answers.sets
        named = Lists.packed(sets.length + 1, self.items.new_empty(len(self) + sets.spans.total))
        is_removed = torch.ones_like(named.values, dtype=torch.bool).index_fill_(0, named.spans.begin, False)
        named.values[is_removed] = self.items[sets.within(self.spans)]
        named.values[named.spans.begin] = item.clamp(min=0)
        leaders, scores, of_named = self.look(k, candidates, named)
        highest = torch.segment_reduce(of_named.where(is_removed, -torch.inf), "max", lengths=named.length)
        return Review(leaders, scores, torch.stack([of_named[named.spans.begin], highest], 1))

    def ranks(self, items: Tensor, candidates: Candidates = ALL_ITEMS) -> Tensor:
        """Where each user's one item stands in that user's whole list, from 1; or 0 if it is not there."""
        if candidates.own is None or candidates.has_own is None:
            return self.scan_ranks(items, candidates.shared)
        ranks = torch.zeros_like(self.rows)
        if len(others := (~candidates.has_own).nonzero()[:, 0]):
            ranks[others] = self[others].scan_ranks(items[others], candidates.shared)
        for which, owners, listed, scores in self._scored(candidates.own):
            own = scores.new_full(which.shape, torch.inf)
            is_own = (listed == items[which][owners]) & (scores > -torch.inf)
            own[owners[is_own]] = scores[is_own]
            ranks[which] += owners[is_own | (scores > own[owners])].bincount(minlength=len(which))
        return ranks

    def scan_ranks(self, items: Tensor, among: Tensor | None) -> Tensor:
        """`ranks` for candidates that all share."""
        ranks = torch.zeros_like(self.rows)
        for which, part in self.dense_pieces() if len(self) else ():
            scores = part.eligible_scores(Candidates(among))
            own = scores.gather(1, items[which, None].long())
            # A sum of bools would copy them to int64. Floats count exactly up to the limit on items.
            ranks[which] = (scores.gt_(own).sum(1).long() + 1).where(own[:, 0] > -torch.inf, 0)
        return ranks

    def _empty_lists(self, k: int) -> tuple[Tensor, Tensor]:
        items = torch.full((len(self), k), -1, dtype=torch.int32, device=self.device)
        return items, torch.full_like(items, -torch.inf, dtype=torch.float32)

    def eligible_scores(self, candidates: Candidates) -> Tensor:
        """`score_all`, with −∞ for what cannot be recommended."""
        shared, own = candidates.shared, candidates.own
        given = self.score_all(shared if own is None else None)
        scores = given.clone() if shared is None else torch.full_like(given, -torch.inf)
        if shared is not None:
            scores[:, shared] = given[:, shared]
        if own is not None:
            scores[candidates.has_own] = -torch.inf
            scores[own.entries()] = given[own.entries()]
        scores[Lists(self.spans, self.items).entries()] = -torch.inf
        return scores

    def _scored(self, lists: Lists) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """For some users at a time: who they are, and the owners among them, the items and the scores of
        what their ascending lists hold and they have not had."""
        parts = pieces(lists.length + self.spans.length, _SCORES_AT_ONCE[self.device.type])
        for which in parts:
            part = self if len(parts) == 1 else self[which]
            (owners, items), had = lists[which].entries(), Lists(part.spans, part.items).entries()
            pairs, old = owners * self.data.n_items + items, had[0] * self.data.n_items + had[1]
            new = (~_is_among(pairs, old)).nonzero()[:, 0]
            owners, items = owners[new], items[new]
            yield which, owners, items, part.pair_scores(owners, items)


def _is_among(values: Tensor, known: Tensor) -> Tensor:
    """`isin` without its sort, since `known` ascends."""
    if len(known) == 0:
        return torch.zeros_like(values, dtype=torch.bool)
    return known.take(torch.searchsorted(known, values).clamp_(max=len(known) - 1)) == values


def _highest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Ties go to the lower column. `topk` orders them by `count`, so that two lists could disagree."""
    best, places = scores.topk(min(count + 1, scores.shape[1]))
    if len(tied := (best.diff() == 0).any(1).nonzero()[:, 0]):
        places[tied] = scores[tied].argsort(dim=1, descending=True, stable=True)[:, : best.shape[1]]
    return best[:, :count], places[:, :count]


def _hold(lists: Lists, items: Tensor) -> Tensor:
    owners, members = lists.entries()
    return torch.zeros_like(items, dtype=torch.bool).index_fill_(0, owners[members == items[owners]], True)
