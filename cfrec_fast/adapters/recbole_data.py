"""RecBole's training data as Interactions. Its number 0 is padding on both sides, and is left out."""

from typing import Any

import numpy as np
import torch

from cfrec_fast.adapters import self_check
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import Model


class TrainingData:
    def __init__(self, model: Any, batches: Any) -> None:
        if type(batches).__name__ not in ("TrainDataLoader", "UserDataLoader"):
            raise InputError(
                f"A RecBole model needs the train_data of data_preparation, not {type(batches).__name__}: "
                "only that tells which interactions it was trained on."
            )
        dataset = batches.dataset
        n_users = getattr(model, "n_users", dataset.user_num)  # a sequential model knows no users
        if (n_users, model.n_items) != (dataset.user_num, dataset.item_num):
            raise InputError(
                f"The model has {n_users - 1:,} users and {model.n_items - 1:,} items, but the data "
                f"has {dataset.user_num - 1:,} and {dataset.item_num - 1:,}. Give the data that it was "
                "trained on."
            )
        fields = {"user": dataset.uid_field, "item": dataset.iid_field}
        tokens = {side: dataset.field2id_token[field][1:] for side, field in fields.items()}
        inner = {side: np.asarray(dataset.inter_feat[field]) - 1 for side, field in fields.items()}
        if hasattr(model, "ITEM_SEQ"):
            inner = _unrolled(model, dataset.inter_feat, *inner.values())
        users, items = (tokens[side][inner[side]] for side in fields)
        self.data = data = Interactions.from_arrays(
            users, items, user_ids=tokens["user"], item_ids=tokens["item"]
        )
        rows = {"user": data.user_rows(tokens["user"]), "item": data.item_rows(tokens["item"])}
        self.inner = {side: torch.tensor(own.argsort() + 1) for side, own in rows.items()}
        """By side: RecBole's number for each of our rows."""
        pairs = rows["user"][inner["user"]] * data.n_items + rows["item"][inner["item"]]
        self.interaction_of_event = np.unique(pairs, return_inverse=True)[1]


def matrix_data(model: Any, batches: Any) -> TrainingData:
    """For a model that keeps the matrix that it was built on."""
    source = TrainingData(model, batches)
    if (model.interaction_matrix != batches.dataset.inter_matrix(form="csr")).nnz:
        raise InputError(
            f"This {type(model).__name__} was built on other interactions than this train_data has. Give "
            "the data that it was trained on: the same seed repeats a split."
        )
    return source


def scoring_alike(wrapped: Model, model: Any, source: TrainingData) -> Model:
    @torch.no_grad()
    def theirs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = {model.USER_ID: source.inner["user"][users], model.ITEM_ID: source.inner["item"][items]}
        return torch.as_tensor(model.predict(pairs)).cpu().numpy()

    self_check.same_scores(wrapped, theirs)
    return wrapped


def _unrolled(model: Any, rows: Any, users: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Each row of a sequential data set is some latest items and the next one, so the first is no target.

    Rows keep the order of the events, ties in time included.
    """
    lists, lengths = np.asarray(rows[model.ITEM_SEQ]), np.asarray(rows[model.ITEM_SEQ_LEN])
    order = users.argsort(kind="stable")
    is_first = np.diff(users[order], prepend=-1) > 0
    latest = lists[order, lengths[order] - 1] - 1
    if (latest != np.roll(targets[order], 1))[~is_first].any():
        raise InputError(
            "The rows of this train_data do not continue one another, so the order of a user's events is "
            "unknown. Give it as data_preparation made it, unshuffled, and with one sequence for each user."
        )
    first = order[is_first]
    opening = np.arange(lists.shape[1]) < lengths[first, None]
    return {
        "user": np.concatenate([users[first].repeat(lengths[first]), users]),
        "item": np.concatenate([lists[first][opening] - 1, targets]),
    }
