"""Refit's kernels (csrc/core/refit) with their constants. docs/methods.md gives the method."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.head import Head
from cfrec_fast.ops.posterior import NO_SAMPLES, SampledProblems
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.signature import call

TEMPERATURE = 0.03
# The items' feedback is the largest cause of a retraining's overshoot, but other users add to it.
OVERSHOOT = 1.15


class Margin(NamedTuple):
    """By how much a set has to win; see csrc/core/refit/goal.h. `base` is in stars."""

    base: float
    share: float = 0.0
    share_of_one: float = 0.0


DOT_MARGIN = Margin(0.002)
MLP_MARGIN = Margin(0.01, 0.005, 0.3)
# A live GMF half overshoots in retraining as a dot head does, and the refits of a network do not see that.
MIXED_MARGIN = Margin(0.02, 0.08, 0.25)


class Schedule(NamedTuple):
    """One way to refit; see csrc/core/refit/descent.h."""

    adaptation: float
    softness: float
    rate: float
    steps: int


def _usual_margin(head: Head) -> Margin:
    if not head.widths:
        return DOT_MARGIN
    return MIXED_MARGIN if head.features.shape[1] > head.widths[0] else MLP_MARGIN


@lru_cache
def _on_host(*schedules: Schedule) -> Tensor:
    return torch.tensor(schedules, dtype=torch.float32, device="cpu")


@dataclass(frozen=True)
class Refit:
    """What refitting needs to know beyond the problems themselves."""

    unit: float = 1.0
    """The spread of the model's scores over that of a typical five-star model. It scales the constants."""
    item_leverage: Tensor | None = None
    """By row: how far its item gives way. None holds the items fixed."""
    anchored: bool = False
    """For models that have not converged: treat the trained vectors as stationary all the same."""
    margins: tuple[float, float] | None = None
    """In place of the usual ones: the least lead, in units, and the share of the gap's change on top."""
    item_variance: Tensor | None = None
    """By item, for quadratic problems: how far its factors give way; see csrc/core/refit/estimate.h."""
    temperature: float = TEMPERATURE
    """In units: the search also works against the rivals that are about this far behind the best."""

    def search(
        self,
        problems: Problems,
        pool: Tensor,
        *,
        k: int,
        max_size: int,
        caution: float,
        removable: Tensor | None,
        subject: Tensor | None = None,
    ) -> tuple[Answers, Tensor, Tensor]:
        """The answers, the vectors without each set, and by how much each lead exceeds its margin."""
        answers = Answers.unwritten(problems.spans, max_size)
        moved, surplus = problems.vectors.clone(), torch.zeros_like(answers.lead)
        base, share, share_of_one = Margin(*self.margins or _usual_margin(problems.head))
        if isinstance(problems, SampledProblems):
            base = problems.posterior.margin / self.unit
        call(
            "refit_search",
            **self._arguments(problems),
            **answers.arguments,
            pool=pool,
            k=k,
            subject=subject,
            removable=removable,
            margin=caution * base * self.unit,
            margin_share=caution * share,
            temperature=self.temperature * self.unit,
            margin_share_of_one=caution * share_of_one,
            item_variance=self.item_variance,
            overshoot=OVERSHOOT * min(caution, 1.0),
            moved=moved,
            surplus=surplus,
        )
        return answers, moved, surplus

    def vectors(self, problems: Problems, absent: Tensor | None, rounds: int = 1) -> Tensor:
        """The vectors without the `absent` interactions."""
        moved = torch.empty_like(problems.vectors)
        torch.ops.cfrec.refit_vector(
            **self._arguments(problems),
            absent=absent,
            rounds=rounds,
            whole_system=rounds == 1 and not problems.is_quadratic,
            moved=moved,
        )
        return moved

    def _arguments(self, problems: Problems) -> dict[str, Any]:
        if problems.head.widths:
            schedules = [Schedule(0.7, 0.002 * self.unit**0.5, 0.7, 30), Schedule(0.3, 0.0, 0.3, 30)]
        else:
            schedules = [Schedule(1.0, 0.0, 1.0, 1 if problems.is_quadratic else 12)]
        return {
            **problems.arguments,
            **(problems.sample_arguments if isinstance(problems, SampledProblems) else NO_SAMPLES),
            "item_leverage": self.item_leverage,
            "schedules": _on_host(*schedules),
            "anchored": self.anchored,
        }
