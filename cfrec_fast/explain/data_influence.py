"""Data-based influence (paper, 4.2.2): train on for T2 steps without one interaction, and score again."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cfrec_fast.errors import InputError
from cfrec_fast.explain.question import Question
from cfrec_fast.models.base import Model
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.models.retraining import retrain_each
from cfrec_fast.ops.spans import Spans

DATA_INFLUENCES = ("data", "data-paired")
DEFAULT_STEPS = {"fm": 20, "mf": 3, "implicit-mf": 3, "ncf": 100}
"""T2, in sweeps or Adam steps. Other models take as many as their protocol `warm` does."""


class DataInfluence:
    """The model's score minus the score after `steps` more steps without the interaction.

    That difference includes whatever the steps would have changed anyway. If `paired`, the first score is
    instead the one after the same steps, with the same random numbers, on all of the data.
    """

    def __init__(self, model: Model, device: torch.device, steps: int | None, *, paired: bool) -> None:
        self.model, self.device, self.steps, self.paired = model, device, steps, paired

    def __call__(self, question: Question, items: Tensor) -> Tensor:
        if question.folded_in:
            raise InputError(
                "Data-based influence trains on without each interaction, so it needs users that the model "
                "was trained on. With histories=, use refit."
            )
        spans, known = question.problems.spans, items.clamp(min=0).long()
        owners, interactions = spans.owners(), spans.indices()
        asked = (
            torch.arange(spans.total, device=self.device)
            if question.removable is None
            else question.removable[interactions].nonzero()[:, 0]
        )

        def scores(scorer: Scorer, which: Tensor | slice) -> Tensor:
            users = question.users[which].repeat_interleave(items.shape[1])
            return scorer.users.pair_scores(users, known[which].flatten()).view(-1, items.shape[1])

        def train_on(removals: Any, look: Callable[[int, Scorer], Any]) -> list[Any]:
            protocol = self.model.continued_protocol
            return retrain_each(
                self.model, removals, look, protocol=protocol, steps=self.steps, device=self.device
            )

        (control,) = (
            train_on([interactions[:0]], lambda _, scorer: scorer)
            if self.paired
            else [self.model.scorer(self.device)]
        )
        before = scores(control, slice(None))[owners]
        after = before.clone()

        def look(index: int, scorer: Scorer) -> None:
            place = asked[index : index + 1]
            after[place] = scores(scorer, owners[place])

        train_on(interactions[asked, None], look)
        return _in_blocks(before - after, spans)


def _in_blocks(by_interaction: Tensor, spans: Spans) -> Tensor:
    """From [all interactions, items] to a block [items, history] for each user in turn."""
    return torch.cat([block.T.flatten() for block in by_interaction.split(spans.length.tolist() or [0])])
