"""How long work tells a listener, such as the command line's progress bar, how far it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float, float], None]
"""Called with the name of a task, the work done and the work in all."""

_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


@contextmanager
def listen(listener: Listener | None) -> Iterator[None]:
    """Send the progress of the work inside the block to `listener`, or to nobody."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(task: str, done: float, total: float) -> None:
    if listener := _listener.get():
        listener(task, done, total)
