"""What the report says about the whole run. Every explanation counts here, and none becomes an object."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.results.explanations import Explanations, Id
from cfrec_fast.results.wording import CAUSES

OUTCOMES = {
    "found": "Explained",
    "weak": "Explained, but unsure",
    **{name: cause.label for name, cause in CAUSES.items()},
}
_SIZE_EDGES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 15, 20, 30, 50)
_DRIVERS = 8


@dataclass(frozen=True)
class Driver:
    """An item that is in the sets at `positions`."""

    item: Id
    positions: np.ndarray
    leads_to: Id | None
    """What those sets explain more often than anything else, if one item stands out."""
    leads: int


def outcomes(explanations: Explanations) -> np.ndarray:
    """For each row its place in `OUTCOMES`."""
    table = explanations.table
    with_set = pc.if_else(pc.equal(table["status"], "weak"), "weak", "found")
    names = pc.if_else(pa.array(explanations.sizes > 0), with_set, table["cause"])
    return pc.index_in(names, pa.array(list(OUTCOMES))).to_numpy()


def size_histogram(sizes: np.ndarray) -> list[tuple[str, int]]:
    """A label and a count for each range of set sizes, up to the largest set."""
    largest = int(sizes.max(initial=0))
    edges = [*(edge for edge in _SIZE_EDGES if edge <= largest), largest + 1]
    counts = np.bincount(sizes, minlength=largest + 1)
    return [
        (str(low) if high == low + 1 else f"{low}–{high - 1}", int(counts[low:high].sum()))
        for low, high in pairwise(edges)
    ]


def drivers(explanations: Explanations) -> list[Driver]:
    """The items that most often stand behind a recommendation."""
    removed = explanations.table["removed"].combine_chunks()
    members, owners = removed.flatten(), removed.value_parent_indices()
    found = []
    for item, _ in _most_common(members, _DRIVERS):
        positions = owners.filter(pc.equal(members, item)).unique()
        (first, count), *rest = _most_common(explanations.table["item"].take(positions), 2)
        stands_out = count > max([1, *(other for _, other in rest)])
        found.append(Driver(item, positions.to_numpy(), first if stands_out else None, count))
    return found


def _most_common(ids: pa.Array, limit: int) -> list[tuple[Id, int]]:
    counts = pa.Table.from_struct_array(pc.value_counts(ids))
    top = counts.sort_by([("counts", "descending"), ("values", "ascending")]).slice(0, limit)
    return [(row["values"], row["counts"]) for row in top.to_pylist()]
