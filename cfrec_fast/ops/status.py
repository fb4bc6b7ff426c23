from enum import IntEnum


class Status(IntEnum):
    """How a search ended for one user. As in csrc/core/task.h."""

    found = 0
    weak = 1
    none = 2
    no_history = 3
    no_candidates = 4
    failed = 5
    trainer_noise = 6
    at_limit = 7
    """The kernels' last. Results show this and the rest as one of the above, with a cause."""
    impossible = 8
    nothing_removable = 9
    short_history = 10
    not_in_list = 11
    target_unavailable = 12
    already_first = 13
    unknown_user = 14
