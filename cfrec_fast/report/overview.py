"""What the report says about the whole run. Every explanation counts here, and none becomes an object."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.results.explanations import Explanations, Id

_SIZE_EDGES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 15, 20, 30, 50)
_DRIVERS = 8


@dataclass(frozen=True)
class Driver:
    """An item that is in `count` sets, most often in those that explain `leads_to`."""

    item: Id
    count: int
    leads_to: Id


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
    recommended = explanations.table["item"].take(pc.list_parent_indices(removed))
    causes = removed.flatten()
    return [
        Driver(item, count, leads_to=_most_common(recommended.filter(pc.equal(causes, item)), 1)[0][0])
        for item, count in _most_common(causes, _DRIVERS)
    ]


def _most_common(ids: pa.Array, limit: int) -> list[tuple[Id, int]]:
    counts = pa.Table.from_struct_array(pc.value_counts(ids))
    top = counts.sort_by([("counts", "descending"), ("values", "ascending")]).slice(0, limit)
    return [(row["values"], row["counts"]) for row in top.to_pylist()]
