"""The users that a caller asks about, and the parts of a question that may differ from user to user."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cfrec_fast.data import ids
from cfrec_fast.data.histories import as_histories
from cfrec_fast.data.notes import counted, note
from cfrec_fast.errors import InputError
from cfrec_fast.models.item_lists import item_list
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.models.users import ALL_ITEMS, Candidates, UserBatch
from cfrec_fast.ops.spans import Lists


def named_users(users: Any, parts: Iterable[Any]) -> Any:
    """`users` as a sequence. By default they are those whom the dicts among `parts` name, or else None."""
    if users is None:
        dicts = [part for part in parts if isinstance(part, Mapping)]
        return list({user: None for part in dicts for user in part}) if dicts else None
    if type(users) is list:
        return users
    if isinstance(users, set | frozenset | Mapping) or not hasattr(users, "__len__"):
        return list(users) if hasattr(users, "__iter__") else [users]
    return users


class Audience:
    """`batch` holds the known users, in the order asked. A dict's entry for anyone else is ignored."""

    candidate_ids: np.ndarray | None = None
    """Of the candidates that all share, once `candidates` has read them."""

    def __init__(self, everyone: UserBatch, users: Any, histories: Any, parts: Iterable[Any] = ()) -> None:
        self._trained_on = everyone.data
        self.has_histories = histories is not None
        self.asked = named_users(users, [histories] if self.has_histories else parts)
        if self.has_histories:
            given = as_histories(histories, everyone.data, reads_values=everyone.reads_values)
            everyone = everyone.fold_in(given)
        self.data, self.device = everyone.data, everyone.device
        user_ids = self.data.user_ids
        rows = np.arange(len(user_ids)) if self.asked is None else ids.find(user_ids, self.asked, "user")
        self.known = rows >= 0
        self.rows = rows[self.known]
        self.batch = everyone if self.asked is None else everyone[as_tensor(self.rows, self.device)]

    def all_known(self) -> Self:
        if len(self.rows) < len(self.known):
            self.data.user_rows(self.asked)  # raises, and names the strangers
        return self

    def note_strangers(self, *, may_be_all: bool) -> int:
        """How many of those asked about are unknown. That all are is an error, but in a shard."""
        if strangers := len(self.known) - len(self.rows):
            if len(self.rows) == 0 and not may_be_all:
                self.all_known()
            note(f"{counted(strangers, 'user')} unknown to the model: see the cause 'unknown_user'.")
        return strangers

    def entries(self, part: Mapping[Any, Any]) -> list[Any]:
        """Each user's value in a dict by user, or None."""
        rows = ids.find(self.data.user_ids, list(part), "user")
        if len(rows) and rows.max() < 0 and len(self.rows):
            raise InputError(f"The keys of a dict must be users, but none is, such as {next(iter(part))!r}.")
        by_row = dict(zip(rows.tolist(), part.values(), strict=True))
        return [by_row.get(row) for row in self.rows.tolist()]

    def one_each(self, name: str, part: Any, convert: Callable[[Any], np.ndarray]) -> np.ndarray:
        """From one value, one for each user asked, or a dict by user. −1 stands for none."""
        numbers = np.full(len(self.rows), -1)
        if isinstance(part, Mapping):
            values = self.entries(part)
            numbers[[value is not None for value in values]] = convert([v for v in values if v is not None])
        elif part is not None:
            given = convert(part)
            if len(given) not in (1, len(self.known)):
                raise InputError(
                    f"{name}= takes one value, or one for each of the {len(self.known):,} users, "
                    f"not {len(given):,}."
                )
            numbers[:] = given if len(given) == 1 else given[self.known]
        return numbers

    def candidates(self, part: Any) -> Candidates:
        if part is None:
            return ALL_ITEMS
        if not isinstance(part, Mapping):
            listed = item_list(self._trained_on, "candidates", part, self.device)
            self.candidate_ids = listed.item_ids
            return Candidates(listed.rows)
        values = self.entries(part)
        owners, rows = np.divmod(self._pairs("candidates", values), self.data.n_items)
        lengths, has_own = np.bincount(owners, minlength=len(values)), [each is not None for each in values]
        own = Lists.packed(as_tensor(lengths, self.device), as_tensor(rows, self.device))
        return Candidates(None, own, torch.tensor(has_own, dtype=torch.bool, device=self.device))

    def removable(self, part: Any) -> Tensor | None:
        """A bool for each of all interactions. Only those of these users mean anything."""
        if part is None:
            return None
        data = self.data
        if callable(part):
            return as_tensor(_chosen(part, data.values), self.device)
        mask, spans = np.zeros(len(data), bool), self.batch.spans
        own = spans.indices().cpu().numpy()
        if not isinstance(part, Mapping):
            mask[own] = item_list(self._trained_on, "removable", part, self.device).is_named[data.items[own]]
            return as_tensor(mask, self.device)
        values = self.entries(part)
        pairs = self._pairs("removable", [None if callable(each) else each for each in values])
        owners, unlimited = spans.owners().cpu().numpy(), np.array([each is None for each in values], bool)
        mask[own] = unlimited[owners] | np.isin(owners * data.n_items + data.items[own], pairs)
        for row, each in zip(self.rows, values, strict=True):
            if callable(each):
                history = slice(*data.offsets[row : row + 2])
                mask[history] = _chosen(each, data.values[history])
        return as_tensor(mask, self.device)

    def _pairs(self, name: str, lists: list[Any]) -> np.ndarray:
        """Each user's items as sorted numbers, position · items + item. One stranger stops no batch."""
        arrays = [np.empty(0) if each is None else np.atleast_1d(named_users(each, ())) for each in lists]
        filled = [each for each in arrays if len(each)]
        rows = ids.find(self.data.item_ids, np.concatenate(filled) if filled else [], "item")
        if len(rows) and rows.max() < 0:
            self.data.item_rows(filled[0])  # raises
        if strangers := int((rows < 0).sum()):
            note(f"Left out {counted(strangers, 'item')} of {name}= that the model does not know.")
        owners = np.repeat(np.arange(len(arrays)), np.array([len(each) for each in arrays], int))
        pairs = np.sort((owners * self.data.n_items + rows)[rows >= 0])  # np.unique hashes, which is slower
        return pairs[np.diff(pairs, prepend=-1) > 0]


def _chosen(function: Callable[[np.ndarray], Any], values: np.ndarray) -> np.ndarray:
    mask = np.array(function(values.copy()))
    if mask.dtype != bool or mask.shape != values.shape:
        raise InputError(
            "The removable= function gets an array of values and must return an array of bools, "
            "as `lambda rating: rating >= 4` does."
        )
    return mask
