"""Models with a free vector for each user. They state the user and item problems that the kernels solve."""

import math
from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast.models.base import Model, Weights
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor.sampling import Training
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.sampled_rows import SampledLeverage

Adaptation = tuple[Tensor | SampledLeverage | None, Tensor | None]


class FactorModel(Model):
    converged: bool = True
    """If not, refit measures a removal's effect against the trained vector as though that were optimal."""
    states_items: bool = True
    """Whether `item_problems` gives any. If not, the paper's methods take the user's block alone."""

    @abstractmethod
    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        """Every user's vector against the items. `weights` are on the rows' device."""

    def item_problems(self, weights: Weights, rows: Rows) -> Problems | None:
        """The same with the sides swapped, or None if the model cannot say how its items would move."""
        return None

    def history_problems(self, trained: Problems, rows: Rows) -> Problems:
        """The problems of histories that are folded in, with any vectors. `trained` are the users' own."""
        if (loss := self.loss_like(trained.loss, rows.by_user)) is None:
            return self.user_problems(self.scoring_weights(rows.device), rows)
        return replace(trained, spans=rows.by_user.spans, loss=loss)

    def loss_like(self, usual: Loss, side: Side) -> Loss | None:
        """The users' loss on other rows. A model that states it spares each fold-in a pass over all items."""
        return None

    def prior(self) -> Calibration | None:
        """For a model whose retraining is less predictable than that of one which stands still."""
        return None

    @property
    def has_trainer(self) -> bool:
        """If not, nothing can say how well its `retrained` claims hold."""
        return True

    def training(self) -> Training | None:
        """For a trainer that samples its negatives."""
        return None

    def shared_parameters(self, weights: Weights) -> tuple[Tensor, float] | None:
        """For influence over all parameters: a network's weights on its GMF half, and their penalty."""
        return None

    def scorer(self, device: torch.device, weights: Weights | None = None) -> Scorer:
        return Scorer(self.user_problems(weights or self.scoring_weights(device), Rows.of(self.data, device)))

    def users(self, device: torch.device, weights: Weights | None = None) -> VectorBatch:
        scorer = self.scorer(device, weights)
        return VectorBatch.of(self.data, scorer.users, scorer, self.history_problems)

    def retrained_users(self, weights: Weights, dropped: Tensor) -> VectorBatch:
        return self.users(dropped.device, weights)

    def item_feedback(self, device: torch.device) -> Tensor | None:
        """For a network with a dot product beside it; see `Refit`."""
        return None

    def reach(self) -> float:
        """How far a retraining by the model's protocol can move one coordinate of a user's vector."""
        return math.inf

    def item_side(self, device: torch.device) -> Problems | None:
        return self.item_problems(self.scoring_weights(device), Rows.of(self.data, device))

    def item_adaptation(self, device: torch.device, only: Tensor | None = None) -> Adaptation:
        """Each rating's leverage and each item's variance, where the model has them; see `Refit`.

        They are undefined for the items that `only` does not mark.
        """
        weights, rows = self.scoring_weights(device), Rows.of(self.data, device)
        items = item_leverage = item_variance = None
        for piece in rows.in_pieces(only) if self.states_items else ():
            side = piece.by_item
            if items is not None and (loss := self.loss_like(items.loss, side)):
                items = replace(items, spans=side.spans, loss=loss)
            elif (items := self.item_problems(weights, piece)) is None:
                break
            if item_leverage is None:
                item_leverage = torch.empty_like(rows.by_user.values)
                item_variance = items.blank_variances()
            assert side.source is not None
            items.leverage(side.source, item_leverage, item_variance)
        return item_leverage, item_variance
