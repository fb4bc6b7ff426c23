"""The one thing that an explainer needs from a model: a user's scores without some interactions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.goal import Found, Goal, Proposer
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import Model
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.users import UserBatch
from cfrec_fast.ops import native
from cfrec_fast.ops.reasons import Named, Stakes
from cfrec_fast.ops.spans import Lists, Spans, pieces

Estimator = Callable[[Any, Tensor], Tensor]
"""(users, int32 items [users, k] with −1 past the last) gives a block [k, history] for each user in turn:
by how much each interaction raises each score."""


class Counterfactual:
    """A subclass gives `kernel_search`, or `proposer` for the shared loop, or each for some goals."""

    claim: str = "rescored"
    exact: bool = True
    """Whether `without` is the truth and no estimate. It then confirms every set."""
    paper_scope: str = "user"
    """The influence that ACCENT and FIA take on this model."""
    calibration: Calibration | None = None
    """The error model of an estimate, in scores of `unit`."""
    confidence: float = tuning.CONFIDENCE
    """What a set has to reach to be `found`."""

    def __init__(self, model: Model, everyone: UserBatch) -> None:
        self.model, self.everyone = model, everyone

    @property
    def unit(self) -> float:
        return 1.0

    @property
    def clear_lead(self) -> float:
        """A lead that further training would not undo."""
        return 0.0

    def start(self, users: Any) -> UserBatch:
        """These users with nothing removed, ready for the questions about one batch."""
        return users.rescored() if self.claim == "rescored" else users

    def without(self, users: Any, sets: Lists) -> UserBatch:
        """These users without those positions of their histories."""
        return users.without(sets)

    def kernel_search(self, goal: Goal) -> Found | None:
        return None

    def proposer(self, goal: Goal) -> Proposer:
        raise NotImplementedError

    def kernel_reasons(self, goal: Goal) -> tuple[Named, Stakes] | None:
        """All of explain/reasons.py at once, for the first `goal.k` items of the pool."""
        return None

    def least_lead(self, goal: Goal, change: Tensor, size: Tensor) -> Tensor | float:
        """By how much `without` has to say that a set of that size wins, which moved a gap that far."""
        return 0.0

    def shortfall(self, goal: Goal, after: Any) -> Tensor | float:
        """By how much a retraining is known to fall short of the lead that `without` gave these users."""
        return 0.0

    def corrector(self) -> Any:
        """For an estimate that can learn from retrainings: a `Corrector`."""
        return None

    def error_model(self, goal: Goal) -> dict[str, Any]:
        """An estimate's `margins`, `curve` and `noisy_base`; see csrc/core/aftermath.h."""
        return {}

    def pool_size(self, reach: int) -> int:
        """How many of the best items a search needs, to reason about the first `reach`."""
        return reach + 1

    def bytes_each(self, users: Any, reach: int) -> Tensor:
        """About the memory that a search takes for each user."""
        return (4 * reach + 4) * users.spans.length

    def influence(self, users: Any, items: Tensor) -> Tensor:
        """An `Estimator`. This one leaves out each interaction in turn."""
        spans, known = users.spans, items.clamp(min=0)
        owners = spans.owners()
        positions = spans.indices(owners) - spans.begin[owners]
        falls, tried = users.scores(known)[owners], torch.arange(len(owners), device=users.device)
        if (visible := users.visible()) is not None:
            falls[~visible], tried = 0, tried[visible]
        for part in pieces(self.bytes_each(users, 1)[owners[tried]], native.working_memory(users.device)):
            own = tried[part]
            singles = Lists.packed(torch.ones_like(own), positions[own])
            falls[own] -= self.without(users[owners[own]], singles).scores(known[owners[own]])
        return in_blocks(falls, spans)

    def estimator(self, scope: str) -> Estimator:
        if scope != "user":
            raise InputError(
                f"Influence {scope!r} needs the gradients by the items' parameters at an optimum, which "
                f"{type(self.model).__name__} does not state. Use influence='user'."
            )
        return self.influence


def in_blocks(by_interaction: Tensor, spans: Spans) -> Tensor:
    """From [all interactions, items] to a block [items, history] for each user in turn."""
    return torch.cat([block.T.flatten() for block in by_interaction.split(spans.length.tolist() or [0])])
