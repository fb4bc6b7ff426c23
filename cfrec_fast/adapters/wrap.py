"""Recognises a model by the names of its classes, so that no library has to be imported for it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from cfrec_fast.adapters import implicit, pyg, recbole, recbole_graph, surprise
from cfrec_fast.adapters.function import wrap_function
from cfrec_fast.adapters.implicit_neighbours import wrap_neighbours
from cfrec_fast.adapters.inspection import READS
from cfrec_fast.adapters.module import wrap_module
from cfrec_fast.adapters.recbole_history import wrap_autoencoder, wrap_sequential
from cfrec_fast.adapters.recbole_item_item import wrap_ease, wrap_knn
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model

_ADAPTERS: dict[str, Callable[..., Model]] = {
    "implicit.AlternatingLeastSquares": implicit.wrap_als,
    "implicit.BayesianPersonalizedRanking": implicit.wrap_bpr,
    "implicit.ItemItemRecommender": wrap_neighbours,
    "surprise.SVD": surprise.wrap_svd,
    "recbole.EASE": wrap_ease,
    "recbole.ItemKNN": wrap_knn,
    "recbole.LightGCN": recbole_graph.wrap_lightgcn,
    "recbole.MultiVAE": wrap_autoencoder,
    "recbole.SequentialRecommender": wrap_sequential,
    "recbole.NeuMF": partial(recbole.wrap_model, recbole.RecBoleNeuMF),
    "recbole.BPR": partial(recbole.wrap_model, recbole.RecBoleBPR),
    "torch_geometric.LightGCN": pyg.wrap_lightgcn,
}
_GRAPH_MODELS = ("NGCF", "GCMC", "DGCF", "SGL", "NCL", "SpectralCF", "KGAT", "KGCN", "KGIN")


def wrap(model: Any, data: Any = None, *, calibrate: bool = True, **options: Any) -> Model:
    """A copy of a model that was trained elsewhere, for `Explainer` and `verify`. See docs/own-model.md.

    `data` is what it was trained on: the matrix for implicit, nothing for Surprise, `train_data` for RecBole,
    `edge_index` with `users=` for PyTorch Geometric, and anything that `read_interactions` takes for a torch
    module.

    With `reads="history"` or `reads="sequence", length=50`, `model` is any function or module that scores all
    items from a user's history. See docs/history-models.md.

    Another torch module takes the options `loss` ("mse", "bce" or "bpr"), `weight_decay`, `negatives`,
    `user_rows`, `item_rows`, `user_tables`, `score` and `retrain`. `check_data=False` skips the test
    that the model knows the data.

    Where retraining is cheap, `wrap` retrains a copy a few times to calibrate, unless `calibrate=False`.
    """
    adapter = wrap_function if "reads" in options else _adapter_for(model)
    known = [p.name for p in inspect.signature(adapter).parameters.values() if p.kind == p.KEYWORD_ONLY]
    if unknown := [name for name in options if name not in known]:
        raise InputError(
            f"Wrapping a {type(model).__name__} has no option {unknown[0]!r}. "
            f"It has: {', '.join(known) or 'none'}."
        )
    wrapped = adapter(model, data, **options)
    return wrapped.finish_training() if checks.flag("calibrate", calibrate) else wrapped


def _adapter_for(model: Any) -> Callable[..., Model]:
    name = type(model).__name__
    if isinstance(model, Model):
        raise InputError(f"This {name} needs no wrapping. Give it to Explainer as it is.")
    classes = [f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(model).__mro__]
    for ancestor in classes:
        if ancestor in _ADAPTERS:
            return _ADAPTERS[ancestor]
    if "recbole.AbstractRecommender" not in classes and isinstance(model, nn.Module):
        return wrap_module
    if any(ancestor.removeprefix("recbole.") in _GRAPH_MODELS for ancestor in classes):
        raise InputError(
            f"{name} is a graph model, and of those only LightGCN can be wrapped. Removing an edge "
            "is followed through LightGCN's plain weighted sums, and other models have further steps."
        )
    raise InputError(
        f"There is no adapter for {name}. There are adapters for {', '.join(_ADAPTERS)} and any "
        f"torch.nn.Module that scores (users, items) from a table of user vectors. {READS}"
    )
