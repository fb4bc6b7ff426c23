"""`read_interactions`: from files and frames as people have them to `Interactions`."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from cfrec_fast import limits
from cfrec_fast.data.events import EventLog
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers import names
from cfrec_fast.data.readers.cells import blank_ids, read_ids, read_numbers
from cfrec_fast.data.readers.roles import Choice, Roles, find_roles
from cfrec_fast.data.readers.sources import open_table
from cfrec_fast.data.readers.table import NUMBER, Column, Table
from cfrec_fast.data.readers.times import read_times
from cfrec_fast.data.readers.titles import add_titles, titles_beside
from cfrec_fast.errors import InputError

_HIGHEST_RATING = 100


def read_interactions(
    source: Any,
    *,
    items: Any = None,
    user: Choice = None,
    item: Choice = None,
    rating: Choice = None,
    timestamp: Choice = None,
    kind: str | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    layout: str | None = None,
) -> Interactions:
    """Read ratings, counts or events.

    Args:
        source: A CSV-like, JSON Lines or Parquet file, a pandas, Polars or Arrow table, a list of rows, or a
            SciPy sparse matrix of users by items.
        items: Titles, as a file or table of IDs and titles, or as a dict.
        user, item, rating, timestamp: Columns, by name or by position from 0, where their names do not tell.
            `rating=False` counts events, and `timestamp=False` ignores times.
        kind: "ratings" or "counts", where the name of the column does not tell or misleads.
        decimal: "." or ",", where a number such as 1,234 could be read both ways.
        time_format: A strptime format, where a date such as 01/02/2024 could be read both ways.
        layout: "lists" if each line of a text file is a user and their items, or else "rows".
    """
    if layout not in (None, "rows", "lists"):
        raise InputError(f"layout must be 'rows' or 'lists', not {layout!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if isinstance(source, Interactions):
        data = source
    elif hasattr(type(source), "tocoo"):
        data = _from_sparse(source, kind)
    else:
        choices = {"user": user, "item": item, "rating": rating, "timestamp": timestamp}
        layout = layout or (None if user is None and item is None else "rows")
        with open_table(source, choices.values(), layout) as table, ThreadPoolExecutor(1) as aside:
            if not table.width:
                raise InputError(f"{table.name} holds no interactions.")
            roles = find_roles(table, choices, kind)
            wanted = roles.user, roles.item, roles.rating, roles.timestamp, roles.title
            columns = table.load(at for at in wanted if at is not None)
            if roles.timestamp is not None:
                aside.submit(getattr, columns[roles.timestamp], "integers")  # while the IDs are read
            data = _from_table(table, roles, decimal, time_format)
    return data if items is None else add_titles(data, items)


def _from_sparse(matrix: Any, kind: str | None) -> Interactions:
    if matrix.ndim != 2 or matrix.nnz == 0:
        raise InputError("The matrix holds no interactions. It needs a row per user and a column per item.")
    limits.check("users", matrix.shape[0])
    limits.check("items", matrix.shape[1])
    matrix = matrix.tocoo()
    kind = kind or _kind_of("The matrix", matrix.data.real.astype(np.float32))
    if kind == "counts":
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    users, items = map(np.arange, matrix.shape)
    data = Interactions.from_arrays(
        matrix.row, matrix.col, matrix.data, kind=kind, user_ids=users, item_ids=items
    )
    return replace(data, log=EventLog())  # how a matrix is stored says nothing about time


def _from_table(table: Table, roles: Roles, decimal: str | None, time_format: str | None) -> Interactions:
    columns = table.loaded
    users, items = columns[roles.user], columns[roles.item]
    kept = _rows_with_ids(users, items, None if roles.rating is None else columns[roles.rating])
    if roles.rating is None:
        if roles.kind == "ratings":
            raise InputError(f"{table.name} has no column of ratings. Choose one with rating=.")
        note(f"{table.name} has no rating column, so events are counted.")
        values, kind = np.ones(len(kept), np.float32), roles.kind or "counts"
    else:
        values, kind = _read_values(columns[roles.rating], kept, roles, decimal)
    if not kept.any():
        raise InputError(f"{table.name} holds no interactions.")

    rows = slice(None) if kept.all() else kept
    user_ids, user_rows = read_ids(users, rows, "user")
    item_ids, item_rows = read_ids(items, rows, "item")
    times, ticks, fault = None, 1, None
    if roles.timestamp is not None and not columns[roles.timestamp].is_empty:
        try:
            times, ticks = read_times(columns[roles.timestamp], kept, time_format)
            times = times[rows]
        except InputError as error:
            # Times decide only which of a pair's ratings is kept.
            if time_format or (kind == "ratings" and _repeats_a_pair(user_rows, item_rows)):
                raise InputError(f"{error} Or ignore the times with timestamp=False.") from None
            note(f"{error} The times are ignored.")
            fault = str(error).removeprefix(f"{table.name}, ")
    titles = None
    if roles.title is not None:
        titles = titles_beside(columns[roles.title], rows, item_rows, len(item_ids))
    del users, items
    columns.clear()

    events = user_rows, item_rows, values[rows], times
    if kind == "counts" and events[2].min() < 0:
        events = _net_of_returns(table.name, *events)
    data = Interactions.from_rows(user_ids, item_ids, *events, kind=kind, ticks=ticks)
    data = replace(data, titles=titles, log=replace(data.log, fault=fault))
    return data if len(events[0]) == len(user_rows) else data.compact()


def _rows_with_ids(users: Column, items: Column, values: Column | None) -> np.ndarray:
    table, no_user, no_item = users.table, blank_ids(users), blank_ids(items)
    if (blocks := users.where(r"\d+:") & no_item).any():
        raise users.error(blocks, "starts a block of rows. Put that ID into a column of each row.")
    if items.is_text and items.mostly(r"\[.*\]"):
        raise items.error(~no_item, "is a list. Give each item a row of its own, as pandas' explode does.")
    kept = ~(no_user & no_item)
    if values and not kept.all():  # blank rows go without a note
        kept |= ~blank_ids(values)
    _leave_out(table, kept, no_user | no_item, "without a user or an item")
    if table.header:  # files that were joined end to end repeat it
        in_users, in_items = (one.where(re.escape(table.header[one.index])) for one in (users, items))
        _leave_out(table, kept, in_users & in_items, "repeating the header")
    totals = users.where("(grand )?totals?:?|sum:?")
    if totals.any() and (totals | users.where(NUMBER))[kept].all():
        _leave_out(table, kept, totals, "of totals, whose user is the only one that is not a number,")
    return kept


def _net_of_returns(
    name: str, users: np.ndarray, items: np.ndarray, counts: np.ndarray, times: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """The purchases of the pairs that stay above 0. The first one of a pair carries its whole count."""
    pairs = np.unique(users.astype(np.int64) << 32 | items, return_inverse=True)[1]
    net = np.bincount(pairs, counts)
    rows = np.flatnonzero((counts > 0) & (net[pairs] > 0))
    if not len(rows):
        raise InputError(f"{name} holds no interactions once the returns are taken off.")
    gone = counted(int(np.sum(net <= 0)), "pair")
    note(f"{name}: negative quantities are netted as returns; {gone} that end at 0 or below left out.")
    counts, firsts = np.zeros(len(rows), np.float32), np.unique(pairs[rows], return_index=True)[1]
    counts[firsts] = net[net > 0]
    return users[rows], items[rows], counts, None if times is None else times[rows]


def _read_values(
    column: Column, kept: np.ndarray, roles: Roles, decimal: str | None
) -> tuple[np.ndarray, str]:
    """Also takes the rows without a value out of `kept`."""
    values = read_numbers(column, kept, decimal, roles.kind)
    _leave_out(column.table, kept, np.isnan(values), "without a rating")
    kind = roles.kind
    if kind is None or (kind == "ratings" and not roles.kind_is_chosen):
        kind = _kind_of(column.table.name, values if kept.all() else values[kept], named=kind is not None)
    if kind == "counts":
        returns = names.best([column.table.label(column.index)], "quantity")
        if not returns and (negative := (values < 0) & kept).any():
            raise column.error(negative, "is negative, so it is no count. For ratings, give kind='ratings'.")
        _leave_out(column.table, kept, values == 0, "with a count of 0")
    elif (unrated := values == -1).any():
        others = values[kept & ~unrated]
        if others.min(initial=1) >= 1 and others.max(initial=0) > 1:
            problem = "lies apart from the other ratings. If it means not rated, remove such rows."
            note(str(column.error(unrated, problem)))
    return values, kind


def _kind_of(name: str, values: np.ndarray, *, named: bool = False) -> str:
    """Values are ratings, unless all are 1 or, in a column not named for ratings, they pass every scale."""
    lowest, highest = values.min(initial=np.inf), values.max(initial=-np.inf)
    if lowest == highest == 1 or (not named and lowest >= 0 and highest > _HIGHEST_RATING):
        what = "all values are 1" if highest == 1 else f"the values go up to {highest:g}"
        note(f"{name}: {what}, so they are read as counts. If they are ratings, give kind='ratings'.")
        return "counts"
    return "ratings"


def _leave_out(table: Table, kept: np.ndarray, rows: np.ndarray, why: str) -> None:
    if count := np.count_nonzero(rows := rows & kept):
        first = table.place(int(rows.argmax()))
        note(f"{table.name}: {counted(int(count), 'row')} {why} left out, first on {first}.")
        kept &= ~rows


def _repeats_a_pair(users: np.ndarray, items: np.ndarray) -> bool:
    pairs = np.sort(users.astype(np.int64) << 32 | items)
    return bool(np.any(pairs[1:] == pairs[:-1]))
