"""Histories that the model was not trained on, as callers give them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError


def as_histories(given: Any, known: Interactions) -> Interactions:
    """From Interactions or {user: {item: value}}. For counts, {user: [item]} will do."""
    if isinstance(given, Interactions):
        user_ids, users, items, values = (
            given.user_ids,
            given.user_ids[given.users],
            given.item_ids[given.items],
            given.values,
        )
    elif isinstance(given, Mapping):
        triples = [
            (user, *pair) for user, history in given.items() for pair in _pairs(user, history, known.kind)
        ]
        user_ids, (users, items, values) = (
            np.array(list(given)),
            (np.array([triple[i] for triple in triples]) for i in range(3)),
        )
    else:
        raise InputError(
            f"histories must be Interactions or a dict such as {{user: {{item: rating}}}}, "
            f"not {type(given).__name__}."
        )
    # With rows in place of IDs, so that the work does not grow with the catalogue.
    own = Interactions.from_arrays(users, known.item_rows(items), values, kind=known.kind, user_ids=user_ids)
    return replace(own, item_ids=known.item_ids, items=own.item_ids[own.items].astype(np.int32))


def _pairs(user: Any, history: Any, kind: str) -> list[tuple[Any, Any]]:
    if isinstance(history, Mapping):
        return list(history.items())
    if kind == "ratings" or np.isscalar(history):
        raise InputError(f"The history of user {user!r} must be a dict of each item's {kind[:-1]}.")
    return [(item, 1.0) for item in history]
