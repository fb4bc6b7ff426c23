from enum import IntEnum


class Status(IntEnum):
    """How a search ended for one user. As in csrc/core/task.h."""

    found = 0
    weak = 1
    none = 2
    no_history = 3
    no_candidates = 4
    failed = 5
    at_limit = 6
    """No set, and the search was stopped by `max_size`. Results show it as `none`, with that cause."""
