"""Any torch module that scores pairs of users and items from tables of user vectors."""

import copy
import inspect
import logging
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfrec_fast import limits, tuning
from cfrec_fast.adapters import self_check
from cfrec_fast.adapters.base import Wrapped, seeded
from cfrec_fast.adapters.inspection import Anatomy, call_forward, inspect_module
from cfrec_fast.adapters.meter import cost_of
from cfrec_fast.adapters.recognition import read_head
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.readers.interactions import read_interactions
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import CPU, Weights
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor import objectives
from cfrec_fast.models.factor.linearised import ModuleProblems
from cfrec_fast.models.factor.lookups import Forward
from cfrec_fast.models.factor.module_scorer import ModuleScorer
from cfrec_fast.models.factor.sampling import Training
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.problems import Loss, Problems

log = logging.getLogger("cfrec_fast")

LOSSES = ("mse", "bce", "bpr")
_SAMPLED_USERS = 200
Retrain = Callable[[nn.Module, Interactions], nn.Module | None]


@dataclass(eq=False, repr=False)
class TorchModule(Wrapped):
    """The mean loss + ½·weight_decay·‖embeddings‖². The weights are the module's state_dict."""

    loss: str
    negatives: int
    penalty: float = 0.0
    damping: float = 0.0
    """What stopping early adds to the penalty."""

    kind = "torch-module"
    protocols = ("warm",)
    settled_prior = ""

    def attach(
        self,
        module: nn.Module,
        anatomy: Anatomy,
        data: Interactions,
        retrain: Retrain | None,
        home: torch.device,
    ) -> None:
        self._module, self._anatomy, self._retrain, self._home = module, anatomy, retrain, home
        self.states_items = bool(anatomy.tables["item"]) and not self.negatives
        self.adopt(data, module.state_dict())
        reading = read_head(self.forward(self.weights, "user", CPU)) if anatomy.native["user"] else None
        self.is_dot_product = reading is not None and not reading.head.widths

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        return {name: tuple(tensor.shape) for name, tensor in self._module.state_dict().items()}

    @torch.inference_mode(False)  # a copy made in that mode could not be differentiated
    def forward(self, weights: Weights, side: str, device: torch.device) -> Forward:
        module = copy.deepcopy(self._module).requires_grad_(False).to(device)
        module.load_state_dict(weights)
        return self._anatomy.forward(module, side, device)

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        most = tuning.NEGATIVES if self.is_dot_product else tuning.NETWORK_NEGATIVES
        count, everything = objectives.negatives_each(len(self.data), most), torch.ones(self.data.n_items)
        if self.loss == "bpr":
            loss = objectives.pairwise(rows, count, everything, self.penalty)
        elif self.negatives:
            loss = objectives.pointwise(rows, count, everything, self.penalty, ratio=self.negatives)
        else:
            loss = self._labelled(rows.by_user)
        loss = replace(loss, damping=self.damping)
        return self._problems(self.forward(weights, "user", rows.device), rows.by_user, loss)

    def history_problems(self, trained: Problems, rows: Rows) -> Problems:
        if self._anatomy.has_user_features:
            raise InputError("This module looks up features of each user, so no history can be folded in.")
        problems = super().history_problems(trained, rows)
        # There is no trained vector for the damping to hold on to.
        return replace(
            problems, loss=replace(problems.loss, penalty=self.penalty + self.damping, damping=0.0)
        )

    def item_problems(self, weights: Weights, rows: Rows) -> Problems | None:
        if not self.states_items:
            return None
        return self._problems(
            self.forward(weights, "item", rows.device), rows.by_item, self._labelled(rows.by_item)
        )

    def _labelled(self, side: Side) -> Loss:
        return Loss(side.others, side.values, self.penalty, damping=self.damping, logistic=self.loss == "bce")

    def _problems(self, forward: Forward, side: Side, loss: Loss) -> Problems:
        vectors = forward.trained_vectors()
        # Histories that are folded in may outnumber the trained users, and any row serves them.
        own = torch.arange(len(side.spans), device=vectors.device).clamp(max=len(vectors) - 1)
        reading = read_head(forward) if self._anatomy.native[forward.side] else None
        if reading is None:
            return ModuleProblems(vectors[own], side.spans, forward, loss, own)
        return Problems(reading.arranged(vectors[own]), side.spans, reading.head, loss)

    def training(self) -> Training | None:
        if not self.negatives:
            return None
        chances, pairwise = torch.ones(self.data.n_items), self.loss == "bpr"
        return Training(pairwise, chances, self.negatives, decay=self.penalty, restraint=self.damping)

    def scorer(self, device: torch.device, weights: Weights | None = None) -> Scorer:
        scorer = super().scorer(device, weights)
        return ModuleScorer(scorer.users) if isinstance(scorer.users, ModuleProblems) else scorer

    def prior(self) -> Calibration | None:
        return Calibration.prior(self.settled_prior, self.data) if self.settled_prior else super().prior()

    @property
    def has_trainer(self) -> bool:
        return self._retrain is not None

    def retraining_cost(self) -> float:
        """The caller's function says nothing of its length, so one run is counted, as far as it may go."""
        most = tuning.WRAP_BUDGET / tuning.LEAST_RETRAININGS
        try:
            return cost_of(
                lambda: self.retrained(np.ones(len(self.data), bool), warm=True, epochs=None), most
            )
        except Exception as error:  # explaining works without it, and verify raises it again
            log.warning(f"The retrain function failed: {error}")
            return math.inf

    def require_trainer(self) -> None:
        if self._retrain is None:
            raise CfrecError(
                "Verifying a torch module takes your training loop: cf.wrap(module, data, retrain=function). "
                "It gets a copy of the trained module and the Interactions that remain, and trains the copy."
            )

    @torch.inference_mode(False)
    def retrained(self, kept: np.ndarray, *, warm: bool, epochs: int | None) -> Weights:
        if epochs is not None:
            raise InputError("steps= does not reach your retrain function. Set the steps there.")
        assert self._retrain is not None
        module = copy.deepcopy(self._module).to(self._home).train()
        with seeded(0), torch.enable_grad():
            result = self._retrain(module, self.data.select(kept))
        weights = plain_copy(result if isinstance(result, nn.Module) else module).state_dict()
        checks.shapes(weights, self.weight_shapes(self.data), self.data)
        return weights

    def save(self, path: str | os.PathLike[str]) -> None:
        raise CfrecError(
            "A model file holds no code, so it cannot hold a torch module. Save the module's state_dict, "
            "and wrap the module again after loading it."
        )


@torch.inference_mode(False)
def wrap_module(
    model: nn.Module,
    data: Any,
    *,
    loss: str | None = None,
    weight_decay: float | None = None,
    negatives: int | None = None,
    user_tables: Sequence[str] | str | None = None,
    user_rows: Any = None,
    item_rows: Any = None,
    score: Callable[[nn.Module, Tensor, Tensor], Tensor] = call_forward,
    retrain: Retrain | None = None,
    check_data: bool = True,
) -> TorchModule:
    if data is None:
        raise InputError("A torch module does not keep its data. Use cf.wrap(module, data).")
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError(
            "TorchScript hides which tables a module looks up. Wrap the module it was made from."
        )
    data = checks.interactions(read_interactions(data))
    if retrain is not None and not callable(retrain):
        raise InputError(f"retrain must be a function of a module and Interactions, not {retrain!r}.")
    if weight_decay is not None:
        weight_decay = checks.positive("weight_decay", weight_decay, or_zero=True)
    wrapped = TorchModule(*_objective(data, loss, negatives))
    module = plain_copy(model).to(CPU, torch.float32).eval()
    rows = {"user": user_rows, "item": item_rows}
    anatomy = inspect_module(module, data, score, user_tables, rows, wrapped.loss)
    wrapped.attach(module, anatomy, data, retrain, home=next(model.parameters()).device)
    limits.check("dim", anatomy.forward(module, "user").width)

    plain = anatomy.forward(module, "user").plain
    with torch.no_grad():
        self_check.same_scores(
            wrapped,
            lambda *rows: plain(*map(torch.from_numpy, rows)).numpy(),
            probabilities=anatomy.probabilities,
        )
    if check_data:
        remedy = "If the module numbers them otherwise, state that with user_rows= and item_rows=."
        self_check.knows_the_data(wrapped, rated=wrapped.loss == "mse", remedy=remedy)
    _set_penalty(wrapped, weight_decay)
    return wrapped


def plain_copy(module: nn.Module) -> nn.Module:
    """Without the wrappers of `torch.compile`, which hide the lookups and rename the weights."""
    try:
        holder = nn.ModuleList([copy.deepcopy(module)])
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The module cannot be copied. Delete what it has cached: {error}") from error
    for name, part in reversed(list(holder.named_modules())):
        if type(part).__name__ == "OptimizedModule":
            holder.set_submodule(name, next(part.children()))
        elif hasattr(part.forward, "get_compiler_config"):
            eager = inspect.unwrap(part.forward)
            part.forward = MethodType(getattr(eager, "__func__", eager), part)
    return holder[0]


def _set_penalty(wrapped: TorchModule, weight_decay: float | None) -> None:
    """A stated decay counts only as far as the trained vectors bear it out.

    AdamW's is no penalty on the loss, and against a summed loss the same number weighs far less.
    """
    wrapped.penalty = implied = objectives.implied_penalty(wrapped.scorer(CPU).users)
    if weight_decay is None:
        return
    # A slope is the derivative of r²/2, or of the cross-entropy, summed over all rows.
    of_sum = weight_decay / 2 if wrapped.loss == "mse" else weight_decay
    of_mean = of_sum * len(wrapped.data) * (1 + wrapped.negatives * (wrapped.loss == "bce"))
    below, above = tuning.AGREEING_PENALTIES
    if implied > above * of_mean:
        wrapped.penalty, wrapped.damping = of_mean, implied - of_mean
    elif stated := [one for one in (of_mean, of_sum) if below * one <= implied <= above * one]:
        wrapped.penalty = stated[0]
        is_still = not wrapped.negatives and _stands_still(wrapped.users(CPU))
        if is_still and wrapped.is_dot_product:
            wrapped.settled_prior = "steady"
        elif not (wrapped.negatives or wrapped.is_dot_product):
            wrapped.settled_prior, wrapped.converged = "mixed" * is_still, is_still
    else:
        log.warning(
            f"The module's weights are far from standing still under weight_decay={weight_decay:g} as an L2 "
            "penalty, as after AdamW or a short training. Using the penalty that they imply instead."
        )


def _stands_still(everyone: VectorBatch) -> bool:
    """Whether refitting with nothing removed leaves nearly everyone's first item in place.

    Refit then needs no anchor, which does harm on the kinks where a converged ReLU network sits.
    """
    users = everyone[torch.arange(0, len(everyone), -(-len(everyone) // _SAMPLED_USERS))]
    before, after = (
        each.top(1)[0] for each in (users, users.at(users.scorer.refit().vectors(users.problems, None)))
    )
    return float((before != after).float().mean()) <= tuning.MOST_UNREST


def _objective(data: Interactions, loss: str | None, negatives: int | None) -> tuple[str, int]:
    if loss is None and data.kind == "ratings" and data.values.max() > 1:
        loss = "mse"
    if loss not in LOSSES:
        raise InputError(f"Name the loss that the module was trained with: one of {LOSSES}, not {loss!r}.")
    if loss != "bce":
        if negatives is not None:
            raise InputError(f"negatives= is for loss='bce', not {loss!r}.")
        return loss, int(loss == "bpr")
    labelled = data.values.min() == 0 and data.values.max() <= 1
    negatives = checks.whole("negatives", int(not labelled) if negatives is None else negatives, least=0)
    if labelled == bool(negatives):
        raise InputError("With loss='bce', the data must hold labels from 0 to 1 exactly if negatives is 0.")
    return loss, negatives
