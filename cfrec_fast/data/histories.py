"""Histories that the model was not trained on, as callers give them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError


def as_histories(given: Any, known: Interactions, *, reads_values: bool = True) -> Interactions:
    """From Interactions or {user: {item: value}}, oldest first.

    {user: [item]} will do for counts, and for a model that reads no ratings. Those are then NaN.
    """
    if isinstance(given, Mapping):
        pairs = [_columns(user, history, known.kind, reads_values) for user, history in given.items()]
        items, values = (np.array(list(chain.from_iterable(pair[i] for pair in pairs))) for i in range(2))
        user_ids = np.array(list(given))
        users = user_ids.repeat([len(own) for own, _ in pairs], 0)
        listed = [user for user, history in given.items() if not isinstance(history, Mapping)]
        given = Interactions.from_arrays(users, items, values, kind=known.kind, user_ids=user_ids)
        if listed and known.kind == "ratings":
            unrated = np.isin(given.users, given.user_rows(listed))
            given = replace(given, values=np.where(unrated, np.float32("nan"), given.values))
    elif not isinstance(given, Interactions):
        raise InputError(
            f"histories must be Interactions or a dict such as {{user: {{item: rating}}}}, "
            f"not {type(given).__name__}."
        )
    return given.with_items_of(known)


def _columns(
    user: Any, history: Any, kind: str, reads_values: bool
) -> tuple[Collection[Any], Collection[Any]]:
    if isinstance(history, Mapping):
        return history.keys(), history.values()
    if (kind == "ratings" and reads_values) or np.isscalar(history) or not hasattr(history, "__iter__"):
        forms = "a dict" if kind == "ratings" and reads_values else "a list of items, or a dict"
        raise InputError(f"The history of user {user!r} must be {forms} of each item's {kind[:-1]}.")
    return (items := list(history)), [1.0] * len(items)
