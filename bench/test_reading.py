"""Reading a ratings file shaped like ML-25M's, against pandas parsing it and nothing more."""

import numpy as np
import pyarrow.csv
import pytest

import cfrec_fast as cf
from measure import speedup, timed
from workloads import dataset


def test_reading(ours, report, tmp_path):
    pandas = pytest.importorskip("pandas")
    data = dataset("like ML-25M")
    times = np.random.default_rng(0).integers(800_000_000, 1_600_000_000, len(data))
    table = data.to_arrow().append_column("timestamp", [times])
    path = tmp_path / "ratings.csv"
    try:
        pyarrow.csv.write_csv(table, path)
        del table
        seconds, read = ours(lambda: cf.read_interactions(path))
        peer_seconds = timed(lambda: pandas.read_csv(path)).seconds
    finally:
        path.unlink(missing_ok=True)  # pytest would keep its 600 MB
    assert np.array_equal(read.item_ids[read.items], data.item_ids[data.items])
    assert np.array_equal(read.values, data.values) and np.array_equal(read.timestamps, times)
    check = f"read_interactions, CSV like ML-25M: against read_csv of pandas {pandas.__version__}"
    report(speedup(check, seconds, peer_seconds, 1 / 2))
