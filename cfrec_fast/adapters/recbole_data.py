"""RecBole's training data as Interactions. Its number 0 is padding on both sides, and is left out."""

from typing import Any

import numpy as np
import torch

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError


class TrainingData:
    def __init__(self, model: Any, batches: Any) -> None:
        if type(batches).__name__ != "TrainDataLoader":
            raise InputError(
                f"A RecBole model needs the train_data of data_preparation, not {type(batches).__name__}: "
                "only that tells which interactions it was trained on."
            )
        dataset = batches.dataset
        if (model.n_users, model.n_items) != (dataset.user_num, dataset.item_num):
            raise InputError(
                f"The model has {model.n_users - 1:,} users and {model.n_items - 1:,} items, but the data "
                f"has {dataset.user_num - 1:,} and {dataset.item_num - 1:,}. Give the data that it was "
                "trained on."
            )
        fields = {"user": dataset.uid_field, "item": dataset.iid_field}
        tokens = {side: dataset.field2id_token[field][1:] for side, field in fields.items()}
        inner = {side: np.asarray(dataset.inter_feat[field]) - 1 for side, field in fields.items()}
        users, items = (tokens[side][inner[side]] for side in fields)
        self.data = data = Interactions.from_arrays(
            users, items, user_ids=tokens["user"], item_ids=tokens["item"]
        )
        rows = {"user": data.user_rows(tokens["user"]), "item": data.item_rows(tokens["item"])}
        self.inner = {side: torch.tensor(own.argsort() + 1) for side, own in rows.items()}
        """By side: RecBole's number for each of our rows."""
        pairs = rows["user"][inner["user"]] * data.n_items + rows["item"][inner["item"]]
        self.interaction_of_event = np.unique(pairs, return_inverse=True)[1]
