"""The stated limits. Past one, the package refuses at once instead of running out of time or memory."""

from cfrec_fast.errors import InputError

LIMITS = {
    "users": 2**31 - 1,
    "items": 16_000_000,
    "items of a dense model": 50_000,  # EASE, and ItemItem with dense weights
    "history": 1_000_000,  # interactions of one user
    "length": 100_000,  # events that a sequence model reads
    "dim": 1024,
    "FM dim": 128,
    "samples": 1000,  # posterior samples that an FM keeps
    "hidden width": 2048,
    "layers": 8,
    "k": 1000,
    "top_n": 1000,
    "n": 1000,
    "ID length": 512,  # characters
    "line length": 2_000_000,  # bytes
}


def check(name: str, value: int, *, least: int = 1) -> int:
    """Return `value` as an int if it is a whole number from `least` to the limit called `name`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise InputError(f"{name} must be at least {least}, not {value}.")
    if value > LIMITS[name]:
        raise InputError(f"{name} is {value:,}, and the limit is {LIMITS[name]:,}.")
    return int(value)
