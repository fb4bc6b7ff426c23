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
    """The kernels' last. Results show this and the rest as one of the above, with a cause."""
    impossible = 7
    nothing_removable = 8
    short_history = 9
    not_in_list = 10
    target_unavailable = 11
    already_first = 12
    unknown_user = 13
