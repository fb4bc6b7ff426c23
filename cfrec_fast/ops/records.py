"""Copies of frozen dataclasses, for the paths that a service takes for every user."""

from typing import Any, TypeVar

Record = TypeVar("Record")


def altered(record: Record, /, **changes: Any) -> Record:
    """`dataclasses.replace` in a third of the time, since it does not run `__init__`."""
    copy, values = object.__new__(type(record)), record.__dict__ | changes
    names = record.__dataclass_fields__  # type: ignore[attr-defined]
    if len(values) > len(names):  # cached properties
        values = {name: values[name] for name in names}
    object.__setattr__(copy, "__dict__", values)
    return copy
