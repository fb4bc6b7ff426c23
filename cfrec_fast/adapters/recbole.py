"""NeuMF and BPR of the library RecBole. Row 0 of its tables is padding, and is left out."""

import copy
import tempfile
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import limits, tuning
from cfrec_fast.adapters import self_check
from cfrec_fast.adapters.base import Wrapped, seeded
from cfrec_fast.adapters.recbole_data import TrainingData
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import CPU, Weights
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor import objectives
from cfrec_fast.models.factor.sampling import Training
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.head import Head, pad
from cfrec_fast.ops.problems import Problems


class _Source(TrainingData):
    """With copies of RecBole's objects, for retraining."""

    def __init__(self, model: Any, batches: Any) -> None:
        super().__init__(model, batches)
        dataset, self.sampler = batches.dataset, batches._sampler
        self.model, self.config = copy.deepcopy(model).cpu().eval(), copy.deepcopy(batches.config)
        self.dataset = dataset.copy(copy.deepcopy(dataset.inter_feat))

    def weights(self, model: Any) -> Weights:
        state = {}
        for name, tensor in model.state_dict().items():
            side = name.partition("_")[0]
            state[name] = tensor[self.inner[side]] if side in self.inner else tensor
        if "predict_layer.weight" in state:  # a half of NeuMF that is switched off gets zeros here
            lacking = (
                model.mf_embedding_size * (not model.mf_train),
                model.mlp_hidden_size[-1] * (not model.mlp_train),
            )
            state["predict_layer.weight"] = torch.nn.functional.pad(state["predict_layer.weight"], lacking)
        return checks.tensors(state)

    def trained(self, kept: np.ndarray, warm: bool, epochs: int) -> Any:
        from recbole.data.dataloader import TrainDataLoader
        from recbole.trainer import trainer
        from torch.utils.tensorboard import SummaryWriter

        config, sampler = copy.deepcopy(self.config), copy.copy(self.sampler)
        dataset = self.dataset.copy(self.dataset.inter_feat[torch.tensor(kept[self.interaction_of_event])])
        if not config["repeatable"]:  # then a user's items are never their negatives, until they are removed
            sampler.datasets = [dataset, *sampler.datasets[1:]]
            sampler.used_ids = sampler.get_used_ids()["train"]
        # Training on must not repeat the draws that the model has seen, as only the placebo could.
        config["seed"] += warm
        # A Trainer writes logs and checkpoints into the working directory unless it is kept from it.
        with tempfile.TemporaryDirectory() as folder, SummaryWriter(folder) as log, seeded(config["seed"]):
            config["epochs"], config["checkpoint_dir"], config["log_wandb"] = epochs, folder, False
            model = copy.deepcopy(self.model) if warm else type(self.model)(config, dataset)
            batches = TrainDataLoader(config, dataset, sampler, shuffle=config["shuffle"])
            with patch.object(trainer, "get_tensorboard", lambda _: log):
                trainer.Trainer(config, model.to(config["device"])).fit(batches, verbose=False, saved=False)
        return model.cpu()


@dataclass(eq=False, repr=False)
class _RecBole(Wrapped):
    """The weights keep RecBole's names."""

    shapes: dict[str, list[int]]
    popularity: float
    """Negatives are drawn in proportion to this power of an item's count; 0 is uniform."""
    ratio: int
    """Negatives for each positive."""
    epochs: int
    penalty: float = 0.0
    """The weight decay and what stopping early amounts to, for a typical user."""
    decay: float = 0.0
    adam_restraint: float = 0.0
    """With Adam, these two state the same for each user; see `Training`."""

    states_items = False

    def __post_init__(self) -> None:
        self._source: _Source | None = None

    @abstractmethod
    def library_scores(self, model: Any, users: Tensor, items: Tensor) -> Tensor: ...

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        return {name: tuple(shape) for name, shape in self.shapes.items()}

    def _chances(self) -> Tensor:
        return torch.tensor(
            np.bincount(self.data.items, self.data.values, self.data.n_items) ** self.popularity
        )

    def training(self) -> Training:
        return Training(
            isinstance(self, RecBoleBPR),
            self._chances(),
            self.ratio,
            repeats=True,
            decay=self.decay,
            restraint=0.0 if self.adam_restraint else self.penalty,
            adam_restraint=self.adam_restraint,
        )

    def _sampling(self, rows: Rows, most: int) -> dict[str, Any]:
        return {
            "count": objectives.negatives_each(len(self.data), most),
            "chances": self._chances(),
            "penalty": self.penalty,
            "repeats": rows.by_user.values,
        }

    def retraining_cost(self) -> float:
        return self.epochs * len(self.data) * self.ratio * tuning.RECBOLE_COST

    def require_trainer(self) -> None:
        if self._source is None:
            raise CfrecError(
                "Verifying this model takes RecBole's trainer, configuration and data set, which a model "
                "file does not hold. Verify cf.wrap(model, train_data) instead. Explaining works without."
            )

    def retrained(self, kept: np.ndarray, *, warm: bool, epochs: int | None) -> Weights:
        assert self._source is not None
        return self._source.weights(self._source.trained(kept, warm, epochs or self.epochs))


class RecBoleBPR(_RecBole):
    """The mean of −log σ(positive − negative)."""

    kind = "recbole-bpr"

    def prior(self) -> Calibration:
        name = "sampled by Adam" if self.adam_restraint else "sampled"
        return Calibration.prior(name, self.data, sparse="sampled")

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        users, items = weights["user_embedding.weight"], weights["item_embedding.weight"]
        loss = objectives.pairwise(rows, **self._sampling(rows, tuning.NEGATIVES))
        return Problems(pad(users, 4), rows.by_user.spans, Head.dot(items, items.new_zeros(len(items))), loss)

    def library_scores(self, model: Any, users: Tensor, items: Tensor) -> Tensor:
        return model.predict({model.USER_ID: users, model.ITEM_ID: items})


class RecBoleNeuMF(_RecBole):
    """The mean cross-entropy of the positives and their negatives. Scores are logits."""

    kind = "recbole-neumf"
    is_dot_product = False

    def user_problems(self, weights: Weights, rows: Rows) -> Problems:
        user_gmf, item_gmf, user_mlp, item_mlp = (
            weights[f"{side}_{half}_embedding.weight"] for half in ("mf", "mlp") for side in ("user", "item")
        )
        names = [
            name.removesuffix("bias") for name in self.shapes if name.startswith("mlp") and "bias" in name
        ]
        names.sort(key=lambda name: int(name.split(".")[2]))
        (weight, bias), *layers = [(weights[f"{n}weight"], weights[f"{n}bias"]) for n in names]
        lift, of_items = weight.chunk(2, 1)
        scale, output = weights["predict_layer.weight"][0].tensor_split([user_gmf.shape[1]])
        head = Head.mlp(
            linear=item_gmf * scale,
            first=(item_mlp.double() @ of_items.double().T + bias).float(),
            bias=weights["predict_layer.bias"].expand(len(item_gmf)),
            lift=lift,
            layers=layers,
            output=output,
        )
        loss = objectives.pointwise(rows, **self._sampling(rows, tuning.NETWORK_NEGATIVES), ratio=self.ratio)
        return Problems(torch.cat([pad(user_gmf, 4), pad(user_mlp, 4)], 1), rows.by_user.spans, head, loss)

    def library_scores(self, model: Any, users: Tensor, items: Tensor) -> Tensor:
        return model(users, items)


def wrap_model(
    kind: type[_RecBole], model: Any, data: Any, *, epochs: int | None = None, check_data: bool = True
) -> Wrapped:
    """`epochs` is how long the model trained, which RecBole does not note when it stops early."""
    source, dataset, config = _Source(model, data), data.dataset, data.config
    sampling = config["train_neg_sample_args"]
    if sampling["distribution"] not in ("uniform", "popularity") or sampling["dynamic"]:
        raise InputError(
            "Only RecBole models whose negatives were drawn uniformly or by popularity can be wrapped, "
            f"and this one has train_neg_sample_args={sampling}."
        )
    weights = source.weights(source.model)
    for name, tensor in weights.items():
        limits.check("dim" if "embedding" in name else "hidden width", tensor.shape[-1])
    wrapped = kind(
        shapes={name: list(tensor.shape) for name, tensor in weights.items()},
        popularity=float(sampling["alpha"]) if sampling["distribution"] == "popularity" else 0.0,
        ratio=int(sampling["sample_num"]),
        epochs=checks.whole(
            "epochs", min(config["epochs"], tuning.RECBOLE_USUAL_EPOCHS) if epochs is None else epochs
        ),
    )
    wrapped._source, wrapped.protocol = source, "scratch"
    users = wrapped.adopt(source.data, weights).scorer(CPU).users
    if config["learner"].lower() == "adam":
        # The loss is a mean over the rows, of which an interaction has this many in our weights.
        rows = len(dataset) * (1 + wrapped.ratio * (kind is RecBoleNeuMF))
        restraint = objectives.adam_restraint(users, config["learning_rate"], wrapped.epochs, len(data))
        wrapped.decay = rows * float(config["weight_decay"])
        wrapped.penalty = restraint + wrapped.decay
        # As in `objectives.adam_restraint`, with half of the curvature's root for the gradient's.
        wrapped.adam_restraint = 0.5 / (config["learning_rate"] * wrapped.epochs * len(data) ** 0.5)
    else:
        wrapped.penalty = objectives.implied_penalty(users)

    @torch.no_grad()
    def theirs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        inner = source.inner["user"][users], source.inner["item"][items]
        return wrapped.library_scores(source.model, *inner).numpy()

    self_check.same_scores(wrapped, theirs)
    if check_data:
        self_check.knows_the_data(wrapped, sides=("item",))
    return wrapped
