"""Posterior samples as refit's kernels read them (csrc/core/refit/samples.h)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import scipy  # loads its parts when they are used
import torch
from torch import Tensor

from cfrec_fast.ops.head import Head, pad
from cfrec_fast.ops.problems import Problems


@dataclass(frozen=True)
class Posterior:
    """In each sample, a user's θ = [factors, bias] has a Gaussian prior and Gaussian ratings:

    θ ~ N(level + effects·loadings, 1/precision)
    rating ~ N(mean + spread·(θ·[item factors, 1] + item bias), spread²/noise)
    """

    head: Head
    """Of the posterior mean. Each sample's items are regressed on its features, which averages out noise."""
    feedback: float
    """By this factor the items' response lengthens each move."""
    mean: float
    spread: float
    sweeps: int
    """How many the posterior mean is made of."""
    item: Tensor
    """[samples, factors and bias, items]"""
    user_level: Tensor
    user_precision: Tensor
    user_effects: Tensor
    noise: Tensor
    loadings: "scipy.sparse.csr_array"
    """[users, features]"""

    @cached_property
    def without_feedback(self) -> "Posterior":
        return replace(self, feedback=1.0)

    @cached_property
    def _deviation(self) -> Tensor:
        """θ = the typical user's prior mean + deviation·φ gives φ the penalty 1."""
        return (self.noise / self.user_precision).sqrt().double() / self.spread

    @cached_property
    def _typical_effect(self) -> Tensor:
        return self.user_effects.double() @ self._deviation.new_tensor(self.loadings.mean(0))

    @cached_property
    def tables(self) -> dict[str, Tensor]:
        own = (self.head.features / self.feedback).double()
        regression = torch.linalg.pinv(own.T @ own, hermitian=True, rtol=1e-10) @ own.T
        features, biases = [], []
        for item, centre, deviation in zip(
            self.item, self.user_level + self._typical_effect, self._deviation, strict=True
        ):
            slopes = self.spread * torch.nn.functional.pad(item[:-1].T.double(), (0, 1), value=1.0)
            bias = self.mean + self.spread * item[-1] + slopes @ centre
            features.append(pad(torch.cat([slopes, regression @ slopes]) * deviation, 4).float())
            biases.append(torch.cat([bias, regression @ (bias - self.head.bias)]).float())
        readout = torch.arange(len(own), sum(own.shape), dtype=torch.int32, device=own.device)
        return {"samples": torch.stack(features), "sample_bias": torch.stack(biases), "readout": readout}

    def prior_means(self, users: Tensor) -> Tensor | None:
        """[users, samples, size], as φ."""
        if self.loadings.shape[1] == 0:
            return None
        by_feature = self.user_effects.flatten(0, 1).T.cpu().numpy()
        effects = self._deviation.new_tensor(self.loadings[users.cpu().numpy()] @ by_feature)
        means = (effects.view(len(users), *self.user_level.shape) - self._typical_effect) / self._deviation
        return pad(means.float(), 4)


@dataclass(frozen=True)
class SampledProblems(Problems):
    """The vectors and the head are the posterior mean, and only say what is scored."""

    posterior: Posterior
    users: Tensor | None
    """Whose features apply. Users that the model does not know get the typical user's prior."""

    def __getitem__(self, which: Tensor) -> Self:
        return replace(super().__getitem__(which), users=None if self.users is None else self.users[which])

    @property
    def sample_arguments(self) -> dict[str, Any]:
        means = None if self.users is None else self.posterior.prior_means(self.users)
        return {**self.posterior.tables, "prior_means": means}
