"""Histories that the model was not trained on, as callers give them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError


def as_histories(given: Any, known: Interactions, *, reads_values: bool = True) -> Interactions:
    """From Interactions or {user: {item: value}}, oldest first.

    {user: [item]} will do for counts, and for a model that reads no ratings. Those are then NaN.
    """
    if isinstance(given, Mapping):
        triples = [
            (user, *pair)
            for user, history in given.items()
            for pair in _pairs(user, history, known.kind, reads_values)
        ]
        users, items, values = (np.array([triple[i] for triple in triples]) for i in range(3))
        listed = [user for user, history in given.items() if not isinstance(history, Mapping)]
        given = Interactions.from_arrays(
            users, items, values, kind=known.kind, user_ids=np.array(list(given))
        )
        if listed and known.kind == "ratings":
            unrated = np.isin(given.users, given.user_rows(listed))
            given = replace(given, values=np.where(unrated, np.float32("nan"), given.values))
    elif not isinstance(given, Interactions):
        raise InputError(
            f"histories must be Interactions or a dict such as {{user: {{item: rating}}}}, "
            f"not {type(given).__name__}."
        )
    return given.with_items_of(known)


def _pairs(user: Any, history: Any, kind: str, reads_values: bool) -> list[tuple[Any, Any]]:
    if isinstance(history, Mapping):
        return list(history.items())
    if (kind == "ratings" and reads_values) or np.isscalar(history) or not hasattr(history, "__iter__"):
        forms = "a dict" if kind == "ratings" and reads_values else "a list of items, or a dict"
        raise InputError(f"The history of user {user!r} must be {forms} of each item's {kind[:-1]}.")
    return [(item, 1.0) for item in history]
