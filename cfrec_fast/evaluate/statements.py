"""From a table of explanations, in IDs, to claims about the model's rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from cfrec_fast import limits
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.explain.claims import Claims
from cfrec_fast.models.base import Model
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.models.users import Candidates
from cfrec_fast.ops.spans import Lists
from cfrec_fast.results.columns import column


def read_claims(
    model: Model, table: pa.Table, candidates: Any, device: torch.device
) -> tuple[Claims, Interactions | None]:
    """The claims and, if their users were folded in, the histories, with one user for each claim."""
    data = model.data
    histories = _histories(table, data)
    users = data.user_rows(table["user"]) if histories is None else np.arange(len(table))
    sizes = pc.list_value_length(table["removed"]).fill_null(0).to_numpy().astype(np.int64)
    items, replacements = (_rows_or_missing(data, table[name]) for name in ("item", "replacement"))
    if (incomplete := (sizes > 0) & ((items < 0) | (replacements < 0))).any():
        raise InputError(
            f"The explanation of user {table['user'][incomplete.argmax()].as_py()!r} has a set but lacks "
            "its item or replacement."
        )
    removed = _positions(data if histories is None else histories, users, sizes, table)

    top_n = column(table, "top_n").fill_null(0).to_numpy()
    limits.check("top_n", int(top_n.max()), least=0)
    parts: list[Any] = [as_tensor(each, device) for each in (users, items, replacements, top_n)]
    parts.append(Lists.packed(as_tensor(sizes, device), as_tensor(removed, device)))
    return Claims(*parts, candidates=_candidates(table, data, candidates, device)), histories  # type: ignore[misc]


def _candidates(table: pa.Table, data: Interactions, shared: Any, device: torch.device) -> Candidates:
    """`shared` is for the rows that list none of their own."""
    lists = column(table, "candidates")
    has_own = lists.is_valid().to_numpy(zero_copy_only=False)
    rows = None if shared is None else as_tensor(np.unique(data.item_rows(shared)), device)
    if not has_own.any():
        return Candidates(rows)
    lengths = as_tensor(pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64), device)
    own = Lists.packed(lengths, as_tensor(data.item_rows(pc.list_flatten(lists)), device))
    return Candidates(rows, own, as_tensor(has_own, device))


def _rows_or_missing(data: Interactions, items: pa.ChunkedArray) -> np.ndarray:
    rows = np.full(len(items), -1)
    rows[items.is_valid().to_numpy()] = data.item_rows(items.drop_null())
    return rows


def _positions(data: Interactions, users: np.ndarray, sizes: np.ndarray, table: pa.Table) -> np.ndarray:
    """Where each removed item stands in its history, by one bisection of all histories at once."""
    wanted, owners = (
        data.item_rows(pc.list_flatten(table["removed"])),
        np.repeat(np.arange(len(users)), sizes),
    )
    low, end = data.offsets[users[owners]], data.offsets[users[owners] + 1]
    high = end
    while (searching := low < high).any():
        middle = (low + high) // 2
        further = searching & (data.items.take(middle, mode="clip") < wanted)
        low, high = np.where(further, middle + 1, low), np.where(further, high, middle)
    if (strange := (low >= end) | (data.items.take(low, mode="clip") != wanted)).any():
        user, item = (
            table["user"][owners[strange.argmax()]].as_py(),
            data.item_ids[wanted[strange.argmax()]].item(),
        )
        raise InputError(
            f"The explanation of user {user!r} removes item {item!r}, which is not in their history. "
            "Is it for another model?"
        )
    return low - data.offsets[users[owners]]


def _histories(table: pa.Table, data: Interactions) -> Interactions | None:
    if column(table, "history").null_count:
        return None
    if column(table, "history_values").null_count:
        raise InputError("Folded-in users need both history and history_values.")
    owners = np.repeat(np.arange(len(table)), pc.list_value_length(table["history"]).to_numpy())
    items = data.item_ids[data.item_rows(pc.list_flatten(table["history"]))]
    values = pc.list_flatten(table["history_values"]).fill_null(1).to_numpy()
    # Each event of a sequence has the value of its whole interaction, so repeats must not add up.
    histories = Interactions.from_arrays(
        owners, items, values, kind="ratings", user_ids=np.arange(len(table)), item_ids=data.item_ids
    )
    return replace(histories, kind=data.kind)
