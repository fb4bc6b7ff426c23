"""Cuts a question about many users into shards, the same way for a local run and for a cluster."""

import inspect
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from cfrec_fast import limits
from cfrec_fast.data import ids
from cfrec_fast.data.histories import as_histories
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.models import checks

# Enough shards to share among workers, large enough to fill a GPU's kernels, small enough to lose little.
_SHARDS, _SMALLEST, _LARGEST = 64, 256, 16_384


class ByUser(NamedTuple):
    """A part of a question that was given as {user: value}."""

    values: list[Any]
    places: np.ndarray
    """For each user asked, the place of their value, or -1."""


@dataclass(frozen=True)
class Plan:
    """A call of one of an Explainer's methods, checked and in a form that is the same on every run."""

    method: str
    users: np.ndarray
    common: dict[str, Any]
    in_turn: dict[str, np.ndarray]
    """The parts with a value for each of `users`."""
    by_user: dict[str, ByUser]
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
            name: part for name, part in question.items() if part is not signature.parameters[name].default
        }
        given = parts.pop("histories", None)
        reads_values = explainer.model.reads_values
        histories = None if given is None else as_histories(given, data, reads_values=reads_values)
        known = data if histories is None else histories
        users = _users(list(given) if users is None and isinstance(given, Mapping) else users, known)

        common, in_turn, by_user = {}, {}, {}
        for name, part in parts.items():
            if isinstance(part, Mapping):
                values = [_checked(name, value, data) for value in part.values()]
                by_user[name] = ByUser(values, _places(users, list(part)))
            elif name in ("item", "target"):
                items = data.item_ids[data.item_rows(part)]
                if len(items) not in (1, len(users)):
                    raise InputError(f"Give one {name}, or one for each of the {len(users):,} users.")
                in_turn[name] = np.broadcast_to(items, len(users))
            else:
                common[name] = _checked(name, part, data)
        usual_size = min(max(-(-len(users) // _SHARDS), _SMALLEST), _LARGEST)
        size = usual_size if shard_size is None else checks.whole("shard_size", shard_size)
        return cls(method, users, common, in_turn, by_user, histories, size)

    def __len__(self) -> int:
        return max(1, -(-len(self.users) // self.shard_size))

    def shard(self, index: int) -> dict[str, Any]:
        """The arguments besides `common`. They hold nothing about other shards' users."""
        own = slice(index * self.shard_size, (index + 1) * self.shard_size)
        users = self.users[own]
        shard: dict[str, Any] = {"users": users} | {name: part[own] for name, part in self.in_turn.items()}
        for name, (values, places) in self.by_user.items():
            entries = zip(users.tolist(), places[own].tolist(), strict=True)
            shard[name] = {user: values[place] for user, place in entries if place >= 0}
        if self.histories is not None:
            shard["histories"] = self.histories.of_users(users)
        return shard


def _users(users: Any, known: Interactions) -> np.ndarray:
    rows = np.arange(known.n_users) if users is None else known.user_rows(users)
    return known.user_ids[np.sort(rows) if isinstance(users, Set) else rows]


def _places(users: np.ndarray, keys: list[Any]) -> np.ndarray:
    distinct, rows = np.unique(users, return_inverse=True)
    found, places = ids.find(distinct, keys, "user"), np.full(len(distinct), -1)
    places[found[found >= 0]] = np.flatnonzero(found >= 0)
    return places[rows]


def _checked(name: str, value: Any, data: Interactions) -> Any:
    if value is None or callable(value):
        return value
    if name in ("removable", "candidates"):
        return data.item_ids[np.unique(data.item_rows(value))]
    if name in ("item", "target"):
        return data.item_ids[data.item_rows([value])].item()
    return limits.check(name, value) if name in limits.LIMITS else value
