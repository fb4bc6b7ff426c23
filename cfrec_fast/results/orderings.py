"""Anyone's orderings of histories, as one table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.errors import InputError
from cfrec_fast.results.parsing import as_reasons, parse_columns
from cfrec_fast.results.reading import read_with
from cfrec_fast.results.reasons import Reasons

_NAMES = ("user", "item", "rank", "reasons")


def read_orderings(source: Any) -> pa.Table:
    """`user`, `reasons` and perhaps `item`. Of a list, only the first item counts."""
    if isinstance(source, Mapping):
        source = [{"user": user, "reasons": _in_order(user, given)} for user, given in source.items()]
    table = (
        source.table
        if isinstance(source, Reasons)
        else read_with(source, _table, pa.concat_tables, "orderings")
    )
    return table.filter(pc.equal(table["rank"], 1)) if "rank" in table.column_names else table


def _in_order(user: Any, given: Any) -> Any:
    if isinstance(given, set | frozenset):
        raise InputError(f"The ordering of user {user!r} is a set, which has no order.")
    if not isinstance(given, Mapping):
        return given
    if not np.isfinite([float(weight) for weight in given.values()]).all():
        raise InputError(f"The ordering of user {user!r} has a weight that is no finite number.")
    return sorted(given, key=given.__getitem__, reverse=True)


def _table(given: Mapping[Any, Any], cells: bool, about: Mapping[str, Any]) -> pa.Table:
    given = as_reasons(given)
    if not {"user", "reasons"} <= given.keys():
        raise InputError(
            "Orderings need the columns user and reasons, which lists items, most important first."
        )
    return parse_columns({name: given[name] for name in _NAMES if name in given}, cells=cells)
