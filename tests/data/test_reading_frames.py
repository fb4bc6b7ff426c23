from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from cfrec_fast import read_interactions
from cfrec_fast.errors import InputError

pd = pytest.importorskip("pandas")

COLUMNS = {"userId": ["b", "a", "a"], "movieId": [10, 20, 10], "rating": [2, 1.5, 4]}
ROWS = [("a", 10, 4), ("a", 20, 1.5), ("b", 10, 2)]


def rows(source, **options):
    return [tuple(row.values()) for row in read_interactions(source, **options).to_arrow().to_pylist()]


FRAMES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas categories": lambda: pd.DataFrame(COLUMNS).astype("category"),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object).assign(extra=[object(), 1, "x"]),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas float IDs": lambda: pd.DataFrame(COLUMNS).astype({"movieId": float}),
    "pandas index": lambda: pd.DataFrame(COLUMNS).set_index(["userId", "movieId"]),
    "pandas columns named like methods": lambda: pd.DataFrame(COLUMNS).assign(collect="a", tocoo="b"),
    "pandas decimals": lambda: pd.DataFrame(COLUMNS).assign(
        movieId=[Decimal(10), Decimal("20.0"), Decimal(10)]
    ),
    "pandas series": lambda: pd.DataFrame(COLUMNS).set_index(["userId", "movieId"])["rating"],
    "pandas without names": lambda: pd.DataFrame(ROWS, index=[5, 3, 4]),
    "polars": lambda: pytest.importorskip("polars").DataFrame(COLUMNS, strict=False),
    "polars categories": lambda: FRAMES["polars"]().cast(
        {"userId": pytest.importorskip("polars").Categorical}
    ),
    "polars lazy": lambda: FRAMES["polars"]().lazy(),
    "arrow": lambda: pa.concat_tables([pa.table(COLUMNS)[:1], pa.table(COLUMNS)[1:]]),
    "dict": lambda: COLUMNS,
    "records": lambda: pa.table(COLUMNS).to_pylist(),
    "tuples": lambda: ROWS,
}


@pytest.mark.parametrize("case", FRAMES)
def test_every_kind_of_frame_gives_the_same(case):
    assert rows(FRAMES[case]()) == ROWS


def test_reads_parquet_files_and_folders(tmp_path):
    pq.write_table(pa.table(COLUMNS)[:2], tmp_path / "a.parquet")
    pq.write_table(pa.table(COLUMNS)[2:], tmp_path / "b.parquet")
    assert rows(tmp_path / "a.parquet") == ROWS[1:]
    assert rows(tmp_path) == ROWS


def test_reads_hive_partitions_and_parts_of_differing_types(tmp_path):
    for part, item, rating in ("user=7/a", "x", 2), ("user=07/a", "y", 1.5):
        (path := tmp_path / f"{part}.parquet").parent.mkdir()
        pq.write_table(pa.table({"item": [item], "rating": [rating]}), path)
    (tmp_path / "_SUCCESS").touch()
    assert rows(tmp_path) == [("07", "y", 1.5), ("7", "x", 2)]


def test_uuids_become_their_text(tmp_path):
    frame = pd.DataFrame({"user": [UUID(int=5)], "item": [1], "rating": [3]})
    pq.write_table(
        pa.table({"user": pa.array([UUID(int=5).bytes], pa.uuid()), "item": [1], "rating": [3]}),
        tmp_path / "a.parquet",
    )
    assert rows(frame) == rows(tmp_path / "a.parquet") == [(str(UUID(int=5)), 1, 3)]
    assert read_interactions(frame).history(UUID(int=5)).tolist() == [1]


def test_text_in_a_frame_stays_text():
    assert rows({"user": ["7"], "item": [" 7.0"], "rating": [3]}) == [("7", " 7.0", 3)]


def test_leaves_out_missing_values_with_a_note(caplog):
    frame = pd.DataFrame({"user": [1, None, 3, 4], "item": ["a", "b", None, "d"], "rating": [1, 2, 3, None]})
    assert rows(frame) == [(1, "a", 1)]
    assert "2 rows without a user or an item left out, first on row 2" in caplog.text
    assert "1 row without a rating left out, first on row 4" in caplog.text


def test_datetimes_become_seconds():
    when = [datetime.fromtimestamp(seconds, UTC) for seconds in (200, 100)]
    data = read_interactions(pd.DataFrame({"user": 1, "item": 1, "rating": [5, 2], "date": when}))
    assert (data.values.tolist(), data.timestamps.tolist()) == ([5], [200])


@pytest.mark.parametrize("make", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_array])
def test_a_sparse_matrix_keeps_its_shape(make):
    matrix = make(np.array([[0, 0, 0], [4, 2, 0]]))
    data = read_interactions(matrix)
    assert rows(data) == [(1, 0, 4), (1, 1, 2)]
    assert (data.n_users, data.n_items, data.kind) == (2, 3, "ratings")
    assert read_interactions(matrix > 0).kind == read_interactions(matrix, kind="counts").kind == "counts"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "Cannot read this NoneType"),
        ([], "no interactions"),
        (sparse.csr_array((2, 2)), "no interactions"),
        ([(1, 2, 3), (1, 2)], "equal length"),
        ({"user": [2.0**60], "item": [1]}, "rounded"),
        ({"user": [[1]], "item": [1]}, "whole numbers or text"),
        ({"user": [1], "item": [1], "rating": [[1]]}, "not a number"),
    ],
)
def test_refuses_what_is_no_table_of_interactions(source, message):
    with pytest.raises(InputError, match=message):
        read_interactions(source)
