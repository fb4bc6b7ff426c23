"""Where results go: a path, which is checked before the long work, or standard output."""

import os
import sys
from pathlib import Path
from typing import Any

from cfrec_fast.cli import terminal
from cfrec_fast.errors import InputError

SHOWN_OF_ALL = 10


def is_folder(output: str) -> bool:
    return output.endswith("/") or not Path(output).suffix or Path(output).is_dir()


def check_output(output: Path, *inputs: Path | str | None, directory: bool = False) -> None:
    """Refuse a path that cannot be written, or that is one of `inputs` under any name."""
    # os.path, as its tests answer no where pathlib's raise: an input may be a long list of IDs.
    target = Path(os.path.realpath(output))
    for source in filter(None, inputs):
        if os.path.exists(source) and os.path.exists(target) and target.samefile(source):  # noqa: PTH110
            raise InputError(f"The output {output} would overwrite the input {source}. Choose another name.")
        if Path(os.path.realpath(source)) == target.parent and target.suffix == ".parquet":
            raise InputError(
                f"The output {output} would become part of the input {source}. Put it elsewhere."
            )
    try:
        if target.exists() and not (target.is_dir() if directory else target.is_file()):
            raise InputError(f"Cannot write {output}: it is not a {'folder' if directory else 'file'}.")
        folder = target if target.is_dir() else target.parent
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from error
    if not folder.is_dir():
        raise InputError(f"Cannot write {output}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {output}: the folder {folder} is read-only.")


def print_results(results: Any, as_json: bool, *, everyone: bool) -> None:
    """A terminal gets only the start of a run over `everyone`."""
    from cfrec_fast.results.writing import json_lines

    if as_json:
        sys.stdout.writelines(json_lines(results.table))
        return
    briefly = everyone and terminal.is_interactive() and len(results) > SHOWN_OF_ALL
    terminal.show((results[:SHOWN_OF_ALL] if briefly else results).lines(outline=terminal.is_interactive()))
    if len(results) > 1:
        rest = f" The first {SHOWN_OF_ALL} are shown: choose with --user, or keep all with -o why.csv."
        terminal.say(f"{results.summary()}{rest * briefly}")
