"""Notes that tell the user what was done to their data."""

import logging

note = logging.getLogger("cfrec_fast").warning


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
