"""A row means the same wherever it stands."""

import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import cfrec_fast as cf
from cfrec_fast.errors import InputError

HEADER = ["user", "item", "rating", "time"]
CELLS = [
    ["9000", "9000.0", "09000", " 9000 ", "9e+03", "Total", "", "NA", "Zoë", '"9000"', '"9000'],
    ["3", "3.0", "x3", "", "1.5E+15", '3"', '"a\nb"'],
    ["4", "4.5", "4_5", "1e0", "good", "", "N/A", "-1", "inf", "+4", "0x4", "250"],
    ["1700009000", "1700009000.4", "", "soon", "2024-01-02", "1_0", "-5"],
    ["", "extra"],
]
ODD_ROWS = st.tuples(st.tuples(*map(st.sampled_from, CELLS)), st.sampled_from([1, 2, 3, 4, 4, 4, 4, 5])).map(
    lambda drawn: list(drawn[0][: drawn[1]])
)


def usual(size):
    return [[str(n // 7), str(10 + n % 7), str(1 + n % 5), str(1_700_000_000 + n)] for n in range(size)]


def outcome(path, lines, at):
    """What was read, or the error with the odd row's line number taken out."""
    path.write_text("\n".join(lines) + "\n")
    try:
        data = cf.read_interactions(path)
    except InputError as error:
        return re.sub(rf"(line|record) {at}\b| \('.*?'\)", "", str(error))
    times = None if data.timestamps is None else data.timestamps.tolist()
    return data.to_arrow().to_pydict(), data.kind, times


@settings(derandomize=True, deadline=None, max_examples=60)
@given(ODD_ROWS, st.sampled_from([",", "\t", ";", "::"]), st.booleans(), st.just(300))
@example(["9000", "3", "4_5", "1"], ",", True, 120_000)  # in a later block of the parser
@example(["9000", "3"], ",", False, 120_000)
def test_in_a_text_table(tmp_path_factory, odd, separator, has_header, size):
    path, rows = tmp_path_factory.getbasetemp() / "moved", usual(size)
    first, *others = (
        outcome(
            path,
            map(separator.join, [HEADER] * has_header + [*rows[:at], odd, *rows[at:]]),
            at + 1 + has_header,
        )
        for at in ((0, 2, size) if has_header and size < 1000 else (1, size))
    )
    assert all(other == first for other in others)


@pytest.mark.parametrize(
    "odd",
    [{"user": "u"}, {"user": 2**70}, {"rating": "4_5"}, {"rating": None}, {"time": 0.5}, {"title": "T"}],
)
def test_in_json_lines(tmp_path, odd):
    rows = [json.dumps(dict(zip(HEADER, map(int, row), strict=True))) for row in usual(4200)]
    odd = json.dumps({"user": 9000, "item": 3, "rating": 4, "time": 5} | odd)
    assert outcome(tmp_path / "a", [odd, *rows], 1) == outcome(tmp_path / "a", [*rows, odd], 4201)


def test_in_titles_and_features(tmp_path):
    data = cf.Interactions.from_arrays([1] * 301, range(301))
    rows, odd = [f"{item}|1999|Film {item}|{item % 2}|1" for item in range(300)], '300|NULL|"Odd|7|0'
    for lines in [rows[0], odd, *rows[1:]], [*rows, odd]:
        (tmp_path / "items").write_text("\n".join(lines))
        titled = cf.read_interactions(data, items=tmp_path / "items")
        assert (titled.title(5), titled.title(300)) == ("Film 5", '"Odd')
        assert cf.read_item_features(tmp_path / "items", data).names == ["column 4"]
