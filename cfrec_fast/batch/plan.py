"""Cuts a question about many users into shards, the same way for a local run and for a cluster."""

import inspect
import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cfrec_fast import limits
from cfrec_fast.data import ids
from cfrec_fast.data.histories import as_histories
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.notes import counted, note
from cfrec_fast.errors import InputError
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.models import checks
from cfrec_fast.models.audience import named_users

# Enough shards to share among workers, large enough to fill a GPU's kernels, small enough to lose little.
_SHARDS, _SMALLEST, _LARGEST = 64, 256, 16_384
_ONE_EACH, _LISTS = ("item", "target", "top_n"), ("removable", "candidates")


@dataclass(frozen=True)
class Plan:
    """A call of one of an Explainer's methods, checked and in a form that is the same on every run."""

    method: str
    users: np.ndarray
    """As text, if one of them is."""
    is_known: np.ndarray
    common: dict[str, Any]
    in_turn: dict[str, np.ndarray]
    """The parts with a value for each of `users`."""
    by_user: dict[str, list[Any]]
    """The parts given as dicts: for each of `users` the entry, or None."""
    histories: Interactions | None
    shard_size: int

    @classmethod
    def of(
        cls,
        explainer: Explainer,
        method: str,
        users: Any,
        shard_size: int | None,
        question: Mapping[str, Any],
    ) -> Self:
        """A mistake about a late user must stop the job now: once mended, it is another job."""
        data, signature = explainer.model.data, inspect.signature(getattr(explainer, method))
        signature.bind(users, **question)
        parts = {
            name: question[name]
            for name, parameter in signature.parameters.items()
            if question.get(name, parameter.default) is not parameter.default
        }
        given = parts.pop("histories", None)
        reads_values = explainer.model.reads_values
        histories = None if given is None else as_histories(given, data, reads_values=reads_values)
        known = data if histories is None else histories
        users, rows = _users(users, parts.values() if given is None else [given], known)

        common, in_turn, by_user = {}, {}, {}
        for name, part in parts.items():
            if isinstance(part, Mapping):
                by_user[name] = _checked_entries(name, _entries(part, rows, known), data)
            elif name in _ONE_EACH:
                values = _one_each(name, part, data)
                if len(values) not in (1, len(users)):
                    raise InputError(f"Give one {name}, or one for each of the {len(users):,} users.")
                in_turn[name] = np.broadcast_to(values, len(users))
            elif name in _LISTS and not callable(part):
                common[name] = data.item_ids[np.unique(data.item_rows(part))]
            else:
                common[name] = part
        if (rows < 0).any():
            common["_may_know_none"] = True  # of a shard's users
        usual_size = min(max(-(-len(users) // _SHARDS), _SMALLEST), _LARGEST)
        size = usual_size if shard_size is None else checks.whole("shard_size", shard_size)
        return cls(method, users, rows >= 0, common, in_turn, by_user, histories, size)

    def __len__(self) -> int:
        return max(1, -(-len(self.users) // self.shard_size))

    def shard(self, index: int) -> dict[str, Any]:
        """The arguments besides `common`. They hold nothing about other shards' users."""
        own = slice(index * self.shard_size, (index + 1) * self.shard_size)
        users = self.users[own]
        shard: dict[str, Any] = {"users": users} | {name: part[own] for name, part in self.in_turn.items()}
        for name, entries in self.by_user.items():
            pairs = zip(users.tolist(), entries[own], strict=True)
            shard[name] = {user: entry for user, entry in pairs if entry is not None}
        if self.histories is not None:
            shard["histories"] = self.histories.of_users(users[self.is_known[own]])
        return shard


def _users(given: Any, parts: Iterable[Any], known: Interactions) -> tuple[np.ndarray, np.ndarray]:
    """The IDs, and the row of each or -1."""
    if (asked := named_users(given, parts)) is None:
        return known.user_ids, np.arange(known.n_users)
    users = ids.to_numpy(ids.as_column(asked, "user"))
    if known.user_ids.dtype.kind == "U":
        users = users.astype(str)
    elif users.dtype.kind == "U" and all(re.fullmatch(ids.WHOLE_NUMBER, user) for user in users.tolist()):
        with suppress(OverflowError):
            users = users.astype(np.int64)
    if isinstance(given, Set):  # whose order differs from run to run
        users = np.sort(users)
    rows = ids.find(known.user_ids, users, "user")
    if len(rows) and rows.max() < 0:
        known.user_rows(users)  # raises
    return users, rows


def _entries(part: Mapping[Any, Any], rows: np.ndarray, known: Interactions) -> list[Any]:
    keys = ids.find(known.user_ids, list(part), "user")
    if len(keys) and keys.max() < 0 and len(rows):
        raise InputError(f"The keys of a dict must be users, but none is, such as {next(iter(part))!r}.")
    by_row = dict(zip(keys.tolist(), part.values(), strict=True)) | {-1: None}
    return [by_row.get(row) for row in rows.tolist()]


def _checked_entries(name: str, entries: list[Any], data: Interactions) -> list[Any]:
    own = [place for place, entry in enumerate(entries) if entry is not None and not callable(entry)]
    given = [entries[place] for place in own]
    if name in _ONE_EACH:
        given = _one_each(name, given, data).tolist()
    elif name in _LISTS:
        given = _known_items(name, [named_users(items, ()) for items in given], data)
    for place, entry in zip(own, given, strict=True):
        entries[place] = entry
    return entries


def _one_each(name: str, part: Any, data: Interactions) -> np.ndarray:
    if name == "top_n":
        return np.array([limits.check(name, each) for each in np.atleast_1d(part).tolist()], int)
    return data.item_ids[data.item_rows(part)]


def _known_items(name: str, lists: list[Any], data: Interactions) -> list[np.ndarray]:
    """Strangers go now, as a shard that happened to have nothing else would take them for a mistake."""
    rows = [ids.find(data.item_ids, items, "item") for items in lists]
    every = np.concatenate([np.empty(0, int), *rows])
    if len(every) and every.max() < 0:
        data.item_rows(max(lists, key=len))  # raises
    if strangers := int((every < 0).sum()):
        note(f"Left out {counted(strangers, 'item')} of {name}= that the model does not know.")
    return [data.item_ids[np.unique(own[own >= 0])] for own in rows]
