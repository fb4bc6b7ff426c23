"""Scope `full`: the paper's equation 3 over all parameters, influence[c][j] = −r_j·J_jᵀA⁻¹J_c.

The true Hessian is indefinite, so A is its Gauss-Newton part with the model's own penalties. NCF's biases
have no penalty, and are damped with that of its weights.
"""

import torch
from torch import Tensor

from cfrec_fast import progress
from cfrec_fast.data.notes import counted, note
from cfrec_fast.errors import InputError
from cfrec_fast.models.factor.base import FactorModel
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops import native
from cfrec_fast.ops.full_system import FullSystem
from cfrec_fast.ops.kernels import round_up

TOLERANCE = 1e-5
MOST_STEPS = 2000
_LEAST_DAMPING = 0.01  # of the embeddings' penalty, for networks trained without weight decay
_MOST_BYTES = 8 << 30


def full_system(model: FactorModel, device: torch.device) -> FullSystem:
    weights, rows = model.weights_on(device), Rows.of(model.data, device)
    if (shared := model.shared_parameters(weights)) is None:
        raise InputError(
            f"Influence 'full' needs the Hessian over all parameters, which MF and NCF state and "
            f"{type(model).__name__} does not. Use influence='user'."
        )
    users, items = model.user_problems(weights, rows), model.item_problems(weights, rows)
    size = users.vectors.shape[1]
    needed = 4 * sum(rows.shape) * size * (round_up(size, 32) + 200)
    needed += 4 * len(model.data) * (2 * sum(users.head.widths) + 40)
    if needed > _MOST_BYTES:
        raise InputError(
            f"Influence 'full' would need about {needed / 2**30:.0f} GiB for this model, and the limit is "
            f"{_MOST_BYTES >> 30}. Use influence='user'."
        )
    assert items is not None and rows.by_item.source is not None
    scale, decay = shared
    damping = max(decay, _LEAST_DAMPING * users.loss.penalty) if len(scale) else 0.0
    return FullSystem(users, items, rows.by_item.source, scale, damping)


class FullInfluence:
    """One solve over all parameters for each user and item. One that does not converge gives NaN."""

    def __init__(self, model: FactorModel, device: torch.device) -> None:
        self.system = full_system(model, device)
        self.residuals = self.system.users.scores() - self.system.users.loss.target

    def __call__(self, batch: VectorBatch, items: Tensor) -> Tensor:
        system, width = self.system, self.system.width
        users, items = batch.rows.repeat_interleave(items.shape[1]), items.flatten().clamp(min=0).long()
        # A CPU is quickest on one panel, which stays in its cache.
        fitting = native.working_memory(system.device) // system.bytes_per_panel
        stride = width * (max(1, fitting) if system.device.type == "cuda" else 1)
        parts, failed = [self.residuals[:0]], 0
        for start in range(0, len(users), stride):
            progress.report("Solving", start, len(users))
            own = slice(start, start + stride)
            right = system.gradients(users[own], items[own])
            solved = system.solve(right, tolerance=TOLERANCE, most_steps=MOST_STEPS)
            histories = system.users.spans[users[own]]
            pair, rows = histories.owners(), histories.indices()
            influence = -self.residuals[rows] * solved.tangents[pair // width, rows, pair % width]
            parts.append(influence.where(solved.converged.flatten()[pair], torch.nan))
            failed += int((~solved.converged).sum())
        progress.report("Solving", len(users), len(users))
        if failed:
            note(f"{counted(failed, 'solve')} over all parameters did not converge in {MOST_STEPS:,} steps.")
        return torch.cat(parts)
