"""Double quotes as people write them, made regular. A parser would let a stray one swallow rows."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast.errors import InputError

QUOTED = '(?:"[^"]*")+'


def are_plain(content: pa.Array, separator: str) -> bool:
    """Whether each cell that opens with a quote closes with one, on the same line."""
    cell = rf'(?:"[^"\r\n]*")+| *(?:[^" {separator}\r\n][^{separator}\r\n]*)?'
    return pc.match_substring_regex(content, rf"\A(?:(?:{cell})[{separator}\r\n])*(?:{cell})\z")[0].as_py()


def mended(text: str, separator: str, name: str) -> str:
    """The same lines in the quoting of RFC 4180. Each cell is judged by itself."""
    ends, padding = rf"{separator}\r\n", " *" * (separator != " ")
    backslashed = r'"(?:[^"\\\r\n]|\\.)*"'
    forms = rf'(?<![^{ends}]){padding}(?:({QUOTED})|({backslashed})|"[^{ends}]*){padding}(?![^{ends}])'

    def mend(cell: re.Match[str]) -> str:
        if cell[1] and not _swallows_rows(cell, separator):
            return cell[1]
        if cell[2]:
            return _quoted(re.sub(r'\\(["\\])', r"\1", cell[2][1:-1]))
        first, rest = re.findall(rf"(?s)([^{ends}]*)(.*)", cell[0])[0]
        if first.count('"') == 1 and separator in ",;":  # other formats often have no quoting
            line = text.count("\n", 0, cell.start()) + 1
            raise InputError(f"{name}, line {line} cannot be read: a double quote is not closed.")
        return _quoted(first) + re.sub(forms, mend, rest)

    return re.sub(forms, mend, text)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _swallows_rows(cell: re.Match[str], separator: str) -> bool:
    """Whether a quoted cell of several lines starts and ends on lines that are whole rows without it."""
    between_cells = re.compile(f"[{separator}](?! )")  # a comma in prose has a space after it
    if "\n" not in cell[0] or not between_cells.search(cell[0]):
        return False
    text, start, end = cell.string, *cell.span()
    before = text[text.rfind("\n", 0, start) + 1 : start]
    after = text[end : text.find("\n", end) % (len(text) + 1)]
    lines = (before + cell[0] + after).split("\n")
    first, last, outside = (
        len(between_cells.findall(part)) for part in (lines[0], lines[-1], before + after)
    )
    return first == last and (first >= outside > 0 or separator not in ",; ")
