"""Cuts a question about many users into shards, the same way for a local run and for a cluster."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cfrec_fast import progress
from cfrec_fast.cluster import map_tasks
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import DeviceError, InputError
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.explain.histories import as_histories
from cfrec_fast.models import checks
from cfrec_fast.results.explanations import Explanations

# Enough shards to share among workers, large enough to fill a GPU's kernels, small enough to lose little.
_SHARDS, _SMALLEST, _LARGEST = 64, 256, 16_384


@dataclass(frozen=True)
class Plan:
    """The arguments of `Explainer.explain`, checked and in a form that is the same on every run."""

    per_user: dict[str, np.ndarray]
    common: dict[str, Any]
    histories: Interactions | None
    shard_size: int

    @classmethod
    def of(cls, data: Interactions, users: Any, shard_size: int | None, question: Mapping[str, Any]) -> Self:
        common = {name: value for name, value in question.items() if value is not None and value is not False}
        given = common.pop("histories", None)
        histories = None if given is None else as_histories(given, data)
        known = data if histories is None else histories
        if users is None and isinstance(given, Mapping):
            users = list(given)
        rows = np.arange(known.n_users) if users is None else known.user_rows(users)
        per_user = {"users": known.user_ids[np.sort(rows) if isinstance(users, Set) else rows]}
        for name in common.keys() & {"item", "target"}:
            items = data.item_ids[data.item_rows(common.pop(name))]
            if len(items) not in (1, len(rows)):
                raise InputError(f"Give one {name}, or one for each of the {len(rows):,} users.")
            per_user[name] = np.broadcast_to(items, len(rows))
        for name in common.keys() & {"removable", "candidates"}:
            if not callable(common[name]):
                common[name] = data.item_ids[np.unique(data.item_rows(common[name]))]
        usual_size = min(max(-(-len(rows) // _SHARDS), _SMALLEST), _LARGEST)
        size = usual_size if shard_size is None else checks.whole("shard_size", shard_size)
        return cls(per_user, common, histories, size)

    def __len__(self) -> int:
        return max(1, -(-len(self.per_user["users"]) // self.shard_size))

    def shard(self, index: int) -> dict[str, Any]:
        start = index * self.shard_size
        shard = {name: values[start : start + self.shard_size] for name, values in self.per_user.items()}
        return (
            shard if self.histories is None else {**shard, "histories": _only(self.histories, shard["users"])}
        )


def run(
    explainer: Explainer, plan: Plan, indices: Iterable[int], client: Any, device: str | None = None
) -> Iterator[tuple[int, Explanations]]:
    """Yield these shards as they finish. All must come from one kind of `device`, as kinds round apart."""
    indices = list(indices)
    done = len(plan) - len(indices)
    progress.report("Explaining", done, len(plan))
    shared = explainer, plan.common
    for position, why in map_tasks(_explain_shard, shared, map(plan.shard, indices), client):
        device = device or why.settings["device"]
        if why.settings["device"] != device:
            raise DeviceError(
                f"Some shards were made on {device} and others would be made on {why.settings['device']}, "
                "whose results differ slightly. Use one kind of device for the whole job."
            )
        yield indices[position], why
        done += 1
        progress.report("Explaining", done, len(plan))


def explain_in_shards(
    explainer: Explainer,
    users: Any = None,
    *,
    client: Any = None,
    shard_size: int | None = None,
    **question: Any,
) -> Explanations:
    """`explainer.explain(users, **question)`, shard by shard on the Dask cluster of `client`."""
    plan = Plan.of(explainer.model.data, users, shard_size, question)
    shards = dict(run(explainer, plan, range(len(plan)), client))
    why = Explanations.concat(shards[index] for index in range(len(plan)))
    why.data = explainer.model.data
    return why


def _explain_shard(shared: tuple[Explainer, dict[str, Any]], shard: dict[str, Any]) -> Explanations:
    explainer, common = shared
    why = explainer.explain(**shard, **common)
    settings = why.settings | {"device": explainer.device.type}
    return Explanations(
        why.table, settings=settings, candidates=why.candidates
    )  # Without the data, to travel.


def _only(histories: Interactions, users: np.ndarray) -> Interactions:
    """The histories of these users alone, since an Explainer folds in all that it is given."""
    rows = np.unique(histories.user_rows(users))
    lengths = histories.offsets[rows + 1] - histories.offsets[rows]
    offsets = np.append(0, lengths.cumsum())
    taken = np.arange(offsets[-1]) + np.repeat(histories.offsets[rows] - offsets[:-1], lengths)
    items, values = histories.items[taken], histories.values[taken]
    return Interactions(
        histories.user_ids[rows], histories.item_ids, offsets, items, values, kind=histories.kind
    )
