"""What can recommend. Towards the layers above, a model's one job is to give its users as a `UserBatch`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import hooks, limits, progress
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks, storage
from cfrec_fast.models.audience import Audience
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.fingerprint import fingerprint
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.models.users import UserBatch
from cfrec_fast.ops.spans import Lists

Weights = Mapping[str, Tensor]
CPU = torch.device("cpu")


class Recommendations(NamedTuple):
    """Item IDs and scores, best first. Where a user runs out of items, the ID is None and the score −∞."""

    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, data: Interactions, rows: Tensor, scores: Tensor, *, single: bool) -> "Recommendations":
        places, values = rows.cpu().numpy(), scores.cpu().numpy()
        if has_gaps := places.min(initial=0) < 0:
            filled = (places >= 0).any(0)
            places, values = places[:, filled], values[:, filled]
        items = data.item_ids.take(places)
        if has_gaps and (places < 0).any():
            items = items.astype(object)
            items[places < 0] = None
        return cls(items[0], values[0]) if single else cls(items, values)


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
    protocol: str = "warm"
    """The retraining that this model's claims are about. `verify` takes it unless told otherwise."""
    calibration: Calibration | None = None
    """How far estimates of that retraining miss, where it was measured on this model."""
    continued_protocol: ClassVar[str] = "warm"
    """The protocol that trains on from where training stopped."""
    influence_steps: int | None = None
    """The paper's T2 for data-based influence. None takes as many as that protocol does."""
    replayable: bool = False
    """Whether `fit` gave the weights, so that the settings can give them again."""

    _data: Interactions | None = None
    _weights: dict[str, Tensor]
    _simplified: Resident
    _everyone: UserBatch | None = None
    _fingerprint: str | None = None

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The constructor's keywords, with the values that training chose for those left open."""

    @abstractmethod
    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]: ...

    @abstractmethod
    def users(self, device: torch.device, weights: Weights | None = None) -> UserBatch:
        """All of the model's users, under its own weights or under retrained ones."""

    def retrainer(self, protocol: str, steps: int | None, device: torch.device) -> Retrainer:
        """Retrains all parameters. `steps` overrides the protocol's own number of steps or sweeps."""
        raise InputError(
            f"{type(self).__name__} cannot be retrained, so only rescored claims can be checked."
        )

    def spare_retrainings(self) -> int:
        """How many retrainings `fit` or `wrap` can afford to calibrate with, by the size of the work."""
        return 0

    def finish_training(self, device: Any = "cpu") -> Self:
        """The last step of a `fit` or `wrap` that may have retrainings to spare."""
        for step in hooks.after_training:
            step(self, device)
        return self

    def retrained_users(self, weights: Weights, dropped: Tensor) -> UserBatch:
        """All users under the weights of a retraining that lacked the interactions of this mask."""
        everyone = self.users(dropped.device, weights)
        return everyone.without(Lists.of_mask(dropped, everyone.spans))

    @property
    def noise(self) -> float:
        """How far scores may differ from one batch to another, beyond the usual rounding."""
        return 0.0

    @property
    def reads_values(self) -> bool:
        """Whether scores depend on the ratings or counts, and not only on the items."""
        return True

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
        return {name: tensor.to(device).contiguous() for name, tensor in trained(self)._weights.items()}

    def lay_out(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The same numbers. Some may be views of the tables that kernels read, which spares a copy."""
        return weights

    def simplify(self, weights: Weights) -> Weights:
        """Weights that give the same scores at less cost."""
        return weights

    def scoring_weights(self, device: torch.device) -> Weights:
        return trained(self)._simplified.on(device)

    def adopt(self, data: Interactions, weights: Weights) -> Self:
        """Become the model with these weights for this data."""
        checks.shapes(weights, self.weight_shapes(data), data)
        self._data, self._weights = (
            data,
            self.lay_out({name: tensor.cpu().contiguous() for name, tensor in weights.items()}),
        )
        self._simplified = Resident(self.simplify(self._weights))
        self._everyone = self._fingerprint = self.calibration = None
        self.replayable = False
        return self

    def kept_users(self, device: torch.device = CPU) -> UserBatch:
        """`users`, which on the CPU stay with the model, and with them the catalogue's layout."""
        if device != CPU:
            return self.users(device)
        if self._everyone is None:
            self._everyone = self.users(CPU)
        return self._everyone

    def predict(self, users: Any, items: Any) -> np.ndarray:
        """The score of each user for the item at the same position. One user or one item goes with all."""
        user_rows, item_rows = self.data.user_rows(users), self.data.item_rows(items)
        if len(user_rows) != len(item_rows) and 1 not in (len(user_rows), len(item_rows)):
            raise InputError(
                f"predict takes pairs, but got {len(user_rows):,} users and {len(item_rows):,} items."
            )
        owners, rows = torch.broadcast_tensors(as_tensor(user_rows, CPU), as_tensor(item_rows, CPU))
        return self.kept_users().pair_scores(owners, rows).numpy()

    def recommend(
        self, users: Any = None, n: int = 10, candidates: Any = None, *, histories: Any = None
    ) -> Recommendations:
        """Each user's n best items among those they have not had, and among `candidates` if given."""
        audience = Audience(self.kept_users(), users, histories, [candidates]).all_known()
        top = audience.batch.top(limits.check("n", n), audience.candidates(candidates))
        return Recommendations.of(self.data, *top, single=np.isscalar(users))

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the description that make up the model file."""
        arrays, about_data = self.data.to_arrays()
        tensors = {
            **self.weights,
            **{f"data.{name}": as_tensor(array, CPU) for name, array in arrays.items()},
        }
        origin: dict[str, Any] = {"replayable": True} if self.replayable else {}
        if self.protocol != type(self).protocol:
            origin["protocol"] = self.protocol
        if self.calibration is not None:
            own, origin["calibration"] = self.calibration.stored()
            tensors |= own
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
        return {**vars(self), "_everyone": None}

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
