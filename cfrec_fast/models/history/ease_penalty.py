"""EASE's default penalty. Data sets of the same shape want penalties ten times apart, so it is measured."""

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.models.base import CPU
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.additive import gram
from cfrec_fast.ops.precision import full_precision


@full_precision()
def held_out_penalty(data: Interactions, x: Tensor) -> float:
    """The one that ranks held-out interactions best in a model of the most popular items alone."""
    counts, random = np.bincount(data.items, x.numpy() != 0), np.random.default_rng(0)
    popular = np.argsort(-counts, kind="stable")[: tuning.EASE_TRIAL_ITEMS]
    kept = np.isin(data.items, popular, kind="table") & (x.numpy() != 0)
    rows, x = Rows.of(data.select(kept).compact(), CPU), x[torch.from_numpy(kept)].double()
    unit = float(x.square().mean())
    x = (x / unit**0.5).float()

    judged = torch.from_numpy(random.permutation(rows.shape[0])[: tuning.EASE_TRIAL_USERS])
    spans = rows.by_user.spans[judged]
    own, pairs = spans.indices(), (spans.owners(), rows.by_user.others[spans.indices()])
    is_held = torch.from_numpy(random.random(len(own)) < tuning.EASE_HELD_OUT)
    x[own[is_held]] = 0
    known, held = x.new_zeros(2, len(judged), rows.shape[1])
    known[pairs], held[pairs] = x[own], is_held.float()

    by_item = rows.by_item
    assert by_item.source is not None
    product = gram(by_item.spans, by_item.others, by_item.source, *rows.by_user[:2], x)
    values, vectors = (each.float() for each in torch.linalg.eigh(product, UPLO="U"))
    projected, squares, had = known @ vectors, vectors.square(), known != 0
    discounts = 1 / torch.arange(2.0, 2 + min(tuning.EASE_TRIAL_LIST, rows.shape[1]), dtype=x.dtype).log2()
    ideal = discounts.cumsum(0)[held.sum(1).long().clamp(1, len(discounts)) - 1]

    def ndcg(penalty: float) -> float:
        """Outside the history, the scores are −(x·P) / diag(P), and one eigenbasis gives every P."""
        shares = values / (values + penalty)
        scores = (projected * shares) @ vectors.T / (squares @ (1 - shares))
        best = scores.masked_fill_(had, -torch.inf).topk(len(discounts)).indices
        return float((held.gather(1, best) @ discounts / ideal).sum())

    return float(f"{unit * max(tuning.EASE_PENALTIES, key=ndcg):.3g}")
