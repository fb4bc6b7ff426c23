"""EASE (Steck, 2019): the item-item model that has a closed form."""

import os
from collections.abc import Iterator
from threading import Lock
from typing import Any, Self

import torch
from torch import Tensor

from cfrec_fast import limits
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.alike import note_if_alike
from cfrec_fast.models.base import Retrainer, Weights, unknown_protocol
from cfrec_fast.models.history.additive import AdditiveModel
from cfrec_fast.models.history.ease_penalty import held_out_penalty
from cfrec_fast.models.rows import Rows, Side
from cfrec_fast.ops.additive import gram
from cfrec_fast.ops.native import Device, choose_device

_BYTES_PER_PAIR = 12  # the inverse in float64, and the weights
_COLUMNS_AT_ONCE = 128
_ONE_AT_A_TIME = Lock()  # each refit uses all threads, and may take much of the memory
_LEAST_PENALTY = 1e-9  # of the largest entry of XᵀX: float64 then leaves the digits of a float32


class EASE(AdditiveModel):
    """Minimises ‖X − XW‖² + regularization·‖W‖² with zeros on the diagonal of W.

    X has 1 for each positive rating or count, or with `binary=False` the values as they are.
    By default `regularization` is chosen on held-out interactions.
    """

    kind = "ease"
    protocol = continued_protocol = "scratch"

    def __init__(self, regularization: float | None = None, *, binary: bool = True) -> None:
        self._asked = self.regularization = checks.optional(checks.positive, "regularization", regularization)
        self.binary = checks.flag("binary", binary)

    @property
    def settings(self) -> dict[str, Any]:
        return {"regularization": self.regularization, "binary": self.binary}

    def weight_shapes(self, data: Interactions) -> dict[str, tuple[int, ...]]:
        """`diagonal` is that of P = (XᵀX + regularization·I)⁻¹. With the weights it gives all of P."""
        return {"weights": (data.n_items, data.n_items), "diagonal": (data.n_items,)}

    def fit(self, data: Interactions, device: Device = "auto") -> Self:
        _check_size(checks.interactions(data).n_items)
        rows = Rows.of(data, choose_device(device))
        if not (x := self._inputs(rows)).any():
            raise InputError("No value is above 0, so there is nothing to learn from.")
        regularization = self._asked or held_out_penalty(data, x.cpu())
        self.adopt(data, _solve(rows, x, regularization)).replayable = True
        self.regularization = regularization
        note_if_alike(self, rows.device, "A lower regularization makes the model more personal.")
        return self

    def retrainer(self, protocol: str, steps: int | None, device: torch.device) -> Retrainer:
        """The optimum is unique, so both protocols fit from scratch, with the same penalty."""
        if protocol not in ("scratch", "warm"):
            raise unknown_protocol(self, protocol, "scratch", "warm")
        if steps is not None:
            raise InputError("EASE is solved in closed form and takes no steps. Leave steps= out.")
        rows, regularization = Rows.of(self.data, device), self.regularization or 0.0

        def run(dropped: Tensor) -> Iterator[Weights]:
            for mask in dropped:
                with _ONE_AT_A_TIME:
                    weights = _solve(rows, self._inputs(rows) * ~mask, regularization)
                yield weights

        return Retrainer(run, bytes_each=_BYTES_PER_PAIR * self.data.n_items**2)

    def _inputs(self, rows: Rows) -> Tensor:
        return (rows.by_user.values > 0).float() if self.binary else rows.by_user.values


def _check_size(items: int) -> None:
    advice = "Leave out the rare items, or train a sparse model and use ItemItem.from_weights."
    if items > (most := limits.LIMITS["items of a dense model"]):
        raise InputError(f"The data has {items:,} items, and for EASE the limit is {most:,}. {advice}")
    needed, memory = _BYTES_PER_PAIR * items**2, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise InputError(
            f"EASE needs {needed / 1e9:.0f} GB for {items:,} items, and this machine has "
            f"{memory / 1e9:.0f} GB. {advice}"
        )


def _solve(rows: Rows, x: Tensor, regularization: float) -> Weights:
    """W = I − P / diag(P), column by column. In float32, P would lose digits that close scores need."""
    users, items = rows.shape
    weights = x.new_empty(items, items)
    if 2 * users > items:
        inverse = _inverse(rows.by_item, rows.by_user, x, regularization)
        diagonal = inverse.diagonal().clone()
        weights.copy_(inverse.div_(-diagonal))
    else:  # P = (I − Xᵀ(XXᵀ + regularization·I)⁻¹X) / regularization, which inverts less
        by_item, diagonal = rows.by_item, x.new_empty(items, dtype=torch.float64)
        assert by_item.source is not None
        by_user, x = rows.by_user._replace(source=by_item.source.argsort().int()), x[by_item.source]
        inverse, pairs = (
            _inverse(by_user, by_item, x, regularization),
            (by_item.spans.owners(), by_item.others),
        )
        transposed = torch.sparse_coo_tensor(
            torch.stack(pairs), x.double(), (items, users), check_invariants=False, is_coalesced=True
        )
        solved = transposed @ inverse
        for own in torch.arange(items, device=x.device).split(_COLUMNS_AT_ONCE):
            columns = transposed @ solved[own].T.contiguous()
            rest = 1 - columns[own].diagonal()
            weights[:, own[0] : own[-1] + 1], diagonal[own] = columns.div_(rest), rest / regularization
    return {"weights": weights.fill_diagonal_(0), "diagonal": diagonal.float()}


def _inverse(columns: Side, rows: Side, x: Tensor, regularization: float) -> Tensor:
    """(XᵀX + regularization·I)⁻¹, for the entries x of X in the order of its `rows`."""
    assert columns.source is not None
    # Transposed, the upper triangle is the lower one in LAPACK's order, so that no step makes a copy.
    system = gram(columns.spans, columns.others, columns.source, rows.spans, rows.others, x).mT
    system.diagonal().add_(regularization)
    least = _LEAST_PENALTY * float(system.diagonal().max())
    if regularization < least:
        raise InputError(
            f"regularization={regularization:g} is too small to solve for. Use {2 * least:.1g} or more."
        )
    torch.linalg.cholesky(system, out=system)
    return torch.cholesky_inverse(system, out=system).mT
