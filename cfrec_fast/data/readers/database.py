"""The one place that opens DuckDB."""

from typing import Any

import pyarrow as pa


class QueryError(Exception):
    """DuckDB could not read something. Callers turn this into a message of their own."""


def query(sql: str, *parameters: Any, **tables: pa.Table) -> pa.Table:
    """Run one query, with no extension downloads, in a database of its own, so that threads share nothing."""
    import duckdb

    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=offline) as database:
        database.execute("set enable_progress_bar = false; set TimeZone = 'UTC'; set temp_directory = ''")
        for name, table in tables.items():
            database.register(name, table)
        try:
            return pa.table(database.sql(sql, params=parameters))
        except duckdb.Error as error:
            raise QueryError(str(error)) from error
