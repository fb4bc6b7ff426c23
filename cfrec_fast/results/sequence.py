"""What all kinds of result share: a sequence of rows that is backed by columns."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache, cached_property, partial
from html import escape
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, cast, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.errors import InputError
from cfrec_fast.results.columns import column, with_columns
from cfrec_fast.results.narrator import Narrator
from cfrec_fast.results.text import printable
from cfrec_fast.results.writing import ROWS_AT_ONCE, format_of, write_table

if TYPE_CHECKING:
    from cfrec_fast.data.interactions import Interactions

Row = TypeVar("Row")

SHOWN = 10
"""How many rows a printed or displayed sequence spells out."""
_FEW_ROWS = 8
_MOST_CANDIDATES = 50_000_000  # copied into rows by one join: 400 MB of IDs


class Spoken:
    """A row, whose `str()` is its sentence."""

    def __str__(self) -> str:
        if (sentence := vars(self).get("_sentence")) is None:  # Made by hand, so there are no titles.
            return str(self._as_results(pa.table({name: [value] for name, value in vars(self).items()}))[0])
        return sentence if isinstance(sentence, str) else sentence()

    def __getstate__(self) -> dict[str, Any]:
        """The finished sentence takes the place of the data, which holds every user's history."""
        return {**vars(self), "_sentence": str(self)}

    def _as_results(self, table: pa.Table) -> Results:
        raise NotImplementedError


class Pending(Protocol):
    """A canonical table to be, whose rows can be read without making it."""

    @property
    def rows(self) -> int: ...
    def table(self) -> pa.Table: ...
    def row(self, at: int, /) -> dict[str, Any]: ...


class Results(Sequence[Row]):
    """No Python object exists for a row until that one is indexed.

    `data` gives titles and values to the sentences, `settings` says how the results were made, and
    `candidates` holds the item IDs that could be recommended to the restricted rows that list none.
    """

    row: type[Row]
    noun: str
    columns: tuple[str, ...]
    always: tuple[str, ...]
    """Those that no canonical table lacks."""
    shown: tuple[str, ...]
    """Those that a notebook shows beside the sentence."""
    canonical: Callable[[pa.Table], pa.Table]
    words_for: Callable[[pa.Table, Narrator], pa.Table]
    spell: Callable[..., pa.Array]
    _pending: Pending | None = None

    def __init__(
        self,
        table: pa.Table | Pending,
        *,
        data: Interactions | None = None,
        settings: Mapping[str, Any] | None = None,
        candidates: Any = None,
        _is_canonical: bool = False,
    ) -> None:
        if _is_canonical and not isinstance(table, pa.Table):
            self._pending = table
        elif _is_canonical and tuple(table.column_names[: len(self.always)]) == self.always:  # type: ignore[union-attr]
            self.table = table
        else:
            self.table = self.canonical(table)
        self.data = data
        self.settings = dict(settings or {})
        self.candidates = None if candidates is None else np.asarray(candidates)
        self._words: pa.Table | None = None

    @cached_property
    def table(self) -> pa.Table:
        if (pending := self._pending) is not None:
            self.table, self._pending = pending.table(), None  # lets go of the search's tensors
        return vars(self)["table"]

    def words(self) -> pa.Table:
        """For each row, all that its sentence takes from the data."""
        if self.data is None and self._words is not None:
            return self._words
        return self.words_for(self.table, Narrator(self.data))

    def sentences(self, *, outline: bool = False) -> pa.ChunkedArray:
        """Every row's `str()`, made in bulk."""
        parts = self._parts(ROWS_AT_ONCE)
        return pa.chunked_array(
            [self.spell(part.table, part.words(), outline=outline) for part in parts], pa.string()
        )

    def __getstate__(self) -> dict[str, Any]:
        """The words take the place of the data, which holds every user's history."""
        own = self._with(
            lambda table: table.take(np.arange(len(self)))
        )  # A view would bring its whole buffer.
        return {**vars(own), "data": None, "_words": own.words() if self.data is not None else own._words}

    def _with(self, rows: Callable[[pa.Table], pa.Table]) -> Self:
        part = type(self)(
            rows(self.table),
            data=self.data,
            settings=self.settings,
            candidates=self.candidates,
            _is_canonical=True,
        )
        part._words = None if self._words is None else rows(self._words)
        return part

    def _parts(self, size: int) -> Iterator[Self]:
        for start in range(0, len(self), size):
            yield self._with(partial(pa.Table.slice, offset=start, length=size))

    def _objects(self) -> Iterator[Row]:
        """Their sentences are made together, when the first is asked for."""
        rows = self.table.to_pylist()
        texts: list[str] = []

        def sentence(position: int) -> str:
            if not texts:
                texts[:] = self._spelled(rows)
            return texts[position]

        for position, row in enumerate(rows):
            yield self._object(row, partial(sentence, position))

    def _object(self, row: dict[str, Any], sentence: Callable[[], str]) -> Row:
        """A frozen dataclass's `__init__` would take four times as long."""
        why = object.__new__(self.row)
        vars(why).update(_defaults(cast(type, self.row)) | row, _sentence=sentence)
        return why

    def _spelled(self, rows: list[dict[str, Any]]) -> list[str]:
        """The sentences, given that `rows` are the table's."""
        return self.sentences().to_pylist()

    def _spelled_alone(self, row: dict[str, Any]) -> str:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.table.num_rows if (pending := self._pending) is None else pending.rows

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Self: ...
    def __getitem__(self, index: Any) -> Row | Self:
        """One row by position; or several by a slice, a list of positions or a mask."""
        if isinstance(index, int | np.integer):
            position, count, pending = int(index), len(self), self._pending
            if not -count <= position < count:
                raise IndexError(f"position {position} is outside these {count} {self.noun}s")
            if pending is not None and count <= _FEW_ROWS:
                row = pending.row(position % count)
                return self._object(row, partial(self._spelled_alone, row))
            return next(self._with(lambda table: table.slice(position % count, 1))._objects())
        positions = np.arange(len(self))[index]
        return self._with(lambda table: table.take(positions))

    def __iter__(self) -> Iterator[Row]:
        if self._pending is not None and len(self) <= _FEW_ROWS:
            yield from map(self.__getitem__, range(len(self)))
        else:
            for part in self._parts(1024):
                yield from part._objects()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.complete().equals(other.complete())

    def __add__(self, other: Self) -> Self:
        return self.concat([self, other])

    @classmethod
    def concat(cls, parts: Iterable[Self]) -> Self:
        """Join results end to end, keeping the settings on which they agree."""
        parts = list(parts)
        if not parts:
            raise InputError(f"There are no {cls.noun}s to join.")
        if not all(isinstance(part, cls) for part in parts):
            raise InputError(f"Only {cls.__name__} can be joined to {cls.__name__}.")
        lists = [(len(part), part.candidates) for part in parts if part.candidates is not None]
        shared = max(lists, key=lambda each: each[0] * len(each[1]))[1] if lists else None
        tables = [part._table_beside(shared) for part in parts if len(part)] or [parts[0].table]
        try:
            table = pa.concat_tables(tables, promote_options="default")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError(f"These {cls.noun}s mix numbers and text as IDs; keep them apart.") from error
        settings = {
            name: value
            for name, value in parts[0].settings.items()
            if all(part.settings.get(name) == value for part in parts)
        }
        data = next((part.data for part in parts if part.data is not None), None)
        joined = cls(table, data=data, settings=settings, candidates=shared)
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
                raise InputError(f"Some of these {self.noun}s have lost their candidates; keep them apart.")
            return self.table
        if shared is not None and np.array_equal(self.candidates, shared):
            return self.table
        if lacking.true_count * len(self.candidates) > _MOST_CANDIDATES:
            raise InputError(f"These {self.noun}s have different long lists of candidates; keep them apart.")
        filled = pc.if_else(lacking, pa.scalar(self.candidates.tolist(), own.type), own)
        return with_columns(self.table, candidates=filled)

    @abstractmethod
    def summary(self) -> object: ...

    def lines(self, *, outline: bool = False) -> Iterator[str]:
        """Each row's user and sentence. With `outline`, a long set gets a line for each member."""
        for part in self._parts(ROWS_AT_ONCE):
            texts = part.sentences(outline=outline).to_pylist()
            for label, text in zip(part._labels(), texts, strict=True):
                yield from f"User {printable(label)}: {text}".split("\n")

    def _labels(self) -> list[Any]:
        return self.table["user"].to_pylist()

    def complete(self) -> pa.Table:
        """The table with every column, also those that are absent."""
        return pa.table({name: column(self.table, name) for name in self.columns})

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
        return html_table(self[:SHOWN], self.shown, self.noun, caption=f"{self.summary()} {self._rest()}")

    def _rest(self) -> str:
        return f"The first {SHOWN} are shown." if len(self) > SHOWN else ""


@cache
def _defaults(row: Any) -> dict[str, Any]:
    return {field.name: field.default for field in fields(row)}


def html_table(results: Iterable[Any], fields: tuple[str, ...], noun: str, caption: str = "") -> str:
    def row(tag: str, *texts: object) -> str:
        cells = (f'<{tag} style="text-align:left">{escape(printable(text))}</{tag}>' for text in texts)
        return f"<tr>{''.join(cells)}</tr>"

    rows = "".join(row("td", *(getattr(each, name) for name in fields), each) for each in results)
    # The classes keep MathJax from setting the text between two dollar signs as a formula.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f'<caption style="text-align:left">{escape(caption)}</caption>'
        f"<thead>{row('th', *fields, noun)}</thead><tbody>{rows}</tbody></table>"
    )
