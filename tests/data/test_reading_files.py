import bz2
import csv
import gzip
import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfrec_fast import read_interactions
from cfrec_fast.cli.id_lists import user_list
from cfrec_fast.errors import InputError

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the public data in ../shared")

PLAIN = "user,item,rating\n3,20,1.5\n3,10,4\n8,10,2\n"
ROWS = [(3, 10, 4), (3, 20, 1.5), (8, 10, 2)]
BODY = PLAIN.partition("\n")[2]


def rows(data):
    return [tuple(row.values()) for row in data.to_arrow().to_pylist()]


@pytest.fixture
def read(tmp_path):
    def read(content, name="ratings.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_interactions(tmp_path / name, **options)

    return read


SAME = {
    "plain": PLAIN,
    "no header": BODY,
    "no last newline": PLAIN.strip(),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "double colons": BODY.replace(",", "::"),
    "aligned spaces": "  3   20  1.5\n  3   10  4  \n  8   10  2\n",
    "commented header": "# user item rating\n" + BODY.replace(",", " "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "decimal commas without header": "3;20;1,5\n3;10;4,0\n8;10;2,0\n",
    "quoted decimal commas": PLAIN.replace("1.5", '"1,5"'),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 2),
    "bom": "\ufeff" + PLAIN,
    "bom without header": "\ufeff" + BODY,
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 without bom": PLAIN.encode("utf-16-le"),
    "utf-16 big-endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "bzip2": bz2.compress(PLAIN.encode()),
    "bzip2 at level 1": bz2.compress(PLAIN.encode(), 1),
    "spaces around quotes": PLAIN.replace("10,", ' "10" ,'),
    "spaces and decimal commas": BODY.replace(",", " ").replace(".", ","),
    "row of totals": PLAIN + "Total,3,7.5\n",
    "letter case": "User-ID,MOVIE ID,Stars\n" + BODY,
    "stray spaces": PLAIN.replace(",", " , "),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,\n  \n"),
    "title": "Ratings by user, March\n\n" + PLAIN,
    "padded title": "Ratings,,\nExported,2024-03-01,\n,,\n" + PLAIN,
    "separator hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "footer": PLAIN + "Total,,7.5\n",
    "joined files": PLAIN.replace("8,", "user,item,rating\n8,"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in PLAIN.split()),
    "whole floats": "user,item,rating\n3.0,2e+01,1.5\n3,1.000000000000000000e+01,4\n8.00,10,2\n",
    "other columns": 'text,item,rating,user\n"a,\n""b""",20,1.5,3\n,10,4,3\né,10,2,8\n',
    "json lines": "\n".join(json.dumps({"user": u, "item": i, "stars": r, "x": [{}]}) for u, i, r in ROWS),
    "json array": json.dumps([{"user": u, "item": i, "rating": r} for u, i, r in ROWS], indent=1),
}


@pytest.mark.parametrize("case", SAME)
def test_an_ordinary_file_reads_like_a_clean_one(read, case):
    data = read(SAME[case])
    assert rows(data) == ROWS
    assert data.kind == "ratings"


@pytest.mark.parametrize("name", ["a[1]*.csv", "it's.gz", "rating=9", "é ?.parquet"])
def test_the_name_of_a_file_means_nothing(read, name):
    assert rows(read(PLAIN, name)) == ROWS


def test_reads_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[PLAIN], daemon=True).start()
    assert rows(read_interactions(tmp_path / "pipe")) == ROWS


@pytest.mark.parametrize(
    ("content", "expected", "said"),
    [
        (PLAIN + "\n9,10,N/A\n9,20\n", ROWS, "2 rows without a rating left out, first on line 6"),
        (PLAIN + "NA,10,3\n", ROWS, "1 row without a user or an item left out, first on line 5"),
        (PLAIN + "3.0,30,1\n", [*ROWS[:2], (3, 30, 1), ROWS[2]], "reading '3.0' as 3"),
        ("user,item,rating\n1,1,2\n1,1,3\n", [(1, 1, 3)], "1 repeated pair; the latest is kept"),
        ("user,item\n1,1\n1,1\n", [(1, 1, 2)], "events are counted"),
        ("ann,tea\nann,pie\n", [("ann", "pie", 1), ("ann", "tea", 1)], "events are counted"),
        ("1,1,1700000000\n1,2,1700000001\n", [(1, 1, 1), (1, 2, 1)], "events are counted"),
        ("wer,was\nann,tea\n", [("ann", "tea", 1), ("wer", "was", 1)], "read as data and not as a header"),
        ("0,1,2\n5,6,3\n", [(0, 1, 2), (5, 6, 3)], "read as data and not as a header"),
        ("user,item,rating\n1,1,1\n1,1,1\n", [(1, 1, 2)], "all values are 1, so they are read as counts"),
        ("1,1,250\n1,1,3\n", [(1, 1, 253)], "read as counts"),
        ("user,item,plays\n1,1,2\n1,2,0\n", [(1, 1, 2)], "1 row with a count of 0 left out"),
        ("user,item,rating,date\n1,1,2,01/02/2024\n", [(1, 1, 2)], "The times are ignored"),
    ],
)
def test_says_what_it_changed(read, caplog, content, expected, said):
    assert rows(read(content)) == expected
    assert said in caplog.text


@pytest.mark.parametrize("odd", ["007", "+7", "7.5", "-0", "0x7", "1_0", "7e1", "9" * 19, "Zoë"])
def test_one_odd_id_far_down_keeps_all_ids_as_written(read, odd):
    content = "user,item,rating\n" + "".join(f"{user},1,3\n" for user in range(30_000)) + f"{odd},1,4\n"
    data = read(content.encode("cp1252"))
    assert set(data.user_ids) == {odd, *map(str, range(30_000))}


def test_null_is_a_name_among_names(read):
    assert read("user,item,rating\nann,1,2\nnull,1,3\nNA,1,4\n").user_ids.tolist() == ["NA", "ann", "null"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no interactions"),
        ("user,item,rating\n\n", "holds no interactions"),
        ("user,item,rating\n1,1,\n", "holds no interactions"),
        (
            'user,item,rating,text\n1,1,2,"a\nb"\n\n1,2,fine,c\n',
            "line 5, column 'rating': 'fine' is not a number",
        ),
        (PLAIN + "1,1,inf\n", "line 5"),
        (PLAIN + "1,1,4,5\n", "line 5 has 4 fields, not 3"),
        (PLAIN + '1,"1,4\n2,2,2\n', "line 5.*quote"),
        (PLAIN + '1,"1,4\n2,2",2\n', "line 5.*quote"),
        ('user,item,text\n1,1,"a\n2,2,b\n', "line 2.*quote"),
        (PLAIN + "1.23457E+12,1,4\n", "line 5, column 'user'.*rounded by a spreadsheet"),
        ("1,1396867869,214\n1,1396868049,215\n", "column 1 holds times where the items.*timestamp="),
        ("".join(f"{n},{n % 5 + 1},2005-09-06\n" for n in range(60)), "column 1 holds stars where the items"),
        ("1 2 3 4 5\n2 3 4 5 6\n", "layout='lists'"),
        ('{"user": 1, "items": [2, 3]}', "record 1.*is a list"),
        ('[{"user": 1, "item": 2}, 3]', "not a JSON object"),
        ("p,q,r\n1,2,3\n", "columns are 'p', 'q', 'r'.*user=, item= and rating="),
        ("0,1,2,3\n1,1,3,4\n", "no header.*user="),
        ("user,track_id,artist_id\n1,2,3\n", "'track_id' and 'artist_id' could each be the item.*item="),
        ("user,item,Bewertung\n1,2,3\n", "'Bewertung' holds ratings.*rating="),
        ('user,item,plays\n1,1,7\n1,2,"1,234"\n', "line 3.*decimal="),
        ("user;item;plays\n1;1;7\n1;2;1.234\n", "line 3.*decimal="),
        ("user,item,plays\n1,1,7\n1,2,13.883\n", "line 3.*decimal="),
        ('# export\n{"user": 1, "item": 2}\n', "cannot be read as JSON"),
        ("user,item,plays\n1,1,-7\n", "line 2.*negative"),
        ("user,item,rating,date\n1,1,2,01/02/2024\n1,1,3,02/01/2024\n", "line 2.*time_format="),
        ('{"user": 1, "item": 2}\n{"user": 1,\n', "cannot be read as JSON"),
        (b"PK\x03\x04rest", "ZIP archive or an Excel workbook"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], "Cannot read"),
        (b"PAR1 and no more", "Cannot read"),
        (bytes(range(256)), "is not text"),
        pytest.param("x" * 2_100_000, "longer than the limit", id="long first line"),
        pytest.param(
            PLAIN + BODY * 200 + "1,1," + "x" * 2_100_000, "longer than the limit", id="long later line"
        ),
    ],
)
def test_names_what_is_wrong(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(("name", "message"), [("absent.csv", "No such file"), (".", "is a folder")])
def test_names_a_wrong_path(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read_interactions(tmp_path / name)


def test_options_settle_what_is_unclear(read):
    assert rows(read("p,q,r\n1,2,3\n", user="Q", item=0, rating="r")) == [(2, 1, 3)]
    assert rows(read("p,q\nann,tea\n", user="p", item="q")) == [("ann", "tea", 1)]
    assert rows(read("0,1,2,3\n", user=1, item="2", rating=3)) == [(1, 2, 3)]
    assert rows(read(PLAIN, rating=False)) == [(user, item, 1) for user, item, _ in ROWS]
    assert rows(read("user,item,price\n1,2,3\n", kind="counts")) == [(1, 2, 1)]
    assert read("user,item,weight\n1,2,3\n").kind == "counts"
    assert read("user,item,weight\n1,2,3\n", kind="ratings").kind == "ratings"
    assert read("user;item;plays\n1;2;1.500\n", decimal=",").values == [1500]
    assert read("user;item;plays\n1;2;1.500\n", decimal=".").values == [1.5]
    assert read("user,item,date\n1,2,02/01/1970\n", time_format="%d/%m/%Y").timestamps == [86400]
    with pytest.raises(InputError, match="no column 'who'"):
        read(PLAIN, user="who")


@pytest.mark.parametrize(
    "spelling",
    ["1710511200", "1710511200.25", "2024-03-15 14:00:00", "2024-03-15T14:00:00.000Z",
     "2024-03-15T16:00:00+02:00",
     "2024/03/15 14:00", "15.03.2024 14:00", "15/03/24 14:00:00", "3/15/2024 2:00 PM",
     "15-Mar-2024 14:00", '"March 15, 2024 2:00:00 PM"', '"Fri, 15 Mar 2024 14:00:00 GMT"',
     "Fri Mar 15 07:00:00 -0700 2024", "Fri Mar 15 2024 16:00:00 GMT+0200", "2024-03-15 14:00:00 UTC"],
)  # fmt: skip
def test_reads_times_in_their_usual_spellings(read, spelling):
    assert read(f"user,item,rating,time\n1,1,2,{spelling}\n").timestamps.tolist() == [1710511200]


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("02/01/2024", "13/12/2023"),
        ("2024-01-01 00:00:00.9", "2024-01-01 00:00:00.1"),
        ("10", "9"),
        ("5", ""),
    ],
)
def test_the_latest_rating_wins_wherever_it_stands(read, later, earlier):
    assert rows(read(f"user,item,rating,time\n1,1,5,{later}\n1,1,2,{earlier}\n")) == [(1, 1, 5)]


@pytest.mark.parametrize(
    "times",
    [
        ["May 2024"],
        ["14:00"],
        ["13/01/2024", "01/13/2024"],
        ["2024-02-30"],
        ["2024-03-15 14:00 IST"],
        ["5", "6", "x"],
    ],
)
def test_a_time_is_never_guessed(read, times):
    data = read("user,item,time\n" + "".join(f"1,{item},{time}\n" for item, time in enumerate(times)))
    assert data.timestamps is None and "is not a time" in data.log.fault


def test_an_empty_column_of_times_leaves_the_order_to_the_rows(read):
    assert read("user,item,time\n1,6,\n1,5,\n").events.positions.tolist() == [1, 0]


@pytest.mark.parametrize(
    "content", ["8\n3\n", "user,\n8,\n3,\n", "My list\n\nuser\n8\n3\n", "n,user\n0,8\n1,3"]
)
def test_reads_a_list_of_ids(tmp_path, content):
    (tmp_path / "users").write_text(content)
    assert user_list(np.array([3, 5, 8]), [str(tmp_path / "users")]).tolist() == [8, 3]


def test_json_keys_and_types_may_first_appear_far_down(read):
    records = [{"user": user, "item": 1} for user in range(5000)] + [{"user": 2**70, "item": "2", "stars": 3}]
    assert rows(read("\n".join(map(json.dumps, records)))) == [(str(2**70), 2, 3)]


def test_reading_imports_neither_torch_nor_duckdb(tmp_path):
    (tmp_path / "a.csv").write_text("user,item,date\n1,2,15 Mar 2024\n")
    code = "import sys, cfrec_fast as cf; sys.modules.update(torch=None, duckdb=None); "
    code += "print(cf.read_interactions(sys.argv[1]).timestamps)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.csv"]) == b"[1710460800]\n"


WORDS = st.text("abé;,|\t \"'0", max_size=5).map(lambda text: f"x{text}y")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from([WORDS, st.integers(-(2**63), 2**63 - 1), st.integers(0, 9)]).flatmap(
        lambda ids: st.dictionaries(
            st.tuples(ids, ids), st.integers(-10, 10).map(lambda n: n / 4), min_size=1
        )
    ),
    st.permutations(range(3)),
    st.sampled_from(",;|\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_what_the_csv_module_writes(tmp_path_factory, ratings, order, separator, encoding, quoting):
    expected = sorted((*pair, value) for pair, value in ratings.items())
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows([row[at] for at in order] for row in [("user", "item", "rating"), *expected[::-1]])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert rows(read_interactions(path)) == expected


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.sampled_from(list(SAME)), st.integers(0, 99), st.integers(0, 9), st.text('\n\r\0,;"{ 1e.é', max_size=4)
)
def test_a_damaged_file_is_read_or_refused_clearly(tmp_path_factory, case, at, cut, junk):
    content = SAME[case].encode() if isinstance(SAME[case], str) else SAME[case]
    at %= len(content)
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(content[:at] + junk.encode() + content[at + cut :])
    try:
        data = read_interactions(path)
    except InputError as error:
        assert "damaged" in str(error)
    else:
        assert len(data) > 0 and np.isfinite(data.values).all()


@needs_shared
@pytest.mark.parametrize(
    ("ratings", "items", "size", "kind", "item", "title"),
    [
        ("ml-100k/u.data", "u.item", 100_000, "ratings", 543, "Misérables, Les (1995)"),
        ("ml-1m/ratings.tsv.gz", "items.tsv", 1_000_209, "ratings", 2, "Jumanji (1995)"),
        (
            "ml-latest-small/ratings.csv",
            "movies.csv",
            100_836,
            "ratings",
            11,
            "American President, The (1995)",
        ),
        ("yelp-core40/ratings.txt", "items.txt", 100_409, "ratings", 250, "250 (American (New), Breweries"),
        ("lastfm-2k/user_artists.dat", "artists.dat", 92_834, "counts", 2, "Diary of Dreams"),
    ],
)
def test_reads_the_public_data_sets(ratings, items, size, kind, item, title):
    path = SHARED / "data" / ratings
    data = read_interactions(path, items=path.with_name(items))
    assert (len(data), data.kind) == (size, kind)
    assert data.title(item).startswith(title)
