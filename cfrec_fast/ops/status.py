from enum import IntEnum


class Status(IntEnum):
    """How a search ended for one user. As in csrc/core/task.h."""

    found = 0
    weak = 1
    none = 2
    no_history = 3
    no_candidates = 4
    failed = 5
