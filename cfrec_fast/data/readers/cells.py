"""IDs and numbers as people and spreadsheets write them."""

from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.data import ids
from cfrec_fast.data.notes import counted, note
from cfrec_fast.data.readers.table import MISSING, Column, matches

_WHOLE = rf"(?:{ids.WHOLE_NUMBER})(?:[.,]0{{1,2}}|\.0{{4,}})?"  # 7.000 may be seven thousand
_SCIENTIFIC = r"\d(?:[.,]\d+)?e\+\d{1,3}"
_GROUPED = r"[-+]?[1-9]\d{0,2}%s\d{3}"
_NO_NUMBER = "is not a number. Correct it, choose a column with rating=, or count rows with rating=False."
_ROUNDED = "has been rounded by a spreadsheet or a float column, so different {0} IDs may have become one. "


def blank_ids(column: Column) -> np.ndarray:
    """The rows without an ID. "NA" and "null" are names, unless all other IDs are numbers."""
    if not column.is_text:
        return column.cells.is_null(nan_is_null=True).to_numpy()
    missing = matches(column.texts, MISSING)
    if not missing.any() or matches(column.texts, _WHOLE)[~missing].all():
        return column.rows_with(missing)
    return column.where("")


def read_ids(column: Column, kept: np.ndarray | slice, what: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted IDs of the kept rows, and each kept row's place among them."""
    if not column.is_text:
        cells = column.cells if isinstance(kept, slice) else column.cells.filter(kept)
        if pa.types.is_floating(cells.type):
            inexact = np.abs(column.cells.to_numpy()) >= 2 ** (53 if cells.type == pa.float64() else 24)
            if inexact.any():
                raise column.error(inexact, _ROUNDED.format(what) + "Load the IDs as integers or text.")
        return ids.encode(cells, what)

    distinct, codes = column.coded[0], column.coded[1][kept]
    used = np.ones(len(distinct), bool)
    if not isinstance(kept, slice):  # a footer that was left out must not turn the IDs into text
        used = np.bincount(codes, minlength=len(distinct)) > 0
    written = distinct.filter(used)
    cleaned = written if column.table.is_typed(column.index) else _clean_ids(column, used, what)
    changed = pc.not_equal(cleaned.cast(written.type), written)
    if count := pc.sum(changed).as_py():
        first = pc.index(changed, True).as_py()
        example = f"{written[first].as_py()!r} as {cleaned[first].as_py()!r}"
        note(f"{column.table.name}: tidied {counted(count, f'{what} ID')}, reading {example}.")
    known, rows = ids.encode(cleaned, what)
    if known.dtype.kind == "U":
        _note_odd_ids(column, cleaned, what)
    row_of_code = np.zeros(len(distinct), np.int32)
    row_of_code[used] = rows
    return known, row_of_code.take(codes)


def _note_odd_ids(column: Column, distinct: pa.Array, what: str) -> None:
    name, words = column.table.name, distinct.filter(~matches(distinct, r"-?\d+"))
    if len(words) == 1 and len(distinct) > 2:
        note(f"{name}: {words[0].as_py()!r} is the only {what} ID that is not a number, so all are text.")
    spellings = pc.utf8_normalize(words.filter(pc.invert(pc.string_is_ascii(words))), "NFD").value_counts()
    if twice := [one["values"] for one in spellings.to_pylist() if one["counts"] > 1]:
        note(f"{name}: {what} IDs such as {twice[0]!r} differ only in their Unicode form. They stay apart.")


def _clean_ids(column: Column, used: np.ndarray, what: str) -> pa.Array:
    """Integers if every ID is one, or else the trimmed text: "0412" is not 412."""
    texts = column.texts
    if (broken := matches(texts, r"(?s).*\n.*") & used).any():
        raise column.error(column.rows_with(broken), "runs over several lines. Look for a stray quote.")
    if (scientific := matches(texts, _SCIENTIFIC) & used).any():
        numbers = [Decimal(text.replace(",", ".")) for text in texts.filter(scientific).to_pylist()]
        # R writes 100000 as 1e+05. Spreadsheets drop digits from twelve on, floats from sixteen.
        rounded = scientific.copy()
        rounded[scientific] = [
            n >= 2**53 or (n >= 10**11 and int(n.as_tuple().exponent) > 0) for n in numbers
        ]
        if rounded.any():
            raise column.error(column.rows_with(rounded), _ROUNDED.format(what) + "Export the IDs as text.")
        spelled = pa.array([f"{number.normalize():f}" for number in numbers], texts.type)
        texts = pc.replace_with_mask(texts, scientific, spelled)
    if matches(texts, _WHOLE)[used].all():
        with suppress(pa.ArrowInvalid):  # beyond int64
            return pc.replace_substring_regex(texts.filter(used), r"[.,]0+$", "").cast(pa.int64())
    return column.texts.filter(used)


def read_numbers(column: Column, kept: np.ndarray, decimal: str | None, kind: str | None) -> np.ndarray:
    """A float32 for every row, NaN where the cell is empty. Only the kept rows must be numbers."""
    with np.errstate(over="ignore"):
        if column.is_text:
            numbers = _parse_numbers(column, kept, decimal, kind).astype(np.float32).take(column.coded[1])
        else:
            try:
                numbers = column.cells.cast(pa.float32(), safe=False).to_numpy()
            except pa.ArrowNotImplementedError:
                raise column.error(kept, _NO_NUMBER) from None
    if (infinite := np.isinf(numbers) & kept).any():
        raise column.error(infinite, "is too large for a rating or a count.")
    return numbers


def _parse_numbers(column: Column, kept: np.ndarray, decimal: str | None, kind: str | None) -> np.ndarray:
    texts = pc.utf8_normalize(column.texts, "NFKC")
    missing = matches(texts, MISSING)
    for pattern, replacement in (
        (r"(\d)[ '\x{2019}](\d{3})", r"\1\2"),
        ("^−", "-"),
        (r"^\+", ""),
        ("(?i)^true$", "1"),
        ("(?i)^false$", "0"),
    ):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    decimal = decimal or _decimal_mark(column, texts, kind)
    group = "," if decimal == "." else "."
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)"
    valid = matches(texts, rf"-?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d{{1,3}})?")
    if (wrong := column.rows_with(~valid & ~missing) & kept).any():
        raise column.error(wrong, _NO_NUMBER)
    texts = pc.replace_substring(pc.replace_substring(texts, group, ""), ",", ".")
    return pc.if_else(valid, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _decimal_mark(column: Column, texts: pa.Array, kind: str | None) -> str:
    """The mark that some cell proves to be the decimal one, as 4,5 does and 1,234 does not."""
    for mark, group in ".,", ",.":
        decimals = matches(texts, rf"-?[\d{group}]*[{mark}]\d+(?:e.*)?|-?\d+(?:[{group}]\d{{3}}){{2,}}")
        if (decimals & ~matches(texts, _GROUPED % f"[{mark}]")).any():
            return mark
    # Counts run into thousands, and semicolons come from countries that write them as 1.234.
    marks = "[.,]" if column.table.separator == ";" or kind == "counts" else ","
    if (unclear := matches(texts, _GROUPED % marks)).any():
        problem = "may have decimals or thousands. Name the decimal mark with decimal='.' or decimal=','."
        raise column.error(column.rows_with(unclear), problem)
    return "."
