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

_PIECE = 1 << 20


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
        _, items, values, _ = self.by_user
        source = items.sort(stable=True).indices.int()
        spans = Spans.packed(items.bincount(minlength=self.shape[1]))
        return Side(spans, self.users.index_select(0, source), values.index_select(0, source), source)

    def in_pieces(self) -> Iterator["Rows"]:
        """These rows, each time with only some of the items in `by_item`, so that none needs much memory."""
        spans, items, values, _ = self.by_user
        size = max(_PIECE, 4 * len(spans))  # each piece costs a look at every user's history
        if "by_item" in vars(self) or len(items) <= size or self.device.type != "cpu":
            yield self
            return
        counts = items.bincount(minlength=self.shape[1])
        pieces = (counts.cumsum(0) - 1).clamp_(min=0) // size
        cursor, end = spans.begin.clone(), spans.begin + spans.length
        for bound in pieces.unique_consecutive(return_counts=True)[1].cumsum(0).tolist():
            own, piece = Spans.packed(counts * (pieces == pieces[bound - 1])), copy.copy(self)
            users, moved, source = (like.new_empty(own.total) for like in (items, values, items))
            torch.ops.cfrec.next_items(
                own.begin.clone(), items, values, cursor, end, bound, users, source, moved
            )
            piece.by_item = Side(own, users, moved, source)
            yield piece


_KNOWN: WeakKeyDictionary[Interactions, dict[torch.device, Rows]] = WeakKeyDictionary()


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    flags = array.flags
    return torch.from_numpy(array if flags.c_contiguous and flags.writeable else array.copy()).to(device)
