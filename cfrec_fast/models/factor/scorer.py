"""A trained model on one device, ready to rank."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.ops.catalogue import Catalogue, ScoreBounds
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.refit import Refit

_FIVE_STAR_SPREAD = 0.85
_SPREAD_SAMPLE = 4096
_FOLD_IN_ROUNDS = 6


class Recommendations(NamedTuple):
    """Item IDs and scores, best first. Where a user runs out of items, the ID is None and the score −∞."""

    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, data: Interactions, rows: Tensor, scores: Tensor, *, single: bool) -> "Recommendations":
        places, values = rows.cpu().numpy(), scores.cpu().numpy()
        filled = (places >= 0).any(0) | (len(places) == 0)
        places, values = places[:, filled], values[:, filled]
        items = data.item_ids[places]
        if (places < 0).any():
            items = np.where(places < 0, None, items.astype(object))
        return cls(items[0], values[0]) if single else cls(items, values)


class Scorer:
    refit: type[Refit] = Refit
    _latest: tuple[Tensor, Catalogue] | None = None

    def __init__(self, users: Problems) -> None:
        self.users = users

    @cached_property
    def _typical_vector(self) -> Tensor:
        return self.users.vectors.mean(0, keepdim=True, dtype=torch.float64).float()

    @cached_property
    def _bounds(self) -> ScoreBounds:
        return ScoreBounds(self.users)

    @cached_property
    def _whole_catalogue(self) -> Catalogue:
        return Catalogue(self._bounds)

    def catalogue(self, candidates: Tensor | None = None) -> Catalogue:
        if candidates is None:
            return self._whole_catalogue
        # A service or a job in shards asks with the same candidates many times.
        latest, candidates = self._latest, candidates.to(self.users.device)
        if latest is None or not torch.equal(latest[0], candidates):
            latest = self._latest = candidates, Catalogue(self._bounds, candidates)
        return latest[1]

    @cached_property
    def unit(self) -> float:
        """The spread of the scores of the training data, relative to a typical five-star model."""
        items = self.users.loss.items
        sample = torch.arange(0, len(items), max(1, len(items) // _SPREAD_SAMPLE), device=items.device)
        owners = self.users.spans.owners_of(sample)
        spread = (
            float(self.users.pair_scores(owners, items[sample]).double().std(correction=0))
            if len(items)
            else 0.0
        )
        # Rounded, so that every device works with the same margins.
        return float(f"{spread / _FIVE_STAR_SPREAD:.2g}") or 1.0

    def fold_in(self, histories: Problems, absent: Tensor | None = None) -> Problems:
        """Give these problems the vectors that fit their histories while the items stay as they are."""
        start = replace(histories, vectors=self._typical_vector.repeat(len(histories.spans), 1))
        rounds = 2 if start.is_quadratic else _FOLD_IN_ROUNDS
        return replace(start, vectors=self.refit(self.unit).vectors(start, absent, rounds))
