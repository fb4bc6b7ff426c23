import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cfrec_fast import Explanations, Interactions, read_explanations
from cfrec_fast.errors import InputError
from cfrec_fast.results.writing import shard_name

FORMATS = ["parquet", "csv", "jsonl"]
IDS = {
    "numbers": [0, -5, 17],
    "long numbers": [2**63 - 1, 2**53 + 1, -(2**63)],
    "past 64 bits": [str(2**64), str(2**70 + 1), str(10**30)],
    "digits as text": ["1", "2", "3"],
    "leading zeros": ["007", "7", "07.0"],
    "separators": ["a,b", 'say "hi"; [x]', "two\nlines"],
    "formulas": ["=1+1", "@cmd", "'=quoted"],
    "blanks": [" padded ", "NA", "null"],
    "unicode": ["Amélie", "東京", "\u2028"],
}


@pytest.fixture(params=FORMATS)
def path(request, tmp_path):
    return tmp_path / f"why.{request.param}"


def explanations(a, b, c, **options):
    columns = {
        "user": [a, b, c],
        "item": [b, a, None],
        "removed": [[a, c], [], []],
        "replacement": [c, None, None],
        "margin": [0.1, None, None],
        "status": ["weak", "none", "no_candidates"],
        "top_n": [10, None, None],
        "target": [None, c, None],
        "certified": [True, False, None],
        "history": [[a, b, c], None, []],
        "history_values": [[1.0, 0.1, 3e7], None, []],
        "restricted": [True, True, True],
        "candidates": [[b, c], None, []],
        "cause": ["trainer_noise", "size_limit", "unknown_user"],
        "claim": ["retrained", "rescored", "retrained"],
        "confidence": [0.9, None, None],
        "smallest": [True, False, False],
        "fingerprint": ["m0123456789e1234", None, "m000000000000000"],
        "max_size": [50, 3, None],
        "rank": [None, 15, None],
        "rival_share": [0.7, None, None],
        "resurfaces": [True, None, None],
    }
    return Explanations(pa.table(columns), **options)


@pytest.mark.parametrize("kind", IDS)
def test_every_format_round_trips(kind, path):
    why = explanations(*IDS[kind])
    why.write(path)
    assert read_explanations(path) == why


@settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text("'\"=-+@ ,;|.019eN[]\t\nä", min_size=1, max_size=6), min_size=3, max_size=3))
def test_any_text_id_round_trips(path, ids):
    why = explanations(*ids)
    why.write(path)
    assert read_explanations(path) == why


def test_no_explanations_round_trip(path):
    explanations(1, 2, 3)[:0].write(path)
    assert len(read_explanations(path)) == 0


def test_parquet_keeps_settings_and_candidates(tmp_path):
    explanations(1, 2, 3, settings={"k": 5}, candidates=[2, 3]).write(tmp_path / "why.parquet")
    back = read_explanations(tmp_path / "why.parquet")
    assert (back.settings, back.candidates.tolist()) == ({"k": 5}, [2, 3])


def test_a_later_format_is_refused(tmp_path):
    table = explanations(1, 2, 3).table.replace_schema_metadata({"cfrec_fast": json.dumps({"format": 99})})
    pq.write_table(table, tmp_path / "why.parquet")
    with pytest.raises(InputError, match="later cfrec_fast"):
        read_explanations(tmp_path / "why.parquet")


def test_a_spreadsheet_finds_no_formula_and_no_number_to_alter(tmp_path):
    ids = ["=1+1", "007", "-2+3"]
    data = Interactions.from_arrays(ids, ids, [5, 4, 3], titles={"007": "=HYPERLINK(1)"})
    explanations(*ids, data=data).write(tmp_path / "why.csv")
    with (tmp_path / "why.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["user"] for row in rows] == ["'=1+1", "'007", "'-2+3"]
    assert "=HYPERLINK(1)" in rows[0]["sentence"]
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())


def test_a_refused_write_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match=r"\.parquet, \.csv or \.jsonl"):
        explanations(1, 2, 3).write(tmp_path / "why.xlsx")
    assert not list(tmp_path.iterdir())


THEIRS = [
    {"user": 1, "item": 10, "removed": [3, 4], "replacement": 11},
    {"user": 2, "item": 12, "removed": [], "replacement": None},
]


def test_other_peoples_tables():
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    expected = read_explanations(THEIRS)
    assert [(why.removed, why.status) for why in expected] == [([3, 4], "found"), ([], "none")]
    loose = pd.DataFrame(THEIRS).assign(removed=[(3, 4), float("nan")], status=["ok", "gave up"], note="x")
    for table in (
        pd.DataFrame(THEIRS),
        loose,
        pl.DataFrame(THEIRS),
        pa.Table.from_pylist(THEIRS),
        list(expected),
    ):
        assert read_explanations(table).table.select(range(12)) == expected.table


@pytest.mark.parametrize(
    "cell", ['"[3, 4]"', "[3 4]", '"(3, 4)"', "3 4", "3|4", "3;4", '"3,4"', '"[np.int64(3), np.int64(4)]"']
)
def test_other_peoples_csv(cell, tmp_path):
    (tmp_path / "why.csv").write_text(f",User ID,Item,Removed,Replacement\n0,1,10,{cell},11.0\n1,2,12,,NA\n")
    assert read_explanations(tmp_path / "why.csv") == read_explanations(THEIRS)


def test_a_csv_in_a_markdown_fence(tmp_path):
    (tmp_path / "why.csv").write_text("```csv\nuser,item,removed,replacement\n1,10,3 4,11\n2,12,,\n```\n")
    assert read_explanations(tmp_path / "why.csv") == read_explanations(THEIRS)


@pytest.mark.parametrize(
    "cell", ["1,200", "2.000", "1 200", "1\xa0200", "1\u202f200", "1,200,000", "1.2E+03"]
)
def test_formatted_numbers_are_ids_only_as_text(cell, tmp_path):
    path, rows = tmp_path / "why.csv", 'user,item,removed,replacement\n"{}",10,3,11\n{},12,,\n'
    path.write_text(rows.format(cell, 2), "utf-8")
    with pytest.raises(InputError, match="thousands separators or an exponent"):
        read_explanations(path)
    path.write_text(rows.format(cell, "ann"), "utf-8")
    assert read_explanations(path)[0].user == cell
    read_explanations([{**THEIRS[0], "user": cell}]).write(path)
    assert read_explanations(path)[0].user == cell


def test_other_peoples_columns_may_share_our_names():
    extras = {
        "confidence": 87,
        "rank": "top",
        "candidates": 100,
        "cause": "timeout",
        "claim": 1,
        "smallest": "?",
    }
    assert read_explanations([{**row, **extras} for row in THEIRS]) == read_explanations(THEIRS)


def test_a_csv_of_nothing_but_numbers(tmp_path):
    (tmp_path / "why.csv").write_text("user,item,removed,replacement\n1,10,3,11\n")
    assert read_explanations(tmp_path / "why.csv") == read_explanations([{**THEIRS[0], "removed": [3]}])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"replacement": None}, "number 1 has a set but no replacement"),
        ({"user": None}, "has no user"),
        ({"item": 1.5}, "column 'item'"),
        ({"item": 2.0**60}, "rounded"),
        ({"margin": "wide"}, "column 'margin'"),
        ({"removed": [3, None]}, "empty entry"),
        ({"top_n": 0}, "top_n below 1"),
        ({"user_id": 1}, "Two columns"),
    ],
)
def test_bad_rows_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        read_explanations([{**THEIRS[0], **fields}])


def test_missing_columns_are_named():
    with pytest.raises(InputError, match="Missing: removed, replacement"):
        read_explanations([{"user": 1, "item": 2}])


def test_missing_and_damaged_files_are_named(path):
    with pytest.raises(InputError, match=path.name):
        read_explanations(path)
    path.write_bytes(b"PAR1 not what it claims to be")
    with pytest.raises(InputError, match=path.name):
        read_explanations(path)


def test_a_directory_is_read_only_when_every_shard_is_there(tmp_path):
    why = explanations(1, 2, 3, settings={"k": 5})
    why[1:].write(tmp_path / shard_name(1, 2))
    with pytest.raises(InputError, match="1 of 2 shards"):
        read_explanations(tmp_path)
    why[:1].write(tmp_path / shard_name(0, 2))
    assert read_explanations(tmp_path) == why
    assert read_explanations(tmp_path).settings == {"k": 5}
