"""An item-item model that was trained elsewhere."""

from typing import Any

import numpy as np
import scipy  # loads its parts when they are used
import torch
from torch import Tensor

from cfrec_fast import limits
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.history.additive import AdditiveModel


class ItemItem(AdditiveModel):
    """Any model with score = x @ weights, such as kNN or SLIM. Get one from `from_weights`."""

    kind = "item-item"

    def __init__(self, *, binary: bool = False, entries: int | None = None) -> None:
        self.binary = checks.flag("binary", binary)
        self.entries = checks.optional(checks.whole, "entries", entries, least=0)
        """How many weights a sparse matrix stores."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"binary": self.binary, "entries": self.entries}

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        if self.entries is None:
            return {"weights": (data.n_items, data.n_items)}
        return {"weights": (self.entries,), "neighbours": (self.entries,), "offsets": (data.n_items + 1,)}

    @classmethod
    def from_weights(cls, data: Interactions, weights: Any, *, binary: bool = False) -> "ItemItem":
        """`weights[h, j]` is what having h adds to the score of j, in the order of `data.item_ids`.

        It is an array, a tensor or a SciPy sparse matrix, and a sparse one stays sparse.
        """
        count = checks.interactions(data).n_items
        if (shape := tuple(np.shape(weights))) != (count, count):
            raise InputError(
                f"The weights must be a matrix with a row and a column for each of the data's {count:,} "
                f"items, not a {type(weights).__name__} of the shape {shape}."
            )
        if isinstance(weights, Tensor) and weights.layout != torch.strided:
            entries = weights.detach().cpu().to_sparse_coo().coalesce()
            weights = scipy.sparse.coo_array((entries.values().float(), tuple(entries.indices())), shape)
        if not scipy.sparse.issparse(weights):
            limits.check("items of a dense model", count)
            if not isinstance(weights, Tensor) and (weights := np.asarray(weights)).dtype.kind in "biu":
                weights = weights.astype(np.float32)
            return cls(binary=binary).adopt(data, checks.tensors({"weights": weights}))
        rows = scipy.sparse.csr_array(weights, dtype=np.result_type(weights.dtype, np.float32), copy=True)
        rows.sum_duplicates()  # also sorts each row
        rows.eliminate_zeros()
        tensors = checks.tensors({"weights": rows.data}) | {
            "neighbours": torch.tensor(rows.indices, dtype=torch.int32),
            "offsets": torch.tensor(rows.indptr, dtype=torch.int64),
        }
        return cls(binary=binary, entries=rows.nnz).adopt(data, tensors)
