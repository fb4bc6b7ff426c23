"""The columns of a table of explanations, and their one canonical form."""

import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.results import wording

STATUSES = ("found", "weak", "none", "no_history", "no_candidates", "failed")
CLAIMS = ("retrained", "rescored")
QUESTIONS = ("first", "top_n", "why_not")
CAUSES = tuple(wording.CAUSES)
REQUIRED = ("user", "item", "removed", "replacement")
ITEM_COLUMNS = ("item", "replacement", "target")
ITEM_LISTS = ("removed", "history", "candidates")
LISTS = (*ITEM_LISTS, "history_values")


def column_types(user: pa.DataType, item: pa.DataType) -> dict[str, pa.DataType]:
    """Every column in its order; see `Explanation`. Those after `fingerprint` may be absent, meaning null."""
    return {
        "user": user,
        "item": item,
        "removed": pa.list_(item),
        "replacement": item,
        "margin": pa.float32(),
        "status": pa.string(),
        "cause": pa.string(),
        "claim": pa.string(),
        "confidence": pa.float64(),
        "smallest": pa.bool_(),
        "question": pa.string(),
        "fingerprint": pa.string(),
        "top_n": pa.int32(),
        "target": item,
        "max_size": pa.int32(),
        "rank": pa.int32(),
        "rival_share": pa.float32(),
        "resurfaces": pa.bool_(),
        "certified": pa.bool_(),
        "history": pa.list_(item),
        "history_values": pa.list_(pa.float32()),
        "restricted": pa.bool_(),
        "candidates": pa.list_(item),
    }


COLUMNS = tuple(column_types(pa.null(), pa.null()))
ALWAYS = COLUMNS[: COLUMNS.index("fingerprint") + 1]


def canonical(table: pa.Table) -> pa.Table:
    """`table` with fixed types, defaults and null for what is no number, so that equal results are equal."""
    types = column_types(
        id_type(table["user"].type), id_type(table["item"].type, table["removed"].type.value_type)
    )
    present = set(table.column_names)
    columns = {
        name: table[name].cast(wanted) if name in present else pa.nulls(len(table), wanted)
        for name, wanted in types.items()
    }
    for name in ("margin", "confidence", "rival_share"):
        columns[name] = pc.if_else(pc.is_finite(columns[name]), columns[name], None)
    for name, default in _defaults(columns).items():
        columns[name] = pc.coalesce(columns[name], default)
    return pa.table({name: values for name, values in columns.items() if name in ALWAYS or name in present})


def with_columns(table: pa.Table, **columns: pa.Array) -> pa.Table:
    """`table` with these columns added or replaced."""
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def column(table: pa.Table, name: str) -> pa.Array:
    """Any column of a canonical table in one piece, also one that is absent."""
    if name in table.column_names:
        return table[name].combine_chunks()
    return pa.nulls(len(table), column_types(table["user"].type, table["item"].type)[name])


def first_that_holds(cases: list[tuple[pa.Array, object]], otherwise: object) -> pa.Array:
    """For each row, the value of the first case whose condition is true."""
    conditions, values = zip(*cases, strict=True)
    return pc.case_when(pc.make_struct(*conditions), *values, otherwise)


def _defaults(columns: dict[str, pa.Array]) -> dict[str, object]:
    """What a row that lacks these columns says by its others, as those of the first release do."""
    status, has_target, has_top_n = (
        columns["status"],
        columns["target"].is_valid(),
        columns["top_n"].is_valid(),
    )
    unavailable = pc.equal(status, "no_candidates")
    causes = [
        (pc.greater(pc.list_value_length(columns["removed"]), 0), pa.scalar(None, pa.string())),
        (pc.and_(unavailable, has_target), "target_unavailable"),
        (pc.and_(unavailable, pc.and_(has_top_n, columns["item"].is_valid())), "not_in_list"),
        (unavailable, "no_candidates"),
        (pc.equal(columns["target"], columns["item"]), "already_first"),
        (pc.equal(status, "no_history"), "short_history"),
        (pc.equal(status, "failed"), "numerical_failure"),
    ]
    return {
        "cause": first_that_holds(causes, "not_found"),
        "claim": pc.if_else(columns["history"].is_valid(), "rescored", "retrained"),
        "smallest": False,
        "question": first_that_holds([(has_target, "why_not"), (has_top_n, "top_n")], "first"),
    }


def id_type(*types: pa.DataType) -> pa.DataType:
    values = [each.value_type if pa.types.is_dictionary(each) else each for each in types]
    whole = all(pa.types.is_integer(each) or pa.types.is_null(each) for each in values)
    return pa.int64() if whole else pa.string()
