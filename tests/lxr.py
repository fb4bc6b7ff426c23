"""The model and the histories on which LXR and SPINRec report, from ../shared."""

from functools import cache

import numpy as np
import torch
from safetensors.torch import load_file

import cfrec_fast as cf
from oracle_reference import shared


def interactions(part):
    """`train` or `test`."""
    arrays = np.load(shared("reference", "lxr", "histories.npz"))
    lengths = np.diff(arrays[f"{part}_indptr"])
    users = np.repeat(np.arange(len(lengths)), lengths)
    return cf.Interactions.from_arrays(users, arrays[f"{part}_indices"], item_ids=np.arange(3381))


@cache
def lxr_model():
    """Its data are the training users. The test users are `histories=`."""
    weights = load_file(shared("reference", "lxr", "mf.safetensors"))
    items = weights["items_fc.weight"] + weights["items_fc.bias"][:, None]

    def scores(x):
        return torch.sigmoid((x @ weights["users_fc.weight"].T + weights["users_fc.bias"]) @ items)

    return cf.wrap(scores, interactions("train"), reads="history")
