"""IDs and lists as CSV cells that a spreadsheet leaves alone, and back.

A spreadsheet runs a cell that looks like a formula, and rewrites one that looks like a number or a date.
Such an ID gets an apostrophe in front, which reading takes off again.
"""

import json
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.errors import InputError
from cfrec_fast.results.narrator import each_distinct, joined

_ALTERED = r"(?is:|[\s=+\-@].*|.*\s|\.?\d[\d.,:/%e+\-\s\xa0\x{202f}]*|true|false)"
_LONG_NUMBER = r"-?[1-9]\d{15,}"  # A spreadsheet keeps 15 digits.
_WHOLE_NUMBER = r"(?:0|-?[1-9]\d{0,14})(?:\.0+)?|'?" + _LONG_NUMBER
_FORMATTED = r"-?[1-9]\d{0,2}(?:[,. \xa0\x{202f}]\d{3})+|\d(?:[.,]\d+)?[eE]\+\d+"
_LIST_ENTRY = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,;|\[\](){}]+)""")
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(")


def id_cells(ids: pa.Array) -> pa.Array:
    whole = pa.types.is_integer(ids.type)
    if whole and all(abs(end or 0) < 10**15 for end in pc.min_max(ids).as_py().values()):
        return ids
    text, risky = ids.cast(pa.string()), _LONG_NUMBER if whole else f"'*{_ALTERED}"
    return pc.if_else(_match(text, risky), joined("'", text), text)


def ids_from_cells(cells: pa.Array) -> pa.Array:
    """Integers if every cell is one, else text."""
    trimmed = pc.utf8_trim(cells, " \t\r\n")
    trimmed = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
    formatted = trimmed.filter(_match(trimmed, _FORMATTED))
    if len(formatted) and pc.all(_match(trimmed, f"{_WHOLE_NUMBER}|{_FORMATTED}")).as_py():
        raise InputError(
            f"The ID {formatted[0].as_py()!r} seems to have thousands separators or an exponent. Save the "
            "IDs as plain digits, or put an apostrophe before those that are text."
        )
    if pc.all(_match(trimmed, _WHOLE_NUMBER), min_count=0).as_py():
        try:
            return pc.replace_substring_regex(trimmed, r"^'|\.0+$", "").cast(pa.int64())
        except pa.ArrowInvalid:
            pass  # Too long for 64 bits, so text.
    return pc.if_else(_match(cells, f"'+{_ALTERED}"), pc.utf8_slice_codeunits(cells, 1), trimmed)


def list_cells(lists: pa.ListArray) -> pa.Array:
    """Each list as JSON."""
    entries = lists.flatten()
    if pa.types.is_string(entries.type):
        entries = each_distinct(entries, json.JSONEncoder(ensure_ascii=False).encode)
    offsets = pc.subtract(lists.offsets, lists.offsets[0])
    texts = pa.ListArray.from_arrays(
        offsets, entries.cast(pa.string()).fill_null("null"), mask=lists.is_null()
    )
    return joined("[", pc.binary_join(texts, ", "), "]")


def list_from_cell(cell: str | None) -> list[Any] | None:
    """A list as JSON, Python or NumPy print it, or with spaces, commas, semicolons or bars between."""
    if cell is None or not cell.strip():
        return None
    try:
        if isinstance(entries := json.loads(cell), list):
            return entries
    except (ValueError, RecursionError):
        pass
    return [
        int(float(bare) if "." in bare else bare)
        if re.fullmatch(_WHOLE_NUMBER, bare) and bare[0] != "'"
        else single or double or bare
        for single, double, bare in _LIST_ENTRY.findall(_NUMPY_SCALAR.sub("(", cell))
    ]


def _match(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")
