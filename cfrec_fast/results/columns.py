"""The columns of a table of explanations, and their one canonical form."""

import pyarrow as pa
import pyarrow.compute as pc

STATUSES = ("found", "weak", "none", "no_history", "no_candidates", "failed")
STATUSES_WITH_SET = ("found", "weak")
REQUIRED = ("user", "item", "removed", "replacement")
ITEM_COLUMNS = ("item", "replacement", "target")
ITEM_LISTS = ("removed", "history")
LISTS = (*ITEM_LISTS, "history_values")


def column_types(user: pa.DataType, item: pa.DataType) -> dict[str, pa.DataType]:
    """Every column in its order. Those after `status` belong to some questions only."""
    return {
        "user": user,
        "item": item,
        "removed": pa.list_(item),
        "replacement": item,
        "margin": pa.float32(),
        "status": pa.string(),
        "top_n": pa.int32(),
        "target": item,
        "certified": pa.bool_(),
        "history": pa.list_(item),
        "history_values": pa.list_(pa.float32()),
        "restricted": pa.bool_(),
    }


COLUMNS = tuple(column_types(pa.null(), pa.null()))


def canonical(table: pa.Table) -> pa.Table:
    """`table` with fixed types and null for a margin that is no number, so that equal results are equal."""
    user = _id_type(table["user"].type)
    item = _id_type(table["item"].type, table["removed"].type.value_type)
    columns = {
        name: table[name] if table[name].type == wanted else table[name].cast(wanted)
        for name, wanted in column_types(user, item).items()
        if name in table.column_names
    }
    margin = columns["margin"]
    columns["margin"] = pc.if_else(pc.is_finite(margin), margin, None)
    return pa.table(columns)


def _id_type(*types: pa.DataType) -> pa.DataType:
    values = [each.value_type if pa.types.is_dictionary(each) else each for each in types]
    whole = all(pa.types.is_integer(each) or pa.types.is_null(each) for each in values)
    return pa.int64() if whole else pa.string()
