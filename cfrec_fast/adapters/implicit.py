"""ALS and BPR of the library implicit, whose IDs are the training matrix's row and column numbers."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy  # loads its parts when they are used
import torch

from cfrec_fast import limits, tuning
from cfrec_fast.adapters import self_check
from cfrec_fast.adapters.base import Wrapped, protocol_for
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.readers.interactions import read_interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import CPU, Weights
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor import objectives
from cfrec_fast.models.factor.implicit_mf import confidence_loss, over_all_pairs
from cfrec_fast.models.factor.sampling import Training
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.head import Head, pad
from cfrec_fast.ops.problems import Loss, Problems

_SIDES = ("user", "item")


@dataclass(eq=False, repr=False)
class _Factors(Wrapped):
    factors: int
    regularization: float
    iterations: int
    random_state: int
    dtype: str = field(default="float32", kw_only=True)
    """The trainer's. The same seed gives other initial factors in another one."""

    library = ("implicit", "implicit")

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        return {"user": (data.n_users, self.factors), "item": (data.n_items, self.factors)}

    def _fit(self, trainer: Any, kept: np.ndarray, warm: bool) -> Weights:
        data = self.data.select(kept)
        arrays = data.values, data.items, data.offsets.astype(np.int32)
        if warm:
            trainer.user_factors, trainer.item_factors = (
                self.weights[side].numpy().astype(self.dtype) for side in _SIDES
            )
        trainer.fit(scipy.sparse.csr_matrix(arrays, shape=(data.n_users, data.n_items)), show_progress=False)
        return _weights_of(trainer)


@dataclass(eq=False, repr=False)
class ImplicitALS(_Factors):
    """Σ c·(t − score)² + regularization·‖factors‖² over all pairs.

    A stored value v has c = |alpha·v|, and t = 1 if it is positive. A missing pair has c = 1 and t = 0.
    """

    alpha: float
    use_cg: bool
    unrest: float = 0.0
    """How far one more sweep would move the lead of a user's first item, in the scorer's units."""

    kind = "implicit-als"

    def prior(self) -> Calibration:
        """Training on moves the scores of an unconverged model, by many times one sweep's change."""
        usual = Calibration.prior("steady", self.data)
        drift = min(tuning.ALS_DRIFT * self.unrest, tuning.LARGEST_ALS_DRIFT)
        return replace(usual, base=usual.base + drift, base_power=0.0) if self.protocol == "warm" else usual

    def retraining_cost(self) -> float:
        data, (each, per_factor, per_square) = self.data, tuning.ALS_COST
        solves = (data.n_users + data.n_items) * self.factors**2 * per_square
        return self.iterations * (len(data) * (each + per_factor * self.factors) + solves)

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        return over_all_pairs(weights["user"], weights["item"], rows.by_user, self._loss(rows.by_user))

    def item_problems(self, weights: Weights, rows: Rows) -> Problems:
        return over_all_pairs(weights["item"], weights["user"], rows.by_item, self._loss(rows.by_item))

    def _loss(self, side: Side) -> Loss:
        return confidence_loss(side, (self.alpha * side.values).abs(), self.regularization)

    def retrained(self, kept: np.ndarray, *, warm: bool, epochs: int | None) -> Weights:
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):  # as implicit demands
            trainer = AlternatingLeastSquares(
                self.factors,
                self.regularization,
                self.alpha,
                dtype=self.dtype,
                use_cg=self.use_cg,
                iterations=epochs or self.iterations,
                num_threads=torch.get_num_threads(),
                random_state=self.random_state,
            )
            return self._fit(trainer, kept, warm)


@dataclass(eq=False, repr=False)
class ImplicitBPR(_Factors):
    """−log σ(positive − negative) and a penalty for each triple, with negatives drawn by popularity.

    The last of the `factors` is the item's bias, and 1 for every user.
    """

    learning_rate: float
    verify_negative_samples: bool

    kind = "implicit-bpr"
    states_items = False

    def retraining_cost(self) -> float:
        each, per_factor = tuning.SGD_COST
        return self.iterations * len(self.data) * (each + per_factor * self.factors)

    def training(self) -> Training:
        popularity = Rows.of(self.data, CPU).by_user.others.bincount(minlength=self.data.n_items)
        # Gradient steps that add up to the length T restrain a vector as the penalty 1/T does.
        restraint = 1 / (self.learning_rate * self.iterations)
        return Training(True, popularity, redraws=False, decay_share=self.regularization, restraint=restraint)

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        training, count = self.training(), objectives.negatives_each(len(self.data))
        loss = objectives.pairwise(rows, count, training.chances, training.restraint)
        head = Head.dot(weights["item"][:, :-1], weights["item"][:, -1])
        vectors = pad(weights["user"][:, :-1], 4)
        return Problems(vectors, rows.by_user.spans, head, replace(loss, penalty_share=self.regularization))

    def retrained(self, kept: np.ndarray, *, warm: bool, epochs: int | None) -> Weights:
        from implicit.cpu.bpr import BayesianPersonalizedRanking

        trainer = BayesianPersonalizedRanking(
            self.factors - 1,
            self.learning_rate,
            self.regularization,
            dtype=np.dtype(self.dtype).type,
            iterations=epochs or self.iterations,
            num_threads=1,  # its threads race, so that no run would repeat
            verify_negative_samples=self.verify_negative_samples,
            random_state=self.random_state,
        )
        return self._fit(trainer, kept, warm)


def wrap_als(model: Any, data: Any, *, check_data: bool = True) -> ImplicitALS:
    source = _on_cpu(model)
    alpha = checks.positive("alpha", source.alpha)
    wrapped = ImplicitALS(**_settings(source), alpha=alpha, use_cg=bool(source.use_cg))
    _adopt(wrapped, source, data, check_data)
    if (
        check_data
        and wrapped.iterations >= tuning.ALS_LEAST_SWEEPS
        and abs((scale := _best_scale(wrapped)) - 1) > tuning.ALS_SCALE_SLACK
    ):
        raise InputError(
            f"On this data the model's scores ought to be {scale:.2f} times what they are, so it was "
            "trained on other values or interactions. Give the very matrix that fit got, after any weighting."
        )
    wrapped.unrest = _unrest(wrapped)
    return wrapped


def wrap_bpr(model: Any, data: Any, *, check_data: bool = True) -> ImplicitBPR:
    source = _on_cpu(model)
    wrapped = ImplicitBPR(
        **_settings(source),
        learning_rate=checks.positive("learning_rate", source.learning_rate),
        verify_negative_samples=bool(source.verify_negative_samples),
    )
    _adopt(wrapped, source, data, check_data)
    return wrapped


def _on_cpu(model: Any) -> Any:
    if model.user_factors is None or model.item_factors is None:
        raise InputError(f"This {type(model).__name__} has not been trained. Call its fit first.")
    source = model.to_cpu() if hasattr(model, "to_cpu") else copy.copy(model)
    # Only implicit's GPU code takes float16.
    dtype = np.promote_types(source.user_factors.dtype, np.float32)
    source.user_factors = source.user_factors.astype(dtype, copy=False)
    source.item_factors = source.item_factors.astype(dtype, copy=False)
    return source


def _settings(source: Any) -> dict[str, Any]:
    seed = source.random_state
    return {
        "factors": limits.check("dim", source.user_factors.shape[1]),
        "regularization": checks.positive("regularization", source.regularization, or_zero=True),
        "iterations": checks.whole("iterations", source.iterations),
        "random_state": int(seed) if isinstance(seed, int | np.integer) else 0,
        "dtype": source.user_factors.dtype.name,
    }


def _weights_of(source: Any) -> Weights:
    return checks.tensors({"user": source.user_factors, "item": source.item_factors})


def _adopt(wrapped: _Factors, source: Any, given: Any, check_data: bool) -> None:
    data, shape = as_interactions(given), (len(source.user_factors), len(source.item_factors))
    if shape != (data.n_users, data.n_items):
        transposed = shape == (data.n_items, data.n_users)
        raise InputError(
            f"The model has {shape[0]:,} users and {shape[1]:,} items, but the data has {data.n_users:,} and "
            f"{data.n_items:,}. "
            + ("The matrix is transposed: give" if transposed else "Give")
            + " the matrix that the model was trained on, as users by items."
        )
    wrapped.adopt(data, _weights_of(source)).protocol = protocol_for(source.random_state)
    nothing_had = scipy.sparse.csr_matrix((1, data.n_items), dtype=np.float32)

    def theirs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = zip(users.tolist(), items.tolist(), strict=True)
        return np.array(
            [source.recommend(user, nothing_had, 1, False, items=[item])[1][0] for user, item in pairs]
        )

    self_check.same_scores(wrapped, theirs)
    if check_data:
        self_check.knows_the_data(wrapped, remedy="A matrix must be users by items.")


def as_interactions(given: Any) -> Interactions:
    """Unlike `read_interactions`, keeps a matrix's stored zeros, which implicit does not treat as missing."""
    if given is None:
        raise InputError("implicit's models do not keep their data. Use cf.wrap(model, user_items).")
    if not scipy.sparse.issparse(given):
        return checks.interactions(read_interactions(given))
    limits.check("users", given.shape[0])
    limits.check("items", given.shape[-1])
    matrix = given.tocsr().tocoo()
    users, items = map(np.arange, matrix.shape)
    kind = "ratings" if (matrix.data < 0).any() else "counts"
    data = Interactions.from_arrays(
        matrix.row, matrix.col, matrix.data, kind=kind, user_ids=users, item_ids=items
    )
    if len(data) != matrix.nnz:
        raise InputError("The matrix stores a pair twice. Call its sum_duplicates() and train on the result.")
    return checks.interactions(data)


def _best_scale(model: ImplicitALS) -> float:
    """The factor on the items that would fit best. The sweep that solved for them leaves it at 1."""
    users = model.scorer(CPU).users
    loss, vectors, scores = users.loss, users.vectors.double(), users.scores().double()
    assert loss.precision is not None and loss.curvature is not None
    precision = loss.precision[:, : vectors.shape[1]].double()
    background = (vectors @ precision * vectors).sum() + loss.penalty * precision.trace()
    return float((loss.target * scores).sum() / (background + (loss.curvature * scores**2).sum()))


def _unrest(model: ImplicitALS) -> float:
    scorer = model.scorer(CPU)
    users = scorer.users[torch.arange(0, len(scorer.users), -(-len(scorer.users) // 500))]
    best = scorer.top(users, 2)[0].clamp(min=0)
    change = users.newton_step() - users.vectors
    gap_change = (change * users.head.features[best].diff(dim=1)[:, 0]).sum(1)
    return float(f"{gap_change.nan_to_num().double().square().mean().sqrt() / scorer.unit:.2g}")
