"""Keeps the outcome of each retraining in a folder, so that an interrupted verification continues."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from cfrec_fast import progress
from cfrec_fast.errors import InputError, ModelFileError
from cfrec_fast.explain.claims import Claims, Seen
from cfrec_fast.identity import digest, release
from cfrec_fast.models import storage
from cfrec_fast.models.base import Model


def look_with_checkpoints(
    look: Callable[..., list[Seen]],
    folder: Path,
    at_once: int,
    model: Model,
    claims: Claims,
    groups: Sequence[Tensor | None],
    protocol: str,
    steps: int | None,
) -> list[Seen]:
    """`look`, on `at_once` groups at a time. A file is named after everything that its content depends on."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
    job = {"model": digest(model), "protocol": protocol, "steps": steps, "version": release()}
    paths = [folder / f"{_name(claims, group, job)}.safetensors" for group in groups]
    known = {index: seen for index, path in enumerate(paths) if (seen := _read(path, claims.users.device))}
    missing = [index for index in range(len(groups)) if index not in known]
    for first in range(0, len(missing), at_once):
        progress.report("Retraining", len(known), len(groups))
        own = missing[first : first + at_once]
        with progress.listen(None):
            parts = look(model, claims, [groups[index] for index in own], protocol, steps)
        for index, seen in zip(own, parts, strict=True):
            storage.write(paths[index], _on_host(seen._asdict()), job)
            known[index] = seen
    progress.report("Retraining", len(groups), len(groups))
    return [known[index] for index in range(len(groups))]


def _name(claims: Claims, group: Tensor | None, job: Mapping[str, object]) -> str:
    own = claims if group is None else claims[group]
    lists = [(each.length, each.entries()[1]) for each in (own.sets, own.candidates.own) if each is not None]
    limits = own.candidates.shared, own.candidates.has_own
    return digest([job, group is None, own.users, own.item, own.replacement, own.top_n, limits, lists])


def _on_host(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}


def _read(path: Path, device: torch.device) -> Seen | None:
    try:
        tensors, _ = storage.read(path)
    except ModelFileError:  # missing or damaged: retrain
        return None
    return Seen(**{name: tensor.to(device) for name, tensor in tensors.items()})
