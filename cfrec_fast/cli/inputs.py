"""Files of interactions, for the commands that have no options for reading them."""

from pathlib import Path
from typing import Any

from cfrec_fast.cli.options import as_options
from cfrec_fast.cli.train import read
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError


def read_ratings(path: Path, **options: Any) -> Interactions:
    try:
        return read(path, **options)
    except InputError as error:
        if as_options(str(error)) == str(error):
            raise
        raise InputError(
            f"{error} Only cfrec train has such options; train first, or mend the file."
        ) from error


def read_histories(path: Path | None, known: Interactions) -> Interactions | None:
    return None if path is None else read_ratings(path, kind=known.kind)
