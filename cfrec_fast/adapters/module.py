"""Any torch module that scores pairs of users and items from tables of user vectors."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfrec_fast import limits
from cfrec_fast.adapters import self_check
from cfrec_fast.adapters.base import NOISY_MARGINS, Wrapped, seeded
from cfrec_fast.adapters.expected_loss import Training
from cfrec_fast.adapters.inspection import Anatomy, call_forward, inspect_module
from cfrec_fast.adapters.module_refit import ModuleScorer
from cfrec_fast.adapters.recognition import read_head
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.readers.interactions import read_interactions
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import CPU, Weights
from cfrec_fast.models.factor import objectives
from cfrec_fast.models.factor.linearised import ModuleProblems
from cfrec_fast.models.factor.lookups import Forward
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.refit import MIXED_MARGIN

LOSSES = ("mse", "bce", "bpr")
_SETTLED_MARGINS = (0.02, 0.07)
_SAMPLED_USERS = 200
_MOST_UNREST = 0.05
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
    margins = NOISY_MARGINS

    def attach(
        self, module: nn.Module, anatomy: Anatomy, data: Interactions, retrain: Retrain | None
    ) -> None:
        self._module, self._anatomy, self._retrain = module, anatomy, retrain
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
        folded_in = rows is not Rows.of(self.data, rows.device)
        if folded_in and self._anatomy.has_user_features:
            raise InputError("This module looks up features of each user, which histories= cannot give.")
        most = objectives.NEGATIVES if self.is_dot_product else objectives.NETWORK_NEGATIVES
        count, everything = objectives.negatives_each(len(self.data), most), torch.ones(self.data.n_items)
        if self.loss == "bpr":
            loss = objectives.pairwise(rows, count, everything, self.penalty)
        elif self.negatives:
            loss = objectives.pointwise(rows, count, everything, self.penalty, ratio=self.negatives)
        else:
            loss = self._labelled(rows.by_user)
        loss = replace(loss, damping=self.damping)
        if folded_in:  # there is no trained vector for the damping to hold on to
            loss = replace(loss, penalty=self.penalty + self.damping, damping=0.0)
        return self._problems(self.forward(weights, "user", rows.device), rows.by_user, loss)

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

    def plain_scorer(self, device: torch.device, weights: Weights | None) -> Scorer:
        scorer = super().plain_scorer(device, weights)
        return ModuleScorer(scorer.users) if isinstance(scorer.users, ModuleProblems) else scorer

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
        module = copy.deepcopy(self._module).to(self._anatomy.home).train()
        with seeded(0), torch.enable_grad():
            result = self._retrain(module, self.data.select(kept))
        weights = (result if isinstance(result, nn.Module) else module).state_dict()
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
    wrapped = TorchModule(*_objective(data, loss, negatives))
    module = copy.deepcopy(model).to(CPU, torch.float32).eval()
    home = next(model.parameters(), torch.empty(0)).device
    anatomy = inspect_module(module, data, score, user_tables, home=home, loss=wrapped.loss)
    wrapped.attach(module, anatomy, data, retrain)

    users = wrapped.scorer(CPU).users
    limits.check("dim", users.vectors.shape[1])
    implied = objectives.implied_penalty(users)
    if weight_decay is None:
        wrapped.penalty = implied
    else:
        # A slope is the derivative of r²/2, or of the cross-entropy, summed over all rows of the mean.
        rows = len(data) * {"mse": 0.5, "bce": 1 + wrapped.negatives, "bpr": 1}[wrapped.loss]
        wrapped.penalty = rows * checks.positive("weight_decay", weight_decay, or_zero=True)
        wrapped.damping = implied - wrapped.penalty if implied > 1.2 * wrapped.penalty else 0.0
        if not (wrapped.damping or wrapped.negatives):
            wrapped.margins = _SETTLED_MARGINS if wrapped.is_dot_product else MIXED_MARGIN  # type: ignore[assignment]
            wrapped.converged = not wrapped.is_dot_product and _stands_still(wrapped.scorer(CPU))

    plain = anatomy.forward(module, "user", CPU).plain
    with torch.no_grad():
        self_check.same_scores(
            wrapped,
            lambda *rows: plain(*map(torch.from_numpy, rows)).numpy(),
            probabilities=anatomy.probabilities,
        )
    if check_data:
        self_check.knows_the_data(wrapped, rated=wrapped.loss == "mse")
    return wrapped


def _stands_still(scorer: Scorer) -> bool:
    """Whether refitting with nothing removed leaves nearly everyone's first item in place.

    Refit then needs no anchor, which does harm on the kinks where a converged ReLU network sits.
    """
    users = scorer.users[torch.arange(0, len(scorer.users), -(-len(scorer.users) // _SAMPLED_USERS))]
    refitted = replace(users, vectors=scorer.refit(scorer.unit).vectors(users, None))
    before, after = (scorer.catalogue().top(problems, 1)[0] for problems in (users, refitted))
    return float((before != after).float().mean()) <= _MOST_UNREST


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
