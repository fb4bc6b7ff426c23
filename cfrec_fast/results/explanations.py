"""What an explainer returns: a sequence of explanations, backed by columns."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data.notes import counted
from cfrec_fast.results.columns import ALWAYS, COLUMNS, STATUSES, canonical
from cfrec_fast.results.narrator import Id as Id
from cfrec_fast.results.narrator import Narrator
from cfrec_fast.results.sentences import sentence, sentences, words_for
from cfrec_fast.results.sequence import Results, Spoken, html_table

_QUICKER_ONE_BY_ONE = 16


@dataclass(frozen=True)
class Explanation(Spoken):
    """Without the interactions in `removed`, `user` would get `replacement` and not `item`.

    With `top_n`, `item` leaves the top N and `replacement` enters it. `str()` gives a sentence.
    """

    user: Id
    item: Id | None
    removed: list[Id]
    replacement: Id | None
    margin: float | None
    status: str
    top_n: int | None = None
    target: Id | None = None
    """The item of a why-not question."""
    certified: bool | None = None
    history: list[Id] | None = None
    """Set for a user whose history was given with the question."""
    history_values: list[float] | None = None
    restricted: bool | None = None
    """Whether only some items could be recommended: `candidates`, or else those of the `Explanations`."""
    candidates: list[Id] | None = None
    question: str = "first"
    max_size: int | None = None
    claim: str = "retrained"
    """Whether that is so once the model is `retrained`, or for the model as it is (`rescored`)."""
    confidence: float | None = None
    """The chance that the claim holds."""
    smallest: bool = False
    """True only where no smaller set exists, by proof."""
    cause: str | None = None
    """Why there is no set, or why the set is only `weak`."""
    rank: int | None = None
    """Where the item that was asked about stands in the user's list, from 1."""
    rival_share: float | None = None
    """The share of the set's effect that lifts `replacement`. The rest lowers `item`."""
    resurfaces: bool | None = None
    """Whether a removed item would itself be recommended once it is out of the history."""
    fingerprint: str | None = None
    """The model's."""

    def __repr__(self) -> str:
        always = ("user", "item", "removed", "replacement", "margin", "status")
        asked = (
            name for name in ("top_n", "target", "certified", "cause") if getattr(self, name) is not None
        )
        return f"Explanation({', '.join(f'{name}={getattr(self, name)!r}' for name in (*always, *asked))})"

    def _repr_html_(self) -> str:
        return html_table([self], ("user", "status"), "explanation")

    def _as_results(self, table: pa.Table) -> Explanations:
        return Explanations(table)


class Explanations(Results[Explanation]):
    """Explanations in columns, one for each user asked about."""

    row, noun, columns, always, shown = Explanation, "explanation", COLUMNS, ALWAYS, ("user", "status")
    canonical = staticmethod(canonical)
    words_for = staticmethod(words_for)
    spell = staticmethod(sentences)

    def _spelled(self, rows: list[dict[str, Any]]) -> list[str]:
        if len(rows) > _QUICKER_ONE_BY_ONE or self._words is not None:
            return super()._spelled(rows)
        return list(map(self._spelled_alone, rows))

    def _spelled_alone(self, row: dict[str, Any]) -> str:
        return sentence(row, Narrator(self.data))

    @property
    def sizes(self) -> np.ndarray:
        """The size of each set; 0 without one."""
        return pc.list_value_length(self.table["removed"]).to_numpy()

    def summary(self) -> Summary:
        summary = Summary()
        summary.add(self)
        return summary


@dataclass(repr=False)
class Summary:
    """How many explanations there are of each status, and how large their sets are. It prints as a line."""

    statuses: dict[str, int] = field(default_factory=dict)
    sets: int = 0
    removed: int = 0

    def add(self, explanations: Explanations) -> None:
        counts = Counter(self.statuses)
        for row in pc.value_counts(explanations.table["status"]).to_pylist():
            counts[row["values"]] += row["counts"]
        self.statuses = {status: counts[status] for status in STATUSES if counts[status]}
        self.sets += int(np.count_nonzero(explanations.sizes))
        self.removed += int(explanations.sizes.sum())

    def __repr__(self) -> str:
        total = counted(sum(self.statuses.values()), "explanation")
        statuses = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items())
        size = f" Mean set size {self.removed / self.sets:.1f}." if self.sets else ""
        return f"{total}: {statuses}.{size}" if statuses else f"{total}."
