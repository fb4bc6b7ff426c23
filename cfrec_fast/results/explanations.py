"""What an explainer returns: a sequence of explanations, backed by columns."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, partial
from html import escape
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data.notes import counted
from cfrec_fast.errors import InputError
from cfrec_fast.results.columns import ALWAYS, STATUSES, canonical, column, complete, with_columns
from cfrec_fast.results.narrator import Id as Id
from cfrec_fast.results.narrator import Narrator
from cfrec_fast.results.sentences import sentences, words_for
from cfrec_fast.results.text import printable
from cfrec_fast.results.writing import ROWS_AT_ONCE, format_of, write_table

if TYPE_CHECKING:
    from cfrec_fast.data.interactions import Interactions

SHOWN = 10
"""How many explanations a printed or displayed sequence spells out."""
_MOST_CANDIDATES = 50_000_000  # copied into rows by one join: 400 MB of IDs


@dataclass(frozen=True)
class Explanation:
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

    def __str__(self) -> str:
        if (sentence := vars(self).get("_sentence")) is None:  # Made by hand, so there are no titles.
            table = pa.table({name: [getattr(self, name)] for name in _FIELDS})
            return str(Explanations(table)[0])
        return sentence if isinstance(sentence, str) else sentence()

    def __getstate__(self) -> dict[str, Any]:
        """The finished sentence takes the place of the data, which holds every user's history."""
        return {**vars(self), "_sentence": str(self)}

    def __repr__(self) -> str:
        always = ("user", "item", "removed", "replacement", "margin", "status")
        asked = (
            name for name in ("top_n", "target", "certified", "cause") if getattr(self, name) is not None
        )
        return f"Explanation({', '.join(f'{name}={getattr(self, name)!r}' for name in (*always, *asked))})"

    def _repr_html_(self) -> str:
        return _html_table([self], caption="")


_FIELDS = [each.name for each in fields(Explanation)]


class Explanations(Sequence[Explanation]):
    """Explanations in columns: no Python object exists for a user until that one is indexed.

    `data` gives titles and values to the sentences, `settings` says how the explanations were made, and
    `candidates` holds the item IDs that could be recommended to the restricted rows that list none.
    """

    def __init__(
        self,
        table: pa.Table,
        *,
        data: Interactions | None = None,
        settings: Mapping[str, Any] | None = None,
        candidates: Any = None,
        _is_canonical: bool = False,
    ) -> None:
        self.table = (
            table
            if _is_canonical and tuple(table.column_names[: len(ALWAYS)]) == ALWAYS
            else canonical(table)
        )
        self.data = data
        self.settings = dict(settings or {})
        self.candidates = None if candidates is None else np.asarray(candidates)
        self._words: pa.Table | None = None

    def words(self) -> pa.Table:
        """For each row, all that its sentence takes from the data."""
        if self.data is None and self._words is not None:
            return self._words
        return words_for(self.table, Narrator(self.data))

    def sentences(self, *, outline: bool = False) -> pa.ChunkedArray:
        """Every row's `str()`, made in bulk."""
        parts = self._parts(ROWS_AT_ONCE)
        return pa.chunked_array(
            [sentences(part.table, part.words(), outline=outline) for part in parts], pa.string()
        )

    def __getstate__(self) -> dict[str, Any]:
        """The words take the place of the data, which holds every user's history."""
        own = self._with(
            lambda table: table.take(np.arange(len(self)))
        )  # A view would bring its whole buffer.
        return {**vars(own), "data": None, "_words": own.words() if self.data is not None else own._words}

    def _with(self, rows: Callable[[pa.Table], pa.Table]) -> Explanations:
        part = Explanations(
            rows(self.table),
            data=self.data,
            settings=self.settings,
            candidates=self.candidates,
            _is_canonical=True,
        )
        part._words = None if self._words is None else rows(self._words)
        return part

    def _parts(self, size: int) -> Iterator[Explanations]:
        for start in range(0, len(self), size):
            yield self._with(partial(pa.Table.slice, offset=start, length=size))

    def _objects(self) -> Iterator[Explanation]:
        """Their sentences are made together, when the first is asked for."""
        texts = cache(lambda: self.sentences().to_pylist())
        for position, row in enumerate(self.table.to_pylist()):
            why = Explanation(**row)
            vars(why)["_sentence"] = lambda position=position: texts()[position]
            yield why

    def __len__(self) -> int:
        return self.table.num_rows

    @overload
    def __getitem__(self, index: int) -> Explanation: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Explanations: ...
    def __getitem__(self, index: Any) -> Explanation | Explanations:
        """One explanation by position; or several by a slice, a list of positions or a mask."""
        if isinstance(index, int | np.integer):
            position = int(index)
            if not -len(self) <= position < len(self):
                raise IndexError(f"position {position} is outside these {len(self)} explanations")
            return next(self._with(lambda table: table.slice(position % len(self), 1))._objects())
        positions = np.arange(len(self))[index]
        return self._with(lambda table: table.take(positions))

    def __iter__(self) -> Iterator[Explanation]:
        for part in self._parts(1024):
            yield from part._objects()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Explanations) and complete(self.table).equals(complete(other.table))

    def __add__(self, other: Explanations) -> Explanations:
        return Explanations.concat([self, other])

    @staticmethod
    def concat(parts: Iterable[Explanations]) -> Explanations:
        """Join explanations end to end, keeping the settings on which they agree."""
        parts = list(parts)
        if not parts:
            raise InputError("There are no explanations to join.")
        lists = [(len(part), part.candidates) for part in parts if part.candidates is not None]
        shared = max(lists, key=lambda each: each[0] * len(each[1]))[1] if lists else None
        tables = [part._table_beside(shared) for part in parts if len(part)] or [parts[0].table]
        try:
            table = pa.concat_tables(tables, promote_options="default")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError("These explanations mix numbers and text as IDs; keep them apart.") from error
        settings = {
            name: value
            for name, value in parts[0].settings.items()
            if all(part.settings.get(name) == value for part in parts)
        }
        data = next((part.data for part in parts if part.data is not None), None)
        joined = Explanations(table, data=data, settings=settings, candidates=shared)
        sources = {id(part.data) for part in parts if part.data is not None}
        if len(sources) > 1 or any(part.data is None and part._words is not None for part in parts):
            joined.data, joined._words = None, pa.concat_tables(part.words() for part in parts)
        return joined

    def _table_beside(self, shared: np.ndarray | None) -> pa.Table:
        """The table for a sequence with other shared candidates: each row takes along its own."""
        own = column(self.table, "candidates")
        lacking = pc.and_(column(self.table, "restricted").fill_null(False), own.is_null())
        if self.candidates is None:
            if shared is not None and lacking.true_count:
                raise InputError("Some of these explanations have lost their candidates; keep them apart.")
            return self.table
        if shared is not None and np.array_equal(self.candidates, shared):
            return self.table
        if lacking.true_count * len(self.candidates) > _MOST_CANDIDATES:
            raise InputError("These explanations have different long lists of candidates; keep them apart.")
        filled = pc.if_else(lacking, pa.scalar(self.candidates.tolist(), own.type), own)
        return with_columns(self.table, candidates=filled)

    @property
    def sizes(self) -> np.ndarray:
        """The size of each set; 0 without one."""
        return pc.list_value_length(self.table["removed"]).to_numpy()

    def summary(self) -> Summary:
        summary = Summary()
        summary.add(self)
        return summary

    def lines(self, *, outline: bool = False) -> Iterator[str]:
        """Each explanation's user and sentence. With `outline`, a long set gets a line for each member."""
        for part in self._parts(ROWS_AT_ONCE):
            texts = part.sentences(outline=outline).to_pylist()
            for user, text in zip(part.table["user"].to_pylist(), texts, strict=True):
                yield from f"User {printable(user)}: {text}".split("\n")

    def to_arrow(self) -> pa.Table:
        return self.table

    def to_pandas(self) -> Any:
        import pandas as pd

        # Nullable integers: the default turns a column with a gap into floats, which alters long IDs.
        return self.table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a `.parquet`, `.csv` or `.jsonl` file atomically. Only Parquet keeps the settings."""
        table, candidates = self.table, None if self.candidates is None else self.candidates.tolist()
        if format_of(path) == "csv" and (self.data is not None or self._words is not None):
            table = table.append_column("sentence", self.sentences())
        write_table(table, path, {"settings": self.settings, "candidates": candidates})

    def __repr__(self) -> str:
        return "\n".join([str(self.summary()), *self[:SHOWN].lines(), self._rest()]).rstrip()

    def _repr_html_(self) -> str:
        return _html_table(self[:SHOWN], caption=f"{self.summary()} {self._rest()}")

    def _rest(self) -> str:
        return f"The first {SHOWN} are shown." if len(self) > SHOWN else ""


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


def _html_table(explanations: Iterable[Explanation], caption: str) -> str:
    def row(tag: str, *texts: object) -> str:
        cells = (f'<{tag} style="text-align:left">{escape(printable(text))}</{tag}>' for text in texts)
        return f"<tr>{''.join(cells)}</tr>"

    rows = "".join(row("td", why.user, why.status, why) for why in explanations)
    # The classes keep MathJax from setting the text between two dollar signs as a formula.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f'<caption style="text-align:left">{escape(caption)}</caption>'
        f"<thead>{row('th', 'user', 'status', 'explanation')}</thead><tbody>{rows}</tbody></table>"
    )
