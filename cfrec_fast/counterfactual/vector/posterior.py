"""Refit for a model that is an average of MCMC samples, and the optimum of no loss."""

from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.vector.refit import VectorRefit
from cfrec_fast.models.factor.users import VectorBatch


class PosteriorRefit(VectorRefit):
    def usual_margin(self) -> tuple[float, ...]:
        return self.scorer.users.posterior.margin / self.scorer.unit, tuning.POSTERIOR_SHARE  # type: ignore[attr-defined]

    def influence(self, users: VectorBatch, items: Tensor) -> Tensor:
        """There are no gradients at an optimum, so each interaction is left out in turn."""
        return Counterfactual.influence(self, users, items)
