"""Spreads the retrainings of a verification over a Dask cluster."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cfrec_fast import progress
from cfrec_fast.cluster import map_tasks
from cfrec_fast.explain.claims import Claims, Seen, look_after_retraining
from cfrec_fast.models.base import CPU, Model
from cfrec_fast.ops.native import Device, choose_device

_TASKS = 64


def look_on_cluster(
    client: Any,
    device: Device,
    model: Model,
    claims: Claims,
    groups: Sequence[Tensor | None],
    protocol: str,
    steps: int | None,
) -> list[Seen]:
    """`look_after_retraining`, on workers that each resolve `device` for themselves."""
    size = -(-len(groups) // _TASKS)
    lists = [None if group is None else group.tolist() for group in groups]
    tasks = [lists[first : first + size] for first in range(0, len(lists), size)]
    shared = model, _moved(claims, CPU), protocol, steps, device
    parts: dict[int, list[Seen]] = {}
    progress.report("Retraining", 0, len(tasks))
    for position, part in map_tasks(_look, shared, tasks, client):
        parts[position] = [
            Seen(*(torch.tensor(each, device=claims.users.device) for each in seen)) for seen in part
        ]
        progress.report("Retraining", len(parts), len(tasks))
    return [seen for position in range(len(tasks)) for seen in parts[position]]


def _look(shared: tuple[Any, ...], lists: list[list[int] | None]) -> list[list[Any]]:
    model, claims, protocol, steps, asked = shared
    device = choose_device(asked)
    groups = [None if group is None else torch.tensor(group, device=device) for group in lists]
    looks = look_after_retraining(model, _moved(claims, device), groups, protocol, steps)
    return [[column.cpu().numpy() for column in seen] for seen in looks]


def _moved(value: Any, device: torch.device) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{each.name: _moved(getattr(value, each.name), device) for each in fields(value)}
        )
    return value.to(device) if isinstance(value, Tensor) else value
