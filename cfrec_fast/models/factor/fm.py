"""A Bayesian factorization machine (Freudenthaler et al., 2011), trained by Gibbs sampling."""

import hashlib
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from cfrec_fast import limits, progress, tuning
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models import checks
from cfrec_fast.models.alike import note_if_alike
from cfrec_fast.models.base import CPU, Retrainer, Weights, unknown_protocol
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor import fm_noise, health, taste
from cfrec_fast.models.factor.base import FactorModel
from cfrec_fast.models.factor.fm_average import ScoreAverage
from cfrec_fast.models.factor.fm_data import SIDES, chain_data, feature_tensors, user_loadings
from cfrec_fast.models.factor.stars import Scale
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.gibbs import Chain, ChainData, state_shapes
from cfrec_fast.ops.head import Head, with_column
from cfrec_fast.ops.native import Device, choose_device, torch_on_one_thread
from cfrec_fast.ops.posterior import Posterior, SampledProblems
from cfrec_fast.ops.problems import Loss, Problems


class FM(FactorModel):
    """Scores are the posterior mean over `sweeps` sweeps, which follow `burn_in` discarded ones.

    The penalties and the noise are sampled too. Only where most users or items have few ratings is the
    factors' prior fixed, at `factor_precision`. `samples` evenly spaced draws are kept for refit.
    """

    kind = "fm"
    influence_steps = tuning.FM_INFLUENCE_SWEEPS
    continued_protocol = "continued"
    states_items = False

    def __init__(
        self,
        dim: int = 8,
        seed: int = 0,
        *,
        sweeps: int = 2000,
        burn_in: int = 200,
        samples: int = 100,
        factor_precision: float | None = None,
    ) -> None:
        self.dim = limits.check("FM dim", dim)
        self.seed = checks.whole("seed", seed, least=0)
        self.sweeps = checks.whole("sweeps", sweeps)
        self.burn_in = checks.whole("burn_in", burn_in, least=0)
        self.samples = min(limits.check("samples", samples), self.sweeps)
        self._asked = checks.optional(checks.positive, "factor_precision", factor_precision)
        self.factor_precision = self._asked

    @property
    def settings(self) -> dict[str, Any]:
        own = ["factor_precision"] * (self.factor_precision is not None)
        return {name: getattr(self, name) for name in ("dim", "seed", "sweeps", "burn_in", "samples", *own)}

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        """The posterior mean as for MF, the features, the kept samples, and where the chain stopped."""
        users, items, size, rank = data.n_users, data.n_items, self.dim + 1, tuning.FM_RANK_PER_DIM * self.dim
        shapes: dict[str, tuple[int, ...]] = {"mean": (), "spread": ()}
        for side, count in zip(SIDES, (users, items), strict=True):
            counts = self._feature_counts[side]
            shapes[side], shapes[f"{side}_bias"] = (count, rank), (count,)
            shapes[f"{side}_features.counts"] = (len(counts),)
            shapes[f"{side}_features.members"] = shapes[f"{side}_features.loadings"] = (int(counts.sum()),)
        features = [len(counts) for counts in self._feature_counts.values()]
        state = state_shapes(self.dim, users, items, sum(features))
        return {
            **shapes,
            **{f"chain.{name}": shape for name, shape in state.items()},
            "samples.item": (self.samples, size, items),
            "samples.user_level": (self.samples, size),
            "samples.user_precision": (self.samples, size),
            "samples.user_effects": (self.samples, size, features[0]),
            "samples.noise": (self.samples, 1),
        }

    def adopt(self, data: Interactions, weights: Weights) -> Self:
        self._feature_counts = {side: weights[f"{side}_features.counts"] for side in SIDES}
        return super().adopt(data, weights)

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        vectors = with_column(weights["user"], weights["user_bias"])
        head = Head.dot(with_column(weights["item"], 1.0), weights["item_bias"] + weights["mean"])
        parts = vectors, rows.by_user.spans, head, Loss(rows.by_user.others, rows.by_user.values, 0.0)
        if not (samples := _under("samples", weights)):  # a retrained chain keeps none
            return Problems(*parts)
        posterior = Posterior(
            head,
            tuning.FM_FEEDBACK,
            float(weights["mean"]),
            float(weights["spread"]),
            self.sweeps,
            **samples,
            loadings=user_loadings(weights, self.data.n_users),
        )
        users = torch.arange(len(vectors), device=rows.device)
        return SampledProblems(*parts, posterior, users)

    def history_problems(self, trained: Problems, rows: Rows) -> Problems:
        """Users who are folded in never moved the items, and have no features."""
        assert isinstance(trained, SampledProblems)
        loss, posterior = (
            Loss(rows.by_user.others, rows.by_user.values, 0.0),
            trained.posterior.without_feedback,
        )
        return replace(trained, spans=rows.by_user.spans, loss=loss, posterior=posterior, users=None)

    def fit(
        self,
        data: Interactions,
        device: Device = "auto",
        *,
        item_features: Any = None,
        user_features: Any = None,
    ) -> Self:
        """Features come from `read_item_features` or `read_user_features`, or are matrices by ID."""
        checks.interactions(data)
        given = {
            **feature_tensors("user", user_features, data.n_users),
            **feature_tensors("item", item_features, data.n_items),
            **_moments(data),
        }
        chosen = choose_device(device)
        given = {name: tensor.to(chosen) for name, tensor in given.items()}
        usual = tuning.FM_FACTOR_PRECISION if taste.has_light_side(data) else None
        self.factor_precision = self._asked or usual
        with torch_on_one_thread():
            weights, halfway = self._train(_in_stars(data, given, chosen)[0], given)
        note_if_alike(self.adopt(data, weights), chosen, health.LITTLE_TASTE)
        if halfway is not None:
            self.calibration = fm_noise.prior(self, fm_noise.of_chain(self, halfway, chosen), chosen)
        return self

    def prior(self) -> Calibration:
        """Where the chain's noise was not measured. It falls with the root of the sweeps."""
        return fm_noise.prior(self, tuning.CHAIN_NOISE * (tuning.POSTERIOR_SWEEPS / self.sweeps) ** 0.5, CPU)

    def _chain(self, data: ChainData, seed: int, **options: Any) -> Chain:
        return Chain(data, self.dim, seed, factor_precision=self.factor_precision, **options)

    def _train(self, data: ChainData, given: Weights) -> tuple[Weights, Weights | None]:
        """The weights, and the posterior mean halfway."""
        chain = self._chain(data, _seed(self.seed))
        chain.run(self.burn_in)
        average, samples = ScoreAverage(tuning.FM_RANK_PER_DIM * self.dim), []
        halfway = None
        for kept in range(1, self.samples + 1):
            progress.report("Training", chain.sweeps, self.burn_in + self.sweeps)
            _add_sweeps(average, chain, self.sweeps * kept // self.samples - average.sweeps)
            samples.append(_sample(chain))
            if kept == self.samples // 2:
                halfway = copy(average).weights(given["mean"], given["spread"])
        progress.report("Training", 1, 1)
        return {
            **given,
            **average.weights(given["mean"], given["spread"]),
            **{f"chain.{name}": tensor for name, tensor in chain.state.items()},
            **{f"samples.{name}": torch.stack([one[name] for one in samples]) for name in samples[0]},
        }, halfway

    def retrainer(self, protocol: str, steps: int | None, device: torch.device) -> Retrainer:
        """`warm` and `scratch` run a fresh chain with another seed; `continued` runs the trained one on."""
        if protocol not in ("warm", "scratch", "continued"):
            raise unknown_protocol(self, protocol, "warm", "scratch", "continued")
        trained = self.weights_on(device)
        data, source = _in_stars(self.data, trained, device)
        state = _under("chain", trained)

        def run(dropped: Tensor) -> Iterator[Weights]:
            for mask in dropped:
                both = torch.cat([mask, mask.index_select(0, source)])
                if protocol == "continued":
                    done = self.burn_in + self.sweeps
                    chain = self._chain(data, _seed(self.seed), state=state, sweeps_before=done, dropped=both)
                else:
                    chain = self._chain(data, _seed(self.seed, mask.nonzero().tolist()), dropped=both)
                    chain.run(self.burn_in)
                average = ScoreAverage(tuning.FM_RANK_PER_DIM * self.dim)
                _add_sweeps(average, chain, steps or self.sweeps)
                yield average.weights(trained["mean"], trained["spread"])

        return Retrainer(run, bytes_each=len(self.data))


def _moments(data: Interactions) -> Weights:
    moments = {"mean": data.values.mean(dtype="float64"), "spread": health.rating_spread(data)}
    return {name: torch.tensor(value, dtype=torch.float32) for name, value in moments.items()}


def _in_stars(data: Interactions, features: Weights, device: torch.device) -> tuple[ChainData, Tensor]:
    """What the chain reads, the same on any scale of ratings, and where its rows by item stand by user."""
    stars = Scale.of(data).in_stars(data)
    rows = Rows.of(stars, device)
    assert rows.by_item.source is not None
    return chain_data(rows, {**features, **_moments(stars)}), rows.by_item.source


def _under(group: str, weights: Weights) -> dict[str, Tensor]:
    prefix = f"{group}."
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def _seed(*parts: object) -> int:
    """Chains that lack different ratings share no random numbers with each other, or with the trained one."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6])


def _add_sweeps(average: ScoreAverage, chain: Chain, sweeps: int) -> None:
    for done in range(0, sweeps, tuning.FM_STRETCH):
        users, items = chain.trace(min(tuning.FM_STRETCH, sweeps - done))
        health.require_finite(chain.state, "Rescale the ratings or the features.")
        average.add(users, items)


def _sample(chain: Chain) -> dict[str, Tensor]:
    """All that a user's conditional posterior depends on."""
    state = chain.state
    parts = {
        "item": chain.by_side(state["draws"])[1],
        "user_level": state["level"][0],
        "user_precision": state["precision"][0],
        "user_effects": state["effects"][:, : chain.data.user_features],
        "noise": state["noise"],
    }
    return {name: tensor.clone() for name, tensor in parts.items()}
