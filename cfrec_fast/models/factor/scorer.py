"""What a factor model keeps on one device, to rank and to fold in."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.ops.catalogue import Catalogue, ScoreBounds
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.records import altered
from cfrec_fast.ops.refit import Refit, Schedule

_SPREAD_SAMPLE = 4096


def dot_schedules(problems: Problems) -> tuple[Schedule, ...]:
    # With squared errors the cap on a step is an exact line search, so the rate need not hold it back.
    rate = 1.0 if problems.is_quadratic or problems.loss.logistic else tuning.FREE_RATE
    return (Schedule(1.0, 0.0, rate, 1 if problems.is_quadratic else tuning.DOT_STEPS),)


class Scorer:
    is_native = True
    """Whether the kernels can read the head, as `top` needs."""
    _latest: tuple[Tensor, Catalogue] | None = None

    def __init__(self, users: Problems) -> None:
        self.users = users

    @property
    def is_dot_product(self) -> bool:
        return self.is_native and not self.users.head.widths

    @cached_property
    def _typical_vector(self) -> Tensor:
        return self.users.vectors.mean(0, keepdim=True, dtype=torch.float64).float()

    @cached_property
    def _bounds(self) -> ScoreBounds:
        return ScoreBounds(self.users)

    @cached_property
    def _whole_catalogue(self) -> Catalogue:
        return Catalogue(self._bounds)

    def top(self, problems: Problems, k: int, among: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.catalogue(among).top(problems, k)

    def catalogue(self, among: Tensor | None) -> Catalogue:
        if among is None:
            return self._whole_catalogue
        # A service or a job in shards asks with the same candidates many times.
        latest = self._latest
        if latest is None or not (latest[0] is among or torch.equal(latest[0], among)):
            latest = among, Catalogue(self._bounds, among)
        self._latest = among, latest[1]
        return latest[1]

    def refit(self, **options: Any) -> Refit:
        if not self.users.head.widths:
            return Refit(dot_schedules(self.users), **options)
        own = (Schedule(*row) for row in tuning.SEARCH_SCHEDULES[self.users.head.kind])
        in_search = tuple(each._replace(softness=each.softness * self.unit**0.5) for each in own)
        return Refit(self.network_schedules(tuning.NETWORK_STEPS), in_search=in_search, **options)

    def network_schedules(self, steps: int) -> tuple[Schedule, ...]:
        return tuple(
            Schedule(adaptation, softness * self.unit**0.5, rate, steps)
            for adaptation, softness, rate in tuning.NETWORK_SCHEDULES
        )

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
        return float(f"{spread / tuning.FIVE_STAR_SPREAD:.3g}") or 1.0

    def fold_in(self, histories: Problems) -> Problems:
        """Give these problems the vectors that fit their histories while the items stay as they are."""
        typical = self._typical_vector.expand(len(histories.spans), -1)
        start = altered(histories, vectors=typical.clone(memory_format=torch.contiguous_format))
        if start.is_quadratic and start.sample_arguments["samples"] is None:
            # The second step mends the first one's rounding.
            return altered(start, vectors=altered(start, vectors=start.newton_step()).newton_step())
        rounds = 2 if start.is_quadratic else tuning.FOLD_IN_ROUNDS
        return altered(start, vectors=self._plain_refit.vectors(start, None, rounds))

    @cached_property
    def _plain_refit(self) -> Refit:
        return self.refit()
