"""The part of an NCF that weight decay has left alive, which is often under half of it."""

import torch

from cfrec_fast.models.base import Weights
from cfrec_fast.ops.kernels import round_up

_DEAD = 1e-9
# Rounding a matrix of low rank to float32 gives it further singular values of about a fifth of this.
_ROUNDING = 2e-7


def live_part(weights: Weights, depth: int) -> Weights:
    """Smaller weights with the same scores and the same user and item problems, to float32's precision.

    The embeddings' penalty treats all directions alike, so they may be turned onto those that the first
    layer reads. The two halves, and the two sides, may then differ in size.
    """
    live, dim = dict(weights), weights["user_gmf"].shape[1]
    outgoing, scale = weights["out.weight"].split([weights["out.weight"].shape[1] - dim, dim], 1)
    reach = (
        torch.maximum(weights["user_gmf"].abs().amax(0), weights["item_gmf"].abs().amax(0)) * scale[0].abs()
    )
    products = reach > _DEAD * weights["out.weight"].abs().max()
    live["user_gmf"], live["item_gmf"] = weights["user_gmf"][:, products], weights["item_gmf"][:, products]

    reader = "out.weight"
    for layer in (f"layers.{n}" for n in reversed(range(depth))):
        strength = outgoing.abs().amax(0)
        units = strength >= _DEAD * strength.max()
        live[reader], live[f"{layer}.bias"] = outgoing[:, units], weights[f"{layer}.bias"][units]
        reader, outgoing = f"{layer}.weight", weights[f"{layer}.weight"][units]
    live["out.weight"] = torch.cat([live["out.weight"], scale[:, products]], 1)

    lifts = []
    for table, lift in zip(("user_mlp", "item_mlp"), outgoing.split(dim, 1), strict=True):
        _, strengths, directions = torch.linalg.svd(lift.double(), full_matrices=False)
        rank = max(1, int((strengths > _ROUNDING * strengths[0]).sum()))
        if round_up(rank, 4) < round_up(dim, 4):
            basis = directions[:rank].T
            live[table], lift = (weights[table].double() @ basis).float(), (lift.double() @ basis).float()
        lifts.append(lift)
    live[reader] = torch.cat(lifts, 1)
    return live
