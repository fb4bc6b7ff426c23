"""Refit for a model that is an average of MCMC samples, and the optimum of no loss."""

from torch import Tensor

from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.vector.refit import VectorRefit
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor.users import VectorBatch


class PosteriorRefit(VectorRefit):
    def usual_errors(self) -> Calibration:
        return Calibration.prior("posterior", self.model.data)

    def influence(self, users: VectorBatch, items: Tensor) -> Tensor:
        """There are no gradients at an optimum, so each interaction is left out in turn."""
        return Counterfactual.influence(self, users, items)
