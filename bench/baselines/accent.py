"""ACCENT for all users: masked top-K, `pair` influence and the iterative greedy search."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from baselines.batching import Bucket, Ragged, budget, flushed_subnormals, gather, solve_shifted
from baselines.heads import BLOCK, head_of
from oracle import PAIR_DAMPING

SET_SIZES = (8, 64, None)
"""Most sets are small, so only the users who need it get more of their history sorted."""


class Answers(NamedTuple):
    """On the CPU."""

    item: Tensor
    replacement: Tensor  # -1 without a set
    removed: Tensor  # ascending positions among all ratings

    def by_user(self, data) -> list[tuple]:
        """(item, sorted removed items, replacement), as IDs."""
        ids, removed = data.item_ids, self.removed.numpy()
        sets = np.split(ids[data.items[removed]], removed.searchsorted(data.offsets[1:-1]))
        rows = zip(ids[self.item.numpy()].tolist(), sets, ids[self.replacement.numpy()].tolist(), strict=True)
        return [(item, own.tolist(), other if len(own) else None) for item, own, other in rows]


def top_k(head, histories: Ragged, k: int) -> tuple[Tensor, Tensor]:
    """Scores (up to a constant for each user) and items, [users, k]."""
    device, offsets, owners = head.p.device, histories.offsets.cpu().numpy(), histories.owners()
    step = max(budget(device) // len(head.q), 1)
    within = torch.arange(BLOCK, device=device)
    parts = []
    for start in range(0, len(head.p), step):
        stop = min(start + step, len(head.p))
        scores = head.catalogue(slice(start, stop))
        seen = slice(offsets[start], offsets[stop])
        places = (owners[seen] - start).long().mul_(scores.shape[1]).add_(histories.partners[seen])
        scores.view(-1).index_fill_(0, places, -torch.inf)
        # The top k lie in the k blocks with the highest maxima, and amax is much quicker than topk.
        maxima = scores.view(len(scores), BLOCK, -1).amax(1)
        blocks = maxima.topk(min(k, maxima.shape[1]), sorted=False).indices
        items = (blocks[:, :, None] + within * maxima.shape[1]).flatten(1)
        best, places = scores.gather(1, items).topk(k)
        parts.append((best, items.gather(1, places)))
    return torch.cat([best for best, _ in parts]), torch.cat([items for _, items in parts])


def _item_terms(head, histories: Ragged, top: Tensor, damping: float) -> tuple[Tensor, Tensor]:
    """The shift s = m·damping/2 and q_cᵀ(GᵀG + sI)⁻¹g_c of each user and candidate."""
    device, width = top.device, head.q.shape[1]
    needed, slots = top.unique(return_inverse=True)
    raters = histories.transposed(len(head.q), needed)
    grams = torch.zeros(len(needed), width, width, device=device)
    for items, _, users, _, real in raters.buckets(width, width**2):
        rows = head.item_jacobian(users, items[:, None]).mul_(real[..., None])
        grams[torch.searchsorted(needed, items)] = rows.mT @ rows
    counts = histories.offsets.diff()[:, None] + raters.offsets.diff()[top]
    # Users with equally long histories share an item's system.
    systems, shared = (counts * len(needed) + slots).unique(return_inverse=True)

    # One eigendecomposition serves all of an item's systems, but CUDA batches it only up to 32 × 32.
    if len(needed) * (10 if device.type == "cpu" or width <= 32 else 5_000) < len(systems):
        spectra, bases = torch.linalg.eigh(grams)
        turned = (head.q[needed, None] @ bases)[:, 0]

        def solve(slots: Tensor, shifts: Tensor) -> Tensor:
            scaled = gather(turned, slots) / (gather(spectra, slots).clamp_min_(0) + shifts[:, None])
            return (bases.index_select(0, slots) @ scaled[..., None])[..., 0]
    else:

        def solve(slots: Tensor, shifts: Tensor) -> Tensor:
            return solve_shifted(grams.index_select(0, slots), shifts, head.q[needed[slots]])

    chunks = systems.split(max(budget(device) // width**2, 1))
    steps = torch.cat([solve(c % len(needed), c // len(needed) * (damping / 2)) for c in chunks])
    gradients = head.item_jacobian(torch.arange(len(top), device=device)[:, None], top)
    return counts * (damping / 2), (gather(steps, shared) * gradients).sum(-1)


def _influence(head, bucket: Bucket, top: Tensor, shifts: Tensor, item_terms: Tensor, decay: float) -> Tensor:
    """[batch, k, length]: −r_j J_jᵀx − (pᵀx + item term)·decay/2, where x = (JᵀJ + sI)⁻¹J_c."""
    scores, rows = head.user_jacobian(bucket.owners, bucket.partners)
    rows *= bucket.real[..., None]
    _, candidates = head.user_jacobian(bucket.owners, top)
    p = head.p[bucket.owners, :, None]
    if rows.shape[1] < rows.shape[2]:  # the dual system is the smaller one
        moves = solve_shifted((rows @ rows.mT)[:, None], shifts, candidates @ rows.mT)
        along_p = (candidates @ p - moves @ (rows @ p)) / shifts[..., None]
    else:
        steps = solve_shifted((rows.mT @ rows)[:, None], shifts, candidates)
        moves, along_p = steps @ rows.mT, steps @ p
    constant = (along_p + item_terms[..., None]) * (-decay / 2)
    return torch.addcmul(constant, moves, (bucket.values - scores)[:, None])


def _search(gaps: Tensor, gains: Tensor, lengths: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best runner-up, its `most` best rows, and how many of them it needs: 0 if they do not suffice."""
    gains, order = gains.topk(most)
    gaps = gaps[..., None] - gains.clamp_min_(0).cumsum(2)
    sizes = (gaps >= 0).sum(2) + 1
    size = sizes.amin(1)
    left = gaps.gather(2, (sizes.clamp_max(most) - 1)[..., None])[..., 0]
    rival = left.masked_fill_(sizes > size[:, None], torch.inf).argmin(1)
    return (
        rival,
        order.take_along_dim(rival[:, None, None], 1)[:, 0],
        size * ((size <= most) & (size < lengths)),
    )


@torch.no_grad()
@flushed_subnormals()
def accent(weights, data, penalty, device="cpu", *, k=5, compiled=False, histories=None) -> Answers:
    """`penalty` is λ of the user problem, `histories` is `data` on the device. Users need k candidates."""
    device = torch.device(device)
    head, histories = head_of(weights, device, compiled), histories or Ragged.by_user(data, device)
    decay, lengths, width = 2 * penalty / len(data), histories.offsets.diff(), head.p.shape[1]
    scores, top = top_k(head, histories, k)
    shifts, item_terms = _item_terms(head, histories, top, decay + PAIR_DAMPING)
    gaps = scores[:, :1] - scores[:, 1:]
    replacement, removed = torch.full_like(lengths, -1), []
    for bucket in histories.buckets(width, k * width**2):
        users, rows = bucket.owners, bucket.rows
        influence = _influence(head, bucket, top[users], shifts[users], item_terms[users], decay)
        gains = (influence[:, :1] - influence[:, 1:]).mul_(bucket.real[:, None])
        for most in SET_SIZES:
            most = min(most or rows.shape[1], rows.shape[1])
            rival, order, size = _search(gaps[users], gains, lengths[users], most)
            replacement[users] = top[users, rival + 1].masked_fill_(size == 0, -1)
            removed.append(rows.gather(1, order)[torch.arange(most, device=device) < size[:, None]])
            if most == rows.shape[1] or not len(rest := (size == 0).nonzero()[:, 0]):
                break
            users, rows, gains = users[rest], rows[rest], gains[rest]
    return Answers(top[:, 0].cpu(), replacement.cpu(), torch.cat(removed).sort().values.cpu())
