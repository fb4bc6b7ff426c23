"""Refit for a model that is an average of MCMC samples, and the optimum of no loss."""

from dataclasses import replace

from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.vector.refit import VectorRefit
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor.taste import has_light_side
from cfrec_fast.models.factor.users import VectorBatch


class PosteriorRefit(VectorRefit):
    def usual_errors(self) -> Calibration:
        """The noise of a posterior mean falls with the root of its sweeps. Rare items have most."""
        data, sweeps = self.model.data, self.scorer.users.posterior.sweeps  # type: ignore[attr-defined]
        usual = Calibration.prior("long-tailed posterior" if has_light_side(data) else "posterior", data)
        return replace(usual, base=usual.base * (tuning.POSTERIOR_SWEEPS / sweeps) ** 0.5)

    def influence(self, users: VectorBatch, items: Tensor) -> Tensor:
        """There are no gradients at an optimum, so each interaction is left out in turn."""
        return Counterfactual.influence(self, users, items)
