"""Answers the shards of a plan, here or on a cluster.

Any method of an Explainer will do whose result has a `table`, `settings`, `data`, `write` and `concat`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from cfrec_fast import progress
from cfrec_fast.batch.plan import Plan
from cfrec_fast.cluster import map_tasks
from cfrec_fast.errors import DeviceError
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.results.columns import with_columns
from cfrec_fast.results.explanations import Explanations
from cfrec_fast.results.reasons import Reasons


def explain_in_shards(
    explainer: Explainer,
    users: Any = None,
    *,
    client: Any = None,
    shard_size: int | None = None,
    **question: Any,
) -> Explanations:
    """`explainer.explain(users, **question)`, shard by shard on the Dask cluster of `client`."""
    return gather(explainer, Plan.of(explainer, "explain", users, shard_size, question), client)


def reasons_in_shards(
    explainer: Explainer,
    users: Any = None,
    *,
    client: Any = None,
    shard_size: int | None = None,
    **question: Any,
) -> Reasons:
    """The same for `explainer.reasons(users, **question)`."""
    return gather(explainer, Plan.of(explainer, "reasons", users, shard_size, question), client)


def gather(explainer: Explainer, plan: Plan, client: Any) -> Any:
    shards = dict(run(explainer, plan, range(len(plan)), client))
    whole = type(shards[0]).concat(shards[index] for index in range(len(plan)))
    whole.data = explainer.model.data
    return whole


def run(
    explainer: Explainer, plan: Plan, indices: Iterable[int], client: Any, device: str | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield these shards as they finish. All must come from one kind of `device`, as kinds round apart."""
    indices = list(indices)
    done = len(plan) - len(indices)
    progress.report("Explaining", done, len(plan))
    if not indices:
        return
    shared = explainer, plan.method, plan.common
    for position, result in map_tasks(_answer, shared, map(plan.shard, indices), client):
        device = device or result.settings["device"]
        if result.settings["device"] != device:
            raise DeviceError(
                f"Some shards were made on {device} and others would be made on {result.settings['device']}, "
                "whose results differ slightly. Use one kind of device for the whole job."
            )
        yield indices[position], result
        done += 1
        progress.report("Explaining", done, len(plan))


def _answer(shared: tuple[Explainer, str, dict[str, Any]], shard: dict[str, Any]) -> Any:
    explainer, method, common = shared
    result = getattr(explainer, method)(**shard, **common)
    if shard["users"].dtype.kind == "U":  # Another shard may hold a name among the model's numbers.
        result.table = with_columns(result.table, user=result.table["user"].cast(pa.string()))
    result.settings["device"] = explainer.device.type
    result.data = None  # to travel light
    return result
