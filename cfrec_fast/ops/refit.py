"""Refit's kernels (csrc/core/refit). docs/methods.md gives the method."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.reasons import Named, Stakes
from cfrec_fast.ops.sampled_rows import SampledLeverage
from cfrec_fast.ops.signature import call


class Schedule(NamedTuple):
    """One way to refit; see csrc/core/refit/descent.h."""

    adaptation: float
    softness: float
    rate: float
    steps: int
    momentum: float = 0.0
    lag: float = 0.0
    yielding: float = 0.0


@dataclass(frozen=True)
class Refit:
    """What refitting needs to know beyond the problems themselves."""

    schedules: tuple[Schedule, ...]
    """The kernels take the first."""
    item_leverage: Tensor | None = None
    """By row: how far its item gives way. None holds the items fixed."""
    leverage_begin: Tensor | None = None
    """Where each problem's rows stand in `item_leverage`, if not as in the loss. Not for `vectors`."""
    item_variance: Tensor | None = None
    """By item, for quadratic problems: how far its factors give way; see csrc/core/refit/estimate.h.
    For a network, by item and unit of the first layer; see csrc/core/refit/kinks.h."""
    anchored: bool = False
    """For models that have not converged: treat the trained vectors as stationary all the same."""
    item_feedback: Tensor | None = None
    """By item, for other problems: the like, for the linear part of a head; see csrc/core/refit/descent.h."""
    reach: float = math.inf
    """How far the model's retraining can move one coordinate of a vector."""
    in_search: tuple[Schedule, ...] | None = None
    """For `search`: its own refit, which `vectors` can repeat, and a rough one."""
    sampled: SampledLeverage | None = None
    """In place of `item_leverage`, which `for_users` makes from it."""

    def for_users(self, users: Tensor, problems: Problems) -> Self:
        if self.sampled is None:
            return self
        own = self.sampled.of(users, problems)
        return replace(self, item_leverage=own.values, leverage_begin=own.spans.begin, sampled=None)

    def search(
        self, problems: Problems, *, max_size: int, **goal: Any
    ) -> tuple[Answers, Tensor, Tensor, Tensor]:
        """The answers, the vectors without each set, by how much each lead exceeds its margin, and how far
        each set moves the gap. For the goal's `margins`, [users, 3], see csrc/core/refit/goal.h."""
        answers = Answers.unwritten(problems.spans, max_size)
        moved = problems.vectors.clone()
        surplus, change = torch.zeros_like(answers.lead), torch.zeros_like(answers.lead)
        call(
            "refit_search",
            self._arguments(problems) | self._search_settings,
            answers.arguments,
            goal,
            leverage_begin=self.leverage_begin,
            moved=moved,
            surplus=surplus,
            change=change,
        )
        return answers, moved, surplus, change

    def reasons(self, problems: Problems, *, n: int, size: int, **goal: Any) -> tuple[Named, Stakes]:
        """For quadratic problems."""
        named = Named.empty(problems.spans, n, size)
        stakes = Stakes.none(len(problems), n, problems.device)
        call(
            "refit_reasons",
            **self._arguments(problems),
            **named._asdict(),
            **stakes._asdict(),
            **goal,
            leverage_begin=self.leverage_begin,
            temperature=0.0,
        )
        return named, stakes

    def vectors(self, problems: Problems, absent: Tensor | None, rounds: int = 1) -> Tensor:
        """The vectors without the `absent` interactions. One round is the search's refit."""
        moved = torch.empty_like(problems.vectors)
        torch.ops.cfrec.refit_vector(
            **self._arguments(problems) | (self._search_settings if rounds == 1 else {}),
            absent=absent,
            rounds=rounds,
            whole_system=rounds == 1 and not problems.is_quadratic,
            moved=moved,
        )
        return moved

    def _arguments(self, problems: Problems) -> dict[str, Any]:
        return {**problems.arguments, **problems.sample_arguments, **self._settings}

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return {
            "item_leverage": self.item_leverage,
            "anchored": self.anchored,
            "item_variance": self.item_variance,
            "item_feedback": self.item_feedback,
            "reach": self.reach,
            **_on_host(self.schedules[:1]),
        }

    @cached_property
    def _search_settings(self) -> dict[str, Any]:
        return _on_host(self.in_search or self.schedules[:1])


@lru_cache(16)
def _on_host(schedules: tuple[Schedule, ...]) -> dict[str, Tensor]:
    return {"schedules": torch.tensor(schedules, dtype=torch.float32, device="cpu")}
