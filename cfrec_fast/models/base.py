"""What every model offers. Its only job towards the explainers is to state its user and item problems."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import limits, progress
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks, storage
from cfrec_fast.models.factor.scorer import Recommendations, Scorer
from cfrec_fast.models.fingerprint import fingerprint
from cfrec_fast.models.rows import Rows, Side, as_tensor
from cfrec_fast.ops.problems import Loss, Problems

Weights = Mapping[str, Tensor]
CPU = torch.device("cpu")


class Retrainer(NamedTuple):
    run: Callable[[Tensor], Iterator[Weights]]
    """Takes a mask [retrainings, interactions] of what each one lacks, and gives the weights of each."""
    bytes_each: int


class Resident:
    """Weights that stay on each device they were asked for on. A pickle holds the CPU's alone."""

    def __init__(self, weights: Weights) -> None:
        self._copies = {CPU: weights}

    def on(self, device: torch.device) -> Weights:
        if device not in self._copies:
            self._copies[device] = {name: tensor.to(device) for name, tensor in self._copies[CPU].items()}
        return self._copies[device]

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (self._copies[CPU],)


class Model(ABC):
    kind: ClassVar[str]
    """The model's name in files and on the command line."""
    converged: bool = True
    """If not, refit measures a removal's effect against the trained vector as though that were optimal."""
    sampled: ClassVar[bool] = False
    """Trained by MCMC: the weights are an average, and the optimum of no loss."""
    continued_protocol: ClassVar[str] = "warm"
    """The protocol that trains on from where training stopped."""
    replayable: bool = False
    """Whether `fit` gave the weights, so that the settings can give them again."""
    margins: tuple[float, float] | None = None
    """Refit's margins, for a model whose retraining is less predictable than usual. See `Refit.margins`."""
    states_items: bool = True
    """Whether `item_problems` gives any. If not, the paper's methods take the user's block alone."""

    _data: Interactions | None = None
    _weights: dict[str, Tensor]
    _simplified: Resident
    _scorer: Scorer | None = None
    _fingerprint: str | None = None

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The constructor's keywords, with the values that training chose for those left open."""

    @abstractmethod
    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]: ...

    @abstractmethod
    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        """Every user's vector against the items. `weights` are on the rows' device."""

    @abstractmethod
    def item_problems(self, weights: Weights, rows: Rows) -> Problems | None:
        """The same with the sides swapped, or None if the model cannot say how its items would move."""

    @abstractmethod
    def retrainer(self, protocol: str, steps: int | None, device: torch.device) -> Retrainer:
        """Retrains all parameters. `steps` overrides the protocol's own number of steps or sweeps."""

    @property
    def data(self) -> Interactions:
        if self._data is None:
            raise InputError(f"This {type(self).__name__} has not been trained. Call fit(data) first.")
        return self._data

    @property
    def weights(self) -> dict[str, Tensor]:
        """CPU tensors by name. They belong to the model: copy before changing them."""
        return self.weights_on(CPU)

    def weights_on(self, device: torch.device) -> dict[str, Tensor]:
        return {name: tensor.to(device) for name, tensor in trained(self)._weights.items()}

    def simplify(self, weights: Weights) -> Weights:
        """Weights that state the same user and item problems at less cost."""
        return weights

    def scoring_weights(self, device: torch.device) -> Weights:
        return trained(self)._simplified.on(device)

    def adopt(self, data: Interactions, weights: Weights) -> Self:
        """Become the model with these weights for this data."""
        checks.shapes(weights, self.weight_shapes(data), data)
        self._data, self._weights = (
            data,
            {name: tensor.cpu().contiguous() for name, tensor in weights.items()},
        )
        self._simplified = Resident(self.simplify(self._weights))
        self._scorer = self._fingerprint = None
        self.replayable = False
        return self

    def scorer(self, device: torch.device, weights: Weights | None = None) -> Scorer:
        """For the model's own weights, or for retrained ones."""
        return Scorer(self.user_problems(weights or self.scoring_weights(device), Rows.of(self.data, device)))

    def problems_of(self, histories: Interactions, scorer: Scorer) -> Problems:
        """The problems of users that the model was not trained on, for `scorer.fold_in` to give vectors."""
        rows = Rows(histories, scorer.users.device)
        loss = self.loss_like(scorer.users.loss, rows.by_user)
        if loss is None:
            return self.user_problems(self.scoring_weights(rows.device), rows)
        return replace(scorer.users, spans=rows.by_user.spans, loss=loss)

    def loss_like(self, usual: Loss, side: Side) -> Loss | None:
        """The users' loss on other rows. A model that states it spares each fold-in a pass over all items."""
        return None

    def item_side(self, device: torch.device) -> Problems | None:
        return self.item_problems(self.scoring_weights(device), Rows.of(self.data, device))

    def item_adaptation(self, device: torch.device) -> tuple[Tensor | None, Tensor | None]:
        """Each rating's leverage and each item's variance, where the model has them; see `Refit`."""
        weights, rows = self.scoring_weights(device), Rows.of(self.data, device)
        items = item_leverage = item_variance = None
        for piece in rows.in_pieces() if self.states_items else ():
            side = piece.by_item
            if items is not None and (loss := self.loss_like(items.loss, side)):
                items = replace(items, spans=side.spans, loss=loss)
            elif (items := self.item_problems(weights, piece)) is None:
                break
            if item_leverage is None:
                item_leverage = torch.empty_like(rows.by_user.values)
                if items.is_quadratic and items.loss.precision is None:
                    item_variance = item_leverage.new_zeros(len(items))
            assert side.source is not None
            items.leverage(side.source, item_leverage, item_variance)
        return item_leverage, item_variance

    def _own_scorer(self) -> Scorer:
        self._scorer = self._scorer or self.scorer(CPU)
        return self._scorer

    def predict(self, users: Any, items: Any) -> np.ndarray:
        """The score of each user for the item at the same position. One user or one item goes with all."""
        user_rows, item_rows = self.data.user_rows(users), self.data.item_rows(items)
        if len(user_rows) != len(item_rows) and 1 not in (len(user_rows), len(item_rows)):
            raise InputError(
                f"predict takes pairs, but got {len(user_rows):,} users and {len(item_rows):,} items."
            )
        owners, rows = torch.broadcast_tensors(as_tensor(user_rows, CPU), as_tensor(item_rows, CPU))
        return self._own_scorer().users.pair_scores(owners, rows).numpy()

    def recommend(self, users: Any, n: int = 10, candidates: Any = None) -> Recommendations:
        """Each user's n best items among those they have not had, and among `candidates` if given."""
        scorer = self._own_scorer()
        catalogue = scorer.catalogue(self.candidate_rows(candidates))
        top = catalogue.top(scorer.users[as_tensor(self.data.user_rows(users), CPU)], limits.check("n", n))
        return Recommendations.of(self.data, *top, single=np.isscalar(users))

    def candidate_rows(self, candidates: Any) -> Tensor | None:
        return None if candidates is None else as_tensor(self.data.item_rows(candidates), CPU)

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the description that make up the model file."""
        arrays, about_data = self.data.to_arrays()
        tensors = {
            **self.weights,
            **{f"data.{name}": as_tensor(array, CPU) for name, array in arrays.items()},
        }
        origin = {"replayable": True} if self.replayable else {}
        return tensors, {"model": self.kind, "settings": self.settings, "data": about_data, **origin}

    def fingerprint(self) -> str:
        """The same for the same weights and interactions, on every device and in every version."""
        tensors = trained(self)._weights.values()
        weights = ((each.float() if each.dtype == torch.bfloat16 else each).numpy() for each in tensors)
        self._fingerprint = self._fingerprint or fingerprint(self.data, weights)
        return self._fingerprint

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file atomically. It contains every user's history."""
        storage.write(path, *self.stored())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_scorer": None}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"{type(self).__name__}({settings})"


def unknown_protocol(model: Model, protocol: str, *known: str) -> InputError:
    return InputError(
        f"{type(model).__name__} has no protocol {protocol!r}. Use {' or '.join(map(repr, known))}."
    )


def replay_each(model: Model, steps: int | None, train: Callable[[Tensor], Weights]) -> Retrainer:
    """Protocol `scratch`: train(mask [1, interactions]) repeats the model's training without those."""
    if not model.replayable:
        raise InputError(
            "The protocol 'scratch' replays training from the same initial weights and batches, which are "
            "unknown for a model made by from_weights. Use 'warm', or train the model with fit."
        )
    if steps is not None:
        raise InputError(
            "The protocol 'scratch' takes the steps of the model's own training. Leave steps= out."
        )

    def run(dropped: Tensor) -> Iterator[Weights]:
        for mask in dropped.split(1):
            with progress.listen(None):
                weights = train(mask)
            yield weights

    return Retrainer(run, bytes_each=len(model.data))


def trained(model: Any) -> Model:
    """`model`, if it is one of this package's and has been trained."""
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a cfrec_fast model, not {type(model).__name__}. "
            "Use cf.load for a model file, and cf.wrap for a model trained elsewhere."
        )
    model.data  # noqa: B018 - raises for an untrained model
    return model
