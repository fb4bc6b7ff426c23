"""Results on standard output; notes, errors and progress on standard error. No text is read as markup."""

import io
import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from cfrec_fast import progress
from cfrec_fast.cli.options import as_options
from cfrec_fast.results.text import printable

_out = Console(markup=False, emoji=False, highlight=False)
_err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)
_SECONDS_BETWEEN_LOG_LINES = 15


class _Bars:
    """A bar for each running task on a terminal; elsewhere a line now and then, for a log."""

    def __init__(self) -> None:
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        self.display = Progress(*columns, console=_err, transient=True, redirect_stdout=False)
        self.tasks: dict[str, TaskID] = {}
        self.last_line = time.monotonic()

    def __call__(self, task: str, done: float, total: float) -> None:
        name = task[:1].upper() + task[1:]
        if not _err.is_terminal:
            if done < total and time.monotonic() - self.last_line > _SECONDS_BETWEEN_LOG_LINES:
                self.last_line = time.monotonic()
                _err.print(f"{name}: {done / total:.0%}")
        elif done < total:
            if name not in self.tasks:
                self.tasks[name] = self.display.add_task(name, total=None)
                self.display.start()
            if done:  # Until then the bar only pulses.
                self.display.update(self.tasks[name], completed=done, total=total)
        elif name in self.tasks:
            self.display.remove_task(self.tasks.pop(name))

    def clear(self) -> None:
        while self.tasks:
            self.display.remove_task(self.tasks.popitem()[1])
        if self.display.live.is_started:
            self.display.stop()


_bars = _Bars()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _err.print(Text.assemble(("Note: ", "yellow"), printable(as_options(record.getMessage()))))


@contextmanager
def session() -> Iterator[None]:
    """Show the package's notes and progress during a command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for titles that the locale cannot spell
    logging.getLogger("distributed.client").disabled = True  # It logs a traceback for each error it raises.
    logger, handler = logging.getLogger("cfrec_fast"), _Notes(logging.WARNING)
    logger.addHandler(handler)
    try:
        with progress.listen(_bars):
            yield
    finally:
        _bars.clear()
        logger.removeHandler(handler)


def is_interactive() -> bool:
    return _out.is_terminal


def say(message: str) -> None:
    """Tell the user how the work goes."""
    _bars.clear()
    _err.print(printable(message), style="dim")


def complain(message: str) -> None:
    _err.print(Text.assemble(("Error: ", "bold red"), printable(as_options(message))))


def show(lines: Iterable[str]) -> None:
    """Print results. A terminal gets labels and titles in colour; a pipe gets the lines as they are."""
    _bars.clear()
    for line in map(printable, lines):
        if is_interactive():
            text = Text(line)
            text.highlight_regex(r'"[^"]*"', "cyan")
            text.highlight_regex(r"^User [^:]*:", "bold")
            _out.print(text)
        else:
            print(line)
