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
    def __init__(self, data: Interactions, device: torch.device) -> None:
        self.device = device
        self.shape = (data.n_users, data.n_items)
        offsets, items, values = (
            as_tensor(array, device) for array in (data.offsets, data.items, data.values)
        )
        self.by_user = Side(Spans.of_offsets(offsets), items, values)

    @classmethod
    def of(cls, data: Interactions, device: torch.device) -> "Rows":
        """Shared by all who work on this data, for as long as it lives."""
        on_devices = _KNOWN.setdefault(data, {})
        if device not in on_devices:
            on_devices[device] = cls(data, device)
        return on_devices[device]

    @property
    def users(self) -> Tensor:
        return torch.repeat_interleave(self.by_user.spans.length.int(), output_size=len(self.by_user.others))

    @cached_property
    def by_item(self) -> Side:
        return self._by_item(self.users, *self.by_user[1:3])

    def _by_item(self, users: Tensor, items: Tensor, values: Tensor) -> Side:
        source = items.sort(stable=True).indices.int()
        spans = Spans.packed(items.bincount(minlength=self.shape[1]))
        return Side(spans, users.index_select(0, source), values.index_select(0, source), source)

    def in_pieces(self) -> Iterator["Rows"]:
        """These rows, each time with only some of the items in `by_item`, so that none needs much memory."""
        spans, items, values, _ = self.by_user
        size = max(_PIECE, 8 * len(spans))  # each piece costs a search in every user's history
        if "by_item" in vars(self) or len(items) <= size or self.device.type != "cpu":
            yield self
            return
        pieces = (items.bincount().cumsum(0) - 1).clamp_(min=0) // size
        begin, end = spans.begin, spans.begin + spans.length
        for bound in pieces.unique_consecutive(return_counts=True)[1].cumsum(0).tolist():
            following = _first_at_least(items, begin, end, bound)
            own, piece = Spans(begin, following - begin), copy.copy(self)
            users = own.owners()
            rows = own.indices(users).int()
            side = self._by_item(users.int(), items.index_select(0, rows), values.index_select(0, rows))
            assert side.source is not None
            piece.by_item, begin = side._replace(source=rows.index_select(0, side.source)), following
            yield piece


def _first_at_least(ascending: Tensor, begin: Tensor, end: Tensor, bound: int) -> Tensor:
    """A binary search in many stretches at once."""
    place, last = begin.clone(), len(ascending) - 1
    for power in reversed(range(int((end - begin).max()).bit_length())):
        probe = place + (1 << power) - 1
        place.add_(
            (probe < end) & (ascending.index_select(0, probe.clamp(max=last)) < bound), alpha=1 << power
        )
    return place


_KNOWN: WeakKeyDictionary[Interactions, dict[torch.device, Rows]] = WeakKeyDictionary()


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)
