"""EASE and ItemKNN of the library RecBole. For both, x counts how often each item occurs in the history."""

from typing import Any

from cfrec_fast.adapters.recbole_data import matrix_data, scoring_alike
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import Model
from cfrec_fast.models.history.ease import EASE
from cfrec_fast.models.history.item_item import ItemItem


def wrap_ease(model: Any, data: Any) -> Model:
    """Solved again, since RecBole drops the diagonal of P, which the claim `retrained` needs."""
    source = matrix_data(model, data)
    return scoring_alike(EASE(data.config["reg_weight"], binary=False).fit(source.data), model, source)


def wrap_knn(model: Any, data: Any) -> Model:
    if getattr(model, "method", "item") != "item":
        raise InputError(
            f"This ItemKNN has knn_method={model.method!r}. Its weights are between users, and would not "
            "follow a change of the history. Only knn_method='item' can be wrapped."
        )
    source = matrix_data(model, data)
    items = source.inner["item"].numpy()
    return scoring_alike(ItemItem.from_weights(source.data, model.w.tocsr()[items][:, items]), model, source)
