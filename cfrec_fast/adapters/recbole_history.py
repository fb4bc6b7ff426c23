"""RecBole's MultiVAE and sequential models as functions of the history, in our item rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfrec_fast.adapters import self_check
from cfrec_fast.adapters.function import wrap_function
from cfrec_fast.adapters.recbole_data import TrainingData
from cfrec_fast.errors import InputError
from cfrec_fast.models.history.function import FunctionModel


class _Translated(nn.Module):
    inner: Tensor
    """RecBole's number for each item row."""

    def __init__(self, model: Any, source: TrainingData) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("inner", source.inner["item"].to(next(model.parameters()).device))


class _Autoencoder(_Translated):
    """RecBole gives it 1 for each item, however often it was had, and it normalises the row itself."""

    def forward(self, rows: Tensor) -> Tensor:
        padded = rows.new_zeros(len(rows), self.model.n_items).index_copy(1, self.inner, rows)
        return self.model(padded)[0].index_select(1, self.inner)


class _Sequential(_Translated):
    """RecBole pads on the right, with 0. BERT4Rec's `full_sort_predict` appends the mask token itself."""

    def forward(self, sequences: Tensor) -> Tensor:
        model, width = self.model, sequences.shape[1]
        lengths = (sequences >= 0).sum(1).clamp(min=1)  # an empty history is one padding item
        shifted = sequences.gather(1, (torch.arange(width, device=lengths.device) - lengths[:, None]) % width)
        batch = {model.ITEM_SEQ: self.inner[shifted] * (shifted >= 0), model.ITEM_SEQ_LEN: lengths}
        try:
            return model.full_sort_predict(batch).view(len(sequences), -1).index_select(1, self.inner)
        except KeyError as error:
            raise InputError(
                f"{type(model).__name__} reads the field {error} too, and only a sequence of items is given."
            ) from error


def wrap_autoencoder(
    model: Any, data: Any, *, batch_size: int | None = None, check_data: bool = True
) -> FunctionModel:
    source = TrainingData(model, data)
    function = _Autoencoder(model, source)
    wrapped: Any = wrap_function(
        function, source.data, reads="history", binary=True, batch_size=batch_size, check_data=check_data
    )

    @torch.no_grad()
    def theirs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """From the histories that the model keeps."""
        pairs = {model.USER_ID: source.inner["user"][users], model.ITEM_ID: source.inner["item"][items]}
        pairs = {field: numbers.to(function.inner.device) for field, numbers in pairs.items()}
        return wrapped.function.model.predict(pairs).cpu().numpy()

    self_check.same_scores(wrapped, theirs)
    return wrapped


def wrap_sequential(
    model: Any, data: Any, *, batch_size: int | None = None, check_data: bool = True
) -> FunctionModel:
    source = TrainingData(model, data)
    if (length := model.max_seq_length) != data.dataset.max_item_list_len:
        raise InputError(
            f"The model reads {length} items, but the data has MAX_ITEM_LIST_LENGTH="
            f"{data.dataset.max_item_list_len}. Give the data that it was trained on."
        )
    wrapped = wrap_function(
        _Sequential(model, source),
        source.data,
        reads="sequence",
        length=length,
        batch_size=batch_size,
        check_data=check_data,
    )
    wrapped.habits.takes_empty = True
    return wrapped
