"""An NCF whose network is frozen at the sum of a user's and an item's bias, which makes it an MF.

On sparse ratings no decays keep a trained network from fitting noise: those that let one direction of the
embeddings carry the biases let others live too.
"""

import torch

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.base import Weights
from cfrec_fast.models.factor.mf import MF
from cfrec_fast.models.factor.mf_sweeps import SIDES


def network(mf: MF, shapes: dict[str, tuple[int, ...]]) -> Weights:
    """One unit of each layer carries both biases, lifted so far that its ReLU never cuts them."""
    weights = {name: torch.zeros(shape, dtype=torch.float32) for name, shape in shapes.items() if "." in name}
    for name, tensor in weights.items():
        if name.endswith("weight"):
            tensor[0, 0] = 1.0
    weights["layers.0.weight"][0, :: mf.dim] = torch.tensor([mf.bias_feature(side) for side in SIDES])
    weights["out.weight"][0, -mf.dim :] = 1.0
    lift = 2 * float(mf.data.values.max() - mf.data.values.min())
    weights["layers.0.bias"][0], weights["out.bias"][0] = lift, mf.weights["mean"] - lift
    return weights


def with_embeddings(frozen: Weights, of_mf: Weights) -> Weights:
    """The network of `frozen`, with the embeddings that give the scores of these MF weights."""
    dim = of_mf["user"].shape[1]
    weights = dict(frozen)
    for side, feature in zip(SIDES, frozen["layers.0.weight"][0, ::dim], strict=True):
        weights[f"{side}_gmf"] = of_mf[side]
        weights[f"{side}_mlp"] = torch.nn.functional.pad(
            of_mf[f"{side}_bias"][:, None] / feature, (0, dim - 1)
        )
    return weights


def as_mf(data: Interactions, weights: Weights, embedding_decay: float, seed: int) -> MF:
    dim, penalty = weights["user_gmf"].shape[1], len(data) * embedding_decay / 2
    features = weights["layers.0.weight"][0, ::dim]
    on_users, on_items = (penalty / features.square()).tolist()
    of_mf = {"mean": weights["out.bias"][0] + weights["layers.0.bias"][0]}
    for side, feature in zip(SIDES, features, strict=True):
        of_mf[side], of_mf[f"{side}_bias"] = weights[f"{side}_gmf"], weights[f"{side}_mlp"][:, 0] * feature
    mf = MF(dim, penalty, seed, bias_regularization=(on_users, on_items), solver="cg").adopt(data, of_mf)
    mf.replayable = True
    return mf
