"""The model file's container: safetensors with a JSON description, a format version and a checksum."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from cfrec_fast.atomic import replacing
from cfrec_fast.errors import CfrecError, ModelFileError

FORMAT_VERSION = 1
_LONGEST_HEADER = 100_000_000  # the format's own limit


def digest(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> str:
    hashed = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        hashed.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hashed.update(tensor.numpy().reshape(-1).data)
    return hashed.hexdigest()


def write(
    path: str | os.PathLike[str], tensors: Mapping[str, Tensor], description: Mapping[str, Any]
) -> None:
    header = {"format": FORMAT_VERSION, "sha256": digest(tensors, description), "description": description}
    with replacing(path) as temporary:
        try:
            save_file(dict(tensors), temporary, {"cfrec_fast": json.dumps(header)})
        except SafetensorError as error:
            raise CfrecError(f"Cannot write {path}: {error}.") from error


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The description alone, not yet held against the checksum."""
    with _reading(path) as file:
        return _header(file)["description"]


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the description. Not mapped, or they would change with the file."""
    with _reading(path) as file:
        header = _header(file)
        tensors = load_file(file, backend="pread")
        if digest(tensors, header["description"]) != header["sha256"]:
            raise ValueError("its checksum does not match")
    return tensors, header["description"]


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[Path]:
    if not (file := Path(path).expanduser()).is_file():
        raise ModelFileError(f"There is no model file {path}.")
    try:
        yield file
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise ModelFileError(f"{path} is damaged or is not a model file: {error}.") from error


def _header(file: Path) -> dict[str, Any]:
    """Not through safetensors, which takes address space for the whole file before it tells anything."""
    with file.open("rb") as opened:
        if not 0 < (length := int.from_bytes(opened.read(8), "little")) <= _LONGEST_HEADER:
            raise ValueError("it does not begin as safetensors do")
        metadata = dict(json.loads(opened.read(length))).get("__metadata__") or {}
    if "cfrec_fast" not in metadata:
        raise ModelFileError(f"{file} was not saved by cfrec_fast. For bare weights, use from_weights.")
    header = json.loads(metadata["cfrec_fast"])
    if header["format"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{file} has format {header['format']}, from a later version. Upgrade cfrec_fast."
        )
    return header
