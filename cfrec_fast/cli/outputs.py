"""Checks on an output path, made before the long work."""

import os
from pathlib import Path

from cfrec_fast.errors import InputError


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
