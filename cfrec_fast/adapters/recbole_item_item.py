"""EASE and ItemKNN of the library RecBole. For both, x counts how often each item occurs in the history."""

from typing import Any

import numpy as np
import torch

from cfrec_fast.adapters import self_check
from cfrec_fast.adapters.recbole_data import TrainingData
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import Model
from cfrec_fast.models.history.ease import EASE
from cfrec_fast.models.history.item_item import ItemItem


def wrap_ease(model: Any, data: Any) -> Model:
    """Solved again, since RecBole drops the diagonal of P, which the claim `retrained` needs."""
    source = _checked_data(model, data)
    return _checked(EASE(data.config["reg_weight"], binary=False).fit(source.data), model, source)


def wrap_knn(model: Any, data: Any) -> Model:
    if getattr(model, "method", "item") != "item":
        raise InputError(
            f"This ItemKNN has knn_method={model.method!r}. Its weights are between users, and would not "
            "follow a change of the history. Only knn_method='item' can be wrapped."
        )
    source = _checked_data(model, data)
    items = source.inner["item"].numpy()
    return _checked(ItemItem.from_weights(source.data, model.w.tocsr()[items][:, items]), model, source)


def _checked_data(model: Any, batches: Any) -> TrainingData:
    source = TrainingData(model, batches)
    if (model.interaction_matrix != batches.dataset.inter_matrix(form="csr")).nnz:
        raise InputError(
            f"This {type(model).__name__} was built on other interactions than this train_data has. Give "
            "the data that it was trained on: the same seed repeats a split."
        )
    return source


def _checked(wrapped: Model, model: Any, source: TrainingData) -> Model:
    def theirs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = {model.USER_ID: source.inner["user"][users], model.ITEM_ID: source.inner["item"][items]}
        return torch.as_tensor(model.predict(pairs)).cpu().numpy()

    self_check.same_scores(wrapped, theirs)
    return wrapped
