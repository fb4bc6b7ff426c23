"""Data-based influence (paper, 4.2.2): train on for T2 steps without one interaction, and score again."""

import torch
from torch import Tensor

from cfrec_fast.counterfactual.base import Counterfactual, in_blocks
from cfrec_fast.errors import InputError
from cfrec_fast.explain.question import Question
from cfrec_fast.models.retraining import retrain_each
from cfrec_fast.models.users import UserBatch

DATA_INFLUENCES = ("data", "data-paired")


def data_influence(
    counterfactual: Counterfactual, question: Question, items: Tensor, steps: int | None, *, paired: bool
) -> Tensor:
    """The model's score minus the score after `steps` more steps without the interaction.

    That difference includes whatever the steps would have changed anyway. If `paired`, the first score is
    instead the one after the same steps, with the same random numbers, on all of the data.
    """
    if counterfactual.claim != "retrained":
        raise InputError(
            "Data-based influence trains on without each interaction, so it needs users that the model "
            "was trained on, and the claim 'retrained'. With histories=, use refit."
        )
    model, users, known = counterfactual.model, question.users, items.clamp(min=0)
    owners, interactions = users.spans.owners(), users.spans.indices()
    asked = torch.arange(len(owners), device=users.device)
    if question.removable is not None:
        asked = asked[question.removable[interactions]]

    def train_on(removals: list[Tensor], whose: list[Tensor]) -> list[Tensor]:
        def look(index: int, everyone: UserBatch) -> Tensor:
            return everyone[users.rows[whose[index]]].scores(known[whose[index]])

        return retrain_each(
            model, removals, look, protocol=model.continued_protocol, steps=steps, device=users.device
        )

    before = (train_on([interactions[:0]], [users.positions])[0] if paired else users.scores(known))[owners]
    after = before.clone()
    if len(asked):
        after[asked] = torch.cat(train_on(list(interactions[asked, None]), list(owners[asked, None])))
    return in_blocks(before - after, users.spans)
