"""Ratings and features in the form that the factorization machine's sampler reads."""

from typing import Any

import numpy as np
import scipy  # loads its parts when they are used
import torch
from torch import Tensor

from cfrec_fast.data.readers.features import Features
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import CPU, Weights
from cfrec_fast.models.rows import Rows, as_tensor
from cfrec_fast.ops.gibbs import ChainData
from cfrec_fast.ops.head import pad
from cfrec_fast.ops.kernels import round_up

SIDES = ("user", "item")
FEATURE_PARTS = ("counts", "members", "loadings")
"""By feature, how many users or items have it; then which ones, and with what value."""


def feature_tensors(side: str, given: Any, count: int) -> dict[str, Tensor]:
    """From `Features`, a sparse or dense matrix with a row for each ID, or None."""
    matrix = given.matrix if isinstance(given, Features) else np.empty((count, 0)) if given is None else given
    remedy = f"Pass the result of read_{side}_features, or a matrix with a row for each of data.{side}_ids."
    try:
        columns = scipy.sparse.csc_array(matrix, dtype=np.float32, copy=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{side}_features is not a matrix of numbers. {remedy}") from error
    if columns.shape[0] != count:
        raise InputError(f"{side}_features has {columns.shape[0]:,} rows for {count:,} {side}s. {remedy}")
    columns.sum_duplicates()
    if not np.isfinite(columns.data).all():
        raise InputError(f"{side}_features holds NaN or infinity. Fill in the missing values.")
    parts = np.diff(columns.indptr).astype(np.int64), columns.indices.astype(np.int32), columns.data
    return {
        f"{side}_features.{name}": as_tensor(part, CPU)
        for name, part in zip(FEATURE_PARTS, parts, strict=True)
    }


def chain_data(rows: Rows, weights: Weights) -> ChainData:
    """`weights` has the features, and the `mean` and `spread` that standardise the ratings."""
    by_user, by_item, first_item = rows.by_user, rows.by_item, round_up(rows.shape[0], 32)
    counts, members, loadings = (
        [weights[f"{side}_features.{name}"] for side in SIDES] for name in FEATURE_PARTS
    )
    return ChainData(
        *rows.shape,
        offsets=_offsets([pad(by_user.spans.length, 32), pad(by_item.spans.length, 32)]),
        others=torch.cat([by_user.others + first_item, by_item.others]),
        values=torch.cat([by_user.values, by_item.values]).sub_(weights["mean"]).div_(weights["spread"]),
        member_offsets=_offsets(counts),
        members=torch.cat([members[0], members[1] + first_item]),
        loadings=torch.cat(loadings),
        user_features=len(counts[0]),
    )


def user_loadings(weights: Weights, users: int) -> "scipy.sparse.csr_array":
    counts, members, loadings = (weights[f"user_features.{name}"].cpu() for name in FEATURE_PARTS)
    parts = loadings.double().numpy(), members.numpy(), _offsets([counts]).numpy()
    return scipy.sparse.csc_array(parts, shape=(users, len(counts))).tocsr()


def _offsets(lengths: list[Tensor]) -> Tensor:
    return torch.nn.functional.pad(torch.cat(lengths).cumsum(0), (1, 0))
