"""The `cfrec` command. Each command imports its libraries when it runs, so that `--help` answers at once."""

import atexit
import gc
import sys
from collections.abc import Sequence

import typer

from cfrec_fast import __version__
from cfrec_fast.cli import terminal
from cfrec_fast.cli.demo import demo
from cfrec_fast.cli.explain import explain
from cfrec_fast.cli.history import history
from cfrec_fast.cli.info import info
from cfrec_fast.cli.recommend import recommend
from cfrec_fast.cli.report import report
from cfrec_fast.cli.reproduce import reproduce
from cfrec_fast.cli.train import TrainCommand, train
from cfrec_fast.cli.verify import verify
from cfrec_fast.cli.what_if import what_if
from cfrec_fast.errors import CfrecError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.command(cls=TrainCommand)(train)
app.command(context_settings={"allow_extra_args": True})(explain)
for command in (recommend, history, what_if, verify, report, reproduce, info):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version."),
) -> None:
    """Why did a recommender choose this item? Start with `cfrec demo`."""


def main(arguments: Sequence[str] | None = None) -> None:
    atexit.register(gc.freeze)  # a last collection over torch's objects would delay the exit after Ctrl-C
    try:
        with terminal.session():
            app(arguments, prog_name="cfrec")
    except CfrecError as error:
        terminal.complain(str(error))
        sys.exit(2)
    except (OSError, MemoryError) as error:  # Such as a full disk behind standard output.
        terminal.complain(str(error) or "Out of memory.")
        sys.exit(1)
