"""Finds out by trial calls how a torch module uses its users and items, and whether it can be explained."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from cfrec_fast.adapters.recognition import is_native
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models.factor.lookups import OTHER, Forward, Watching

Score = Callable[[nn.Module, Tensor, Tensor], Tensor]
_TRIALS = 512
NO_USER_VECTOR = (
    "Explanations refit the user's own vector while the rest stands still. A sequential model has no such "
    "vector, and a graph model mixes it with the vectors of its neighbours, so neither can be explained."
)


def call_forward(module: nn.Module, users: Tensor, items: Tensor) -> Tensor:
    return module(users, items)


@dataclass(frozen=True, eq=False)
class Anatomy:
    score: Score
    home: torch.device
    tables: dict[str, list[str]]
    """By side, like the next two: the parameters that have a row for each of its members."""
    index: dict[str, Tensor]
    native: dict[str, bool]
    """Whether that side sees one of the heads that the native kernels take as they are."""
    has_user_features: bool
    probabilities: bool = False

    def forward(self, module: nn.Module, side: str, device: torch.device) -> Forward:
        index = {name: rows.to(device) for name, rows in self.index.items()}
        return Forward(module, self.score, side, self.tables[side], index, self.probabilities)


def inspect_module(
    module: nn.Module,
    data: Interactions,
    score: Score,
    user_tables: Sequence[str] | str | None,
    *,
    home: torch.device,
    loss: str,
) -> Anatomy:
    """With the loss "bce", a module that returns probabilities is taken to end in a sigmoid."""
    parameters = dict(module.named_parameters())
    looked_up = _looked_up(module, score)
    tables = {
        side: [name for name in parameters if id(parameters[name]) in ids] for side, ids in looked_up.items()
    }
    tables = {
        side: [n for n in names if parameters[n].requires_grad] or names for side, names in tables.items()
    }
    if not tables["user"]:
        raise InputError(f"The module looks up no parameter by the users that it is given. {NO_USER_VECTOR}")
    if user_tables is not None:
        tables["user"] = _named(
            user_tables, [name for name in parameters if id(parameters[name]) in looked_up["user"]]
        )
    index = {
        side: _index(side, ids, [len(parameters[name]) for name in tables[side]])
        for side, ids in (("user", data.user_ids), ("item", data.item_ids))
    }
    features = {side: len(looked_up[side]) > len(tables[side]) for side in OTHER}
    anatomy = Anatomy(score, home, tables, index, {}, features["user"])

    generator = torch.Generator().manual_seed(0)
    trials = {side: torch.randint(len(index[side]), (_TRIALS,), generator=generator) for side in OTHER}
    with torch.no_grad():
        scores = _attempt(
            lambda: anatomy.forward(module, "user", torch.device("cpu")).plain(*trials.values())
        )
    anatomy = replace(anatomy, probabilities=loss == "bce" and bool(((scores >= 0) & (scores <= 1)).all()))
    frozen = copy.deepcopy(module).requires_grad_(False)
    for side, other in OTHER.items():
        forward = anatomy.forward(frozen, side, torch.device("cpu"))
        if tables[side] and _mixes(forward, trials[side], trials[other]):
            if side == "user":
                raise InputError(f"A user's score depends on other users' vectors. {NO_USER_VECTOR}")
            tables[side] = []
        anatomy.native[side] = (
            bool(tables[side])
            and not features[side]
            # The kernels compare pairs of items on dot heads only.
            and is_native(forward, trials[side], trials[other], networks=loss != "bpr")
        )
    return anatomy


def _attempt(call: Callable[[], Tensor]) -> Tensor:
    try:
        return call()
    except (TypeError, IndexError, RuntimeError, AttributeError, ValueError) as error:
        raise InputError(
            f"The module must give one score for each pair in module(users, items), two int64 vectors, but: "
            f"{error}. Check that the data is the module's own. For another call, pass "
            "score=lambda module, users, items: ... A sequential model cannot be explained."
        ) from error


def _looked_up(module: nn.Module, score: Score) -> dict[str, set[int]]:
    users, items = torch.tensor([0, 1, 1, 0, 1]), torch.tensor([1, 1, 0, 0, 0])
    with torch.no_grad(), Watching(users) as by_user, Watching(items) as by_item:
        _attempt(lambda: score(module, users, items).reshape(len(users)))
    return {"user": by_user.tables, "item": by_item.tables}


def _named(given: Sequence[str] | str, found: list[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    names = [name if name in found else f"{name}.weight" for name in names]
    if not names or not set(names) <= set(found):
        raise InputError(
            f"user_tables must name some of the tables looked up by user, {found}, not {given!r}."
        )
    return list(dict.fromkeys(names))


def _index(side: str, ids: np.ndarray, lengths: list[int]) -> Tensor:
    """Row numbers where the tables have a row for each ID; or else the IDs, where they fit in the tables."""
    if all(length == len(ids) for length in lengths):
        return torch.arange(len(ids))
    if ids.dtype.kind == "i" and ids[0] >= 0 and ids[-1] < min(lengths):
        return torch.tensor(ids)
    raise InputError(
        f"The module's {side} tables have {min(lengths):,} rows, but the data has {len(ids):,} {side}s, "
        f"from {ids[0].item()!r} to {ids[-1].item()!r}. Give the data with the numbers that the module takes."
    )


def _mixes(forward: Forward, own: Tensor, others: Tensor) -> bool:
    """Whether this side's tables reach the score in another way than by the pair's own rows."""
    tables = [forward.module.get_parameter(name) for name in forward.tables]
    rows = forward.index[forward.side]
    with torch.enable_grad():
        parts = [table.requires_grad_().detach()[rows[own]].requires_grad_().clone() for table in tables]
        total = forward.replaced(parts, own, others).sum()
        gradients = torch.autograd.grad(total, tables, materialize_grads=True)
    forward.module.requires_grad_(False)
    return any(gradient.to_dense()[rows].any() for gradient in gradients)
