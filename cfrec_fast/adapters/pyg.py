"""LightGCN of the library PyTorch Geometric. It has one table for all nodes and does not keep its graph."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from cfrec_fast.adapters import self_check
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model
from cfrec_fast.models.graph.lightgcn import LightGCN
from cfrec_fast.ops.precision import full_precision


def wrap_lightgcn(
    model: Any, data: Any, *, users: Any = None, edge_weight: Any = None, check_data: bool = True
) -> Model:
    """`data` is the `edge_index` that the model propagates over, and IDs are then node numbers. `users` says
    how many of the first nodes are users, or lists them.

    Or `data` is Interactions: one edge each, with the users' rows first in the table and then the items'.
    """
    if not all(layer.normalize for layer in model.convs):
        raise InputError("This LightGCN has normalize=False. Only edges normalised by degree are supported.")
    table = model.embedding.weight
    if isinstance(data, Interactions):
        if users is not None or edge_weight is not None:
            raise InputError("users= and edge_weight= go with an edge_index, not with Interactions.")
        nodes, edges = _graph_of(checks.interactions(data), len(table))
        weights, binary = torch.ones(edges.shape[1]), True
    else:
        edges, weights = _checked_edges(data, edge_weight, len(table))
        nodes = _sides(users, len(table))
        data = _interactions_of(edges, weights, nodes)
        binary = bool((data.values == 1).all())
    tables = {side: table[own] for side, own in nodes.items()}
    wrapped = LightGCN.from_weights(data, tables, model.num_layers, alpha=model.alpha.tolist(), binary=binary)

    @torch.no_grad()
    @full_precision()
    def theirs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = torch.stack([nodes["user"][users], nodes["item"][items]])
        return model(edges.to(table.device), pairs.to(table.device), weights.to(table)).cpu().numpy()

    self_check.same_scores(wrapped, theirs)
    if check_data:  # Propagation alone makes any tables fit the graph, so they are judged without it.
        self_check.knows_the_data(LightGCN.from_weights(data, tables, 1, alpha=[1, 0]))
    return wrapped


def _graph_of(data: Interactions, count: int) -> tuple[dict[str, Tensor], Tensor]:
    if data.n_users + data.n_items != count:
        raise InputError(
            f"The model has {count:,} nodes, but the data has {data.n_users:,} users and {data.n_items:,} "
            "items. Give the data that it was trained on, or its edge_index and users=."
        )
    one_way = torch.tensor(np.stack([data.users, data.items + data.n_users])).long()
    return _sides(data.n_users, count), torch.cat([one_way, one_way.flip(0)], 1)


def _checked_edges(edges: Any, weights: Any, count: int) -> tuple[Tensor, Tensor]:
    is_index = isinstance(edges, Tensor) and edges.layout == torch.strided and not edges.is_floating_point()
    if not is_index or edges.dim() != 2 or len(edges) != 2 or edges.numel() == 0:
        raise InputError(
            "PyTorch Geometric's LightGCN needs the edge_index that it was trained on, a tensor of node "
            f"numbers with two rows, or Interactions. This {type(edges).__name__} is neither."
        )
    edges = torch.stack(edges.cpu().unbind()).long()  # also makes a plain tensor of an EdgeIndex
    if edges.min() < 0 or edges.max() >= count:
        raise InputError(
            f"The model has {count:,} nodes, but edge_index runs from {edges.min()} to {edges.max()}."
        )
    given = torch.ones(edges.shape[1]) if weights is None else weights
    weights = checks.tensors({"edge_weight": given})["edge_weight"]
    if weights.shape != edges.shape[1:] or weights.min() < 0:
        raise InputError(f"edge_weight must be {edges.shape[1]:,} numbers, one for each edge, from 0 up.")
    return edges, weights


def _sides(users: Any, count: int) -> dict[str, Tensor]:
    if users is None:
        raise InputError(
            "An edge_index does not tell users from items. Pass users=: how many of the first nodes are "
            "users, or their node numbers."
        )
    every = np.arange(count)
    named = np.asarray(users.cpu() if isinstance(users, Tensor) else users)
    if named.dtype.kind in "iu":
        named = every[every < named] if named.ndim == 0 else np.unique(named)
        if 0 < len(named) < count and named[0] >= 0 and named[-1] < count:
            return {"user": torch.tensor(named).long(), "item": torch.tensor(np.setdiff1d(every, named))}
    raise InputError(f"users= must count or number some of the model's {count:,} nodes, and leave some.")


def _interactions_of(edges: Tensor, weights: Tensor, nodes: dict[str, Tensor]) -> Interactions:
    """An edge that is repeated counts that many times, in the sums and in the degrees."""
    count, (source, target) = sum(map(len, nodes.values())), edges.numpy()
    from_user, to_user = np.isin(edges.numpy(), nodes["user"].numpy())
    if (alike := from_user == to_user).any():
        raise InputError(
            f"Each edge must join a user and an item, but nodes {source[alike.argmax()]} and "
            f"{target[alike.argmax()]} are both {'users' if to_user[alike.argmax()] else 'items'}. Check "
            "users=, and that the items' numbers follow the users'."
        )
    matrix = scipy.sparse.csr_array((weights.double().numpy(), (source, target)), shape=(count, count))
    if abs(matrix - matrix.T).max() > 1e-6 * matrix.max():
        raise InputError(
            "edge_index must hold each edge in both directions with the same weight, as in training. With "
            "one direction alone, the model propagates nothing."
        )
    ids: dict[str, Any] = {f"{side}_ids": own.numpy() for side, own in nodes.items()}
    values = weights.numpy()[from_user]
    return Interactions.from_arrays(source[from_user], target[from_user], values, kind="counts", **ids)
