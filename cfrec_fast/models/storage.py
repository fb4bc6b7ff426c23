"""The model file's container: safetensors with a JSON description, a format version and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cfrec_fast.atomic import replacing
from cfrec_fast.errors import CfrecError, ModelFileError

FORMAT_VERSION = 1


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


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the description. Not mapped, or they would change with the file."""
    if not (file := Path(path).expanduser()).is_file():
        raise ModelFileError(f"There is no model file {path}.")
    try:
        with safe_open(file, "pt", backend="pread") as opened:
            if "cfrec_fast" not in (opened.metadata() or {}):
                raise ModelFileError(
                    f"{path} was not saved by cfrec_fast. For bare weights, use from_weights."
                )
            header = json.loads(opened.metadata()["cfrec_fast"])
            if header["format"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format {header['format']}, from a later version. Upgrade cfrec_fast."
                )
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118 - not a dict
        if digest(tensors, header["description"]) != header["sha256"]:
            raise ValueError("its checksum does not match")
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise ModelFileError(f"{path} is damaged or is not a model file: {error}.") from error
    return tensors, header["description"]
