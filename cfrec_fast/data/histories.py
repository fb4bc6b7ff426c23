"""Histories that the model was not trained on, as callers give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError


def as_histories(given: Any, known: Interactions) -> Interactions:
    """From Interactions or {user: {item: value}}, oldest first. For counts, {user: [item]} will do."""
    if isinstance(given, Mapping):
        triples = [
            (user, *pair) for user, history in given.items() for pair in _pairs(user, history, known.kind)
        ]
        users, items, values = (np.array([triple[i] for triple in triples]) for i in range(3))
        given = Interactions.from_arrays(
            users, items, values, kind=known.kind, user_ids=np.array(list(given))
        )
    elif not isinstance(given, Interactions):
        raise InputError(
            f"histories must be Interactions or a dict such as {{user: {{item: rating}}}}, "
            f"not {type(given).__name__}."
        )
    return given.with_items_of(known)


def _pairs(user: Any, history: Any, kind: str) -> list[tuple[Any, Any]]:
    if isinstance(history, Mapping):
        return list(history.items())
    if kind == "ratings" or np.isscalar(history):
        raise InputError(f"The history of user {user!r} must be a dict of each item's {kind[:-1]}.")
    return [(item, 1.0) for item in history]
