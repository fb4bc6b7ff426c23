"""LightGCN (He et al., 2020): final vectors are Σ_l α_l · (D^-½ A D^-½)^l · E."""

from typing import Any

import numpy as np
import scipy  # loads its parts when they are used
import torch
from torch import Tensor

from cfrec_fast import limits
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import Weights
from cfrec_fast.models.graph.users import GraphBatch, require_weights
from cfrec_fast.models.history.base import HistoryBatch, HistoryModel
from cfrec_fast.ops.head import pad


class LightGCN(HistoryModel):
    """One that was trained elsewhere. Get it from `from_weights` or `cf.wrap`."""

    kind = "lightgcn"

    def __init__(self, dim: int, layers: int = 3, *, binary: bool = True) -> None:
        self.dim, self.layers = limits.check("dim", dim), limits.check("layers", layers)
        self.binary = checks.flag("binary", binary)

    @classmethod
    def from_weights(
        cls, data: Interactions, weights: Any, layers: int = 3, *, alpha: Any = None, binary: bool = True
    ) -> "LightGCN":
        """`weights` has the tables "user" and "item" before propagation, in the order of the data's IDs.

        `alpha` weighs the table and each layer, by default all alike. Each interaction is an edge of
        weight 1 or, with `binary=False`, of its value.
        """
        model = cls(checks.last_size(weights, "user"), layers, binary=binary)
        try:
            shares = np.full(layers + 1, 1 / (layers + 1) if alpha is None else alpha, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"alpha must be one number, or {layers + 1}: for the table and each layer. It is {alpha!r}."
            ) from error
        if "alpha" in weights and alpha is not None:
            raise InputError("alpha is given twice: as a keyword and among the weights.")
        return model.adopt(checks.interactions(data), checks.tensors({"alpha": shares, **weights}))

    @property
    def settings(self) -> dict[str, Any]:
        return {"dim": self.dim, "layers": self.layers, "binary": self.binary}

    @property
    def reads_values(self) -> bool:
        return not self.binary

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        return {
            "user": (data.n_users, self.dim),
            "item": (data.n_items, self.dim),
            "alpha": (self.layers + 1,),
        }

    def simplify(self, weights: Weights) -> Weights:
        """The tensors of a `Graph`. Layer k is α_k·E + Â·(layer k + 1), summed in float64."""
        adjacency, degrees = self._adjacency()
        table = torch.cat([weights["user"], torch.zeros(1, self.dim, dtype=torch.float32), weights["item"]])
        padded, own = pad(table, 32), table.numpy()
        layers, layer = padded.new_zeros(self.layers + 1, *padded.shape), None
        for k, share in reversed(list(enumerate(weights["alpha"].tolist()))):
            layer = np.zeros(own.shape) if layer is None else adjacency @ layer
            layer += np.multiply(share, own, dtype=np.float64)
            layers[k, :, : self.dim] = torch.from_numpy(layer)
        return {
            "layers": layers,
            "table": padded,
            "alpha": weights["alpha"],
            "degrees": torch.from_numpy(degrees),
            "offsets": torch.from_numpy(adjacency.indptr).long(),
            "neighbours": torch.from_numpy(adjacency.indices).int(),
            "strengths": torch.from_numpy(adjacency.data).float(),
        }

    def _adjacency(self) -> "tuple[scipy.sparse.csr_array, np.ndarray]":
        """D^-½ A D^-½, and the degrees."""
        data = self.data
        if not self.binary:
            require_weights(data)
        count, weights = data.n_users + 1 + data.n_items, np.ones(len(data)) if self.binary else data.values
        items = data.items + (data.n_users + 1)
        degrees = np.bincount(data.users, weights, count) + np.bincount(items, weights, count)
        roots = np.where(degrees > 0, degrees, 1) ** -0.5
        half = scipy.sparse.csr_array(
            (roots[data.users] * weights * roots[items], (data.users, items)), shape=(count, count)
        )
        return (half + half.T).tocsr(), degrees

    def users(self, device: torch.device, weights: Weights | None = None) -> GraphBatch:
        return GraphBatch.of(self, self.scoring_weights(device), self.data, device)

    def score(self, users: HistoryBatch) -> Tensor:
        assert isinstance(users, GraphBatch)
        return users.propagated()
