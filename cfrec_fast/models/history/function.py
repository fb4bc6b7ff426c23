"""A model that is somebody's function: of a row of values by item, or of a sequence of items."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.models.base import Weights
from cfrec_fast.models.history.base import HistoryBatch, HistoryModel
from cfrec_fast.models.history.sequences import SequenceBatch
from cfrec_fast.models.users import Objective
from cfrec_fast.ops.precision import full_precision

_KEPT_FOR_GRADIENTS = 4
"""About how many times the memory of a forward pass its graph takes."""


@dataclass
class Habits:
    """What adapters/function.py finds out by trying a function. They may differ from machine to machine."""

    device: torch.device
    batch_size: int = 1
    takes_arrays: bool = False
    takes_empty: bool = True
    has_gradients: bool = False
    noise: float = 0.0


@dataclass(eq=False, repr=False)
class FunctionModel(HistoryModel):
    """Reads float32 [batch, items]."""

    function: Callable[[Any], Any]
    _habits: Habits
    binary: bool = False

    kind = "function"

    @property
    def settings(self) -> dict[str, Any]:
        return {"reads": "history", "binary": self.binary}

    @property
    def habits(self) -> Habits:
        return self._habits

    @property
    def noise(self) -> float:
        return self.habits.noise

    @property
    def reads_values(self) -> bool:
        return not self.binary

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        return {}

    def save(self, path: str | os.PathLike[str]) -> None:
        raise CfrecError(
            "A model file holds no code, so it cannot hold a function. Save the model with its own library, "
            "and wrap it again after loading it."
        )

    def inputs(self, users: Any) -> Tensor:
        return users.matrix().ne_(0) if self.binary else users.matrix()

    def call(self, inputs: Tensor) -> Tensor:
        """One forward pass, as the function gives it."""
        with full_precision():
            given = self.function(
                inputs.cpu().numpy() if self.habits.takes_arrays else inputs.to(self.habits.device)
            )
        if not isinstance(given, Tensor):
            if not hasattr(given, "__array__"):
                hint = ", as `lambda x: module(x)[0]` does" if isinstance(given, tuple) else ""
                raise InputError(
                    f"The function returns a {type(given).__name__}. It must return the scores alone, as a "
                    f"dense tensor or array{hint}."
                )
            given = torch.from_numpy(np.array(given, np.float32))
        if given.shape != (wanted := (len(inputs), self.data.n_items)):
            raise InputError(
                f"The function returns the shape {tuple(given.shape)} for {len(inputs)} histories, not "
                f"{wanted}. It must give a score for each of data.item_ids, in that order: cut off any "
                "column for padding or a mask, and give the data that it was trained on."
            )
        return given.to(inputs.device, torch.float32)

    @torch.no_grad()
    def score(self, users: HistoryBatch) -> Tensor:
        """A row with NaN or +∞ anywhere is NaN throughout. −∞ keeps an item from being recommended."""
        scores = users.values.new_empty(len(users), self.data.n_items)
        if not self.habits.takes_empty:
            scores.fill_(torch.nan)
        for which, part in self._passes(users, self.habits.batch_size):
            scores.index_copy_(0, which, self.call(self.inputs(part)))
        scores[~(scores.amax(1) < torch.inf)] = torch.nan
        return scores

    @torch.inference_mode(False)
    @torch.enable_grad()
    def slopes(self, users: HistoryBatch, objective: Objective) -> Tensor | None:
        if not self.habits.has_gradients:
            return None
        slopes, ends = users.values.new_zeros(users.spans.total), users.spans.packed(users.spans.length)
        for which, part in self._passes(users, -(-self.habits.batch_size // _KEPT_FOR_GRADIENTS)):
            with full_precision():
                slopes[ends[which].indices()] = self._slopes(part, which, objective)
        return slopes.nan_to_num_(0, 0, 0)

    def _slopes(self, users: Any, which: Tensor, objective: Objective) -> Tensor:
        inputs, owners = self.inputs(users).requires_grad_(), users.spans.owners()
        total = objective(self.call(inputs.clone()), which).sum()  # the function may write to its input
        own = users.spans.indices(owners)
        values = users.values[own] != 0 if self.binary else users.values[own]
        return torch.autograd.grad(total, inputs)[0][owners, users.items[own]] * values

    def _passes(self, users: HistoryBatch, size: int) -> Iterator[tuple[Tensor, HistoryBatch]]:
        asked = users.positions
        if not self.habits.takes_empty:
            asked = asked[users.spans.length > (0 if users.removed is None else users.removed.length)]
        for which in asked.tensor_split(-(-len(asked) // size)) if len(asked) else ():
            yield which, users if len(which) == len(users) else users[which]


@dataclass(eq=False, repr=False)
class SequenceFunctionModel(FunctionModel):
    """Reads int64 [batch, length]: item rows, oldest first, padded on the left with −1."""

    length: int = 1

    @property
    def settings(self) -> dict[str, Any]:
        return {"reads": "sequence", "length": self.length}

    def users(self, device: torch.device, weights: Weights | None = None) -> SequenceBatch:
        return SequenceBatch.of(self, {}, self.data, device)

    def inputs(self, users: SequenceBatch) -> Tensor:
        return users.sequences()
