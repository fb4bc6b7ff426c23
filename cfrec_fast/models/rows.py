"""Interactions as tensors on a device, grouped by user and by item."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.ops import kernels  # noqa: F401 - defines the operators
from cfrec_fast.ops.spans import Spans

_PIECE = 1 << 19


class Side(NamedTuple):
    spans: Spans
    others: Tensor
    """int32: the item of each of a user's rows, or the user of each of an item's."""
    values: Tensor
    source: Tensor | None = None
    """By item: int32, where each row stands when grouped by user."""


class Rows:
    def __init__(self, by_user: Side, n_items: int) -> None:
        self.by_user, self.device = by_user, by_user.others.device
        self.shape = (len(by_user.spans), n_items)

    @classmethod
    def of(cls, data: Interactions, device: torch.device) -> "Rows":
        """Shared by all who work on this data, for as long as it lives."""
        on_devices = _KNOWN.setdefault(data, {})
        if device not in on_devices:
            offsets, items, values = (
                as_tensor(each, device) for each in (data.offsets, data.items, data.values)
            )
            on_devices[device] = cls(Side(Spans.of_offsets(offsets), items, values), data.n_items)
        return on_devices[device]

    @property
    def users(self) -> Tensor:
        return torch.repeat_interleave(self.by_user.spans.length.int(), output_size=len(self.by_user.others))

    @cached_property
    def by_item(self) -> Side:
        spans, items, values, _ = self.by_user
        counts = items.bincount(minlength=self.shape[1])
        if self.device.type == "cpu":
            return self._next_items(counts, spans.begin.clone(), self.shape[1])
        source = items.sort(stable=True).indices.int()
        return Side(
            Spans.packed(counts), self.users.index_select(0, source), values.index_select(0, source), source
        )

    def in_pieces(self, only: Tensor | None = None) -> Iterator["Rows"]:
        """These rows, each time with only some of the items in `by_item`, so that none needs much memory.

        Items that are not marked in `only` may be left out.
        """
        spans, items, _, _ = self.by_user
        size = max(_PIECE, 4 * len(spans))  # each piece costs a look at every user's history
        if self.device.type != "cpu" or (only is None and ("by_item" in vars(self) or len(items) <= size)):
            yield self
            return
        counts = items.bincount(minlength=self.shape[1])
        counts = counts if only is None else counts * only
        pieces, cursor = (counts.cumsum(0) - 1).clamp_(min=0) // size, spans.begin.clone()
        for bound in pieces.unique_consecutive(return_counts=True)[1].cumsum(0).tolist():
            piece = copy.copy(self)
            piece.by_item = self._next_items(counts * (pieces == pieces[bound - 1]), cursor, bound)
            yield piece

    def _next_items(self, counts: Tensor, cursor: Tensor, bound: int) -> Side:
        """From each user's `cursor` up to the item `bound`, the rows of the items that have a count."""
        (spans, items, values, _), own = self.by_user, Spans.packed(counts)
        users, moved, source = (like.new_empty(own.total) for like in (items, values, items))
        places, end = own.begin.where(counts > 0, own.total), spans.begin + spans.length
        torch.ops.cfrec.next_items(places, items, values, cursor, end, bound, users, source, moved)
        return Side(own, users, moved, source)


_KNOWN: WeakKeyDictionary[Interactions, dict[torch.device, Rows]] = WeakKeyDictionary()


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    flags = array.flags
    return torch.from_numpy(array if flags.c_contiguous and flags.writeable else array.copy()).to(device)
