import hashlib
import json
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from cfrec_fast import Interactions, datasets, progress, read_interactions
from cfrec_fast.errors import CfrecError, InputError

pytest.importorskip("pooch")

PUBLIC = Path(__file__).parents[3] / "shared/data"


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    """A small ml-1m.zip on a loopback server, which stands in for GroupLens in every test."""
    path = tmp_path / "ml-1m.zip"
    with ZipFile(path, "w") as zipped:
        zipped.writestr("ml-1m/ratings.dat", "1::5::4::978300760\n2::6::3::978300761\n")
        zipped.writestr(
            "ml-1m/movies.dat", "5::Été (1999)::Drama\n6::Fog (1980)::Drama|War\n".encode("latin-1")
        )
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(datasets, "MOVIELENS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setitem(datasets.MOVIELENS_MD5, "ml-1m", hashlib.md5(path.read_bytes()).hexdigest())
        monkeypatch.setenv("CFREC_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield path
        server.shutdown()


def test_downloads_once_and_reports_progress(archive):
    reports = []
    with progress.listen(lambda *report: reports.append(report)):
        assert datasets.movielens("ml-1m").title(5) == "Été (1999)"
    assert reports[-1] == ("Downloading ml-1m", archive.stat().st_size, archive.stat().st_size)
    archive.unlink()
    assert datasets.movielens_genres("ml-1m", datasets.movielens("ml-1m")).names == ["Drama", "War"]


def test_a_damaged_cache_is_fetched_again(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/ml-1m.zip").write_text("half")
    assert len(datasets.movielens("ml-1m", cache=tmp_path / "own")) == 2


def test_a_failed_download_leaves_nothing(archive, tmp_path):
    archive.write_text("something else")
    with pytest.raises(CfrecError, match="wrong checksum"):
        datasets.movielens("ml-1m")
    with pytest.raises(CfrecError, match=r"Cannot download.*404"):
        datasets.movielens("ml-25m")
    assert not list((tmp_path / "cache").iterdir())


def test_reads_a_local_archive_or_folder(archive, tmp_path):
    ZipFile(archive).extractall(tmp_path)
    assert len(datasets.movielens(archive)) == len(datasets.movielens(tmp_path / "ml-1m")) == 2
    for wrong, message in (
        (tmp_path, "no MovieLens ratings"),
        ("ml-2m", "ml-100k"),
        (__file__, "Cannot unpack"),
    ):
        with pytest.raises(InputError, match=message):
            datasets.movielens(wrong)


def test_the_movielens_filter_drops_thin_users_and_the_latest_of_each_kind():
    items = np.tile(np.arange(24), 2)
    values = np.r_[[3] * 14, [2] * 10, [5] * 15, [1] * 9]
    data = Interactions.from_arrays([7] * 24 + [8] * 24, items, values, timestamps=-items, titles={2: "Two"})
    subset = datasets.paper_movielens(data)
    assert subset.user_ids.tolist() == [7] and subset.title(2) == "Two"
    assert subset.history(7).tolist() == subset.item_ids.tolist() == [*range(2, 14), *range(16, 24)]


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public data in ../shared")
def test_the_movielens_filter_contains_the_original_subset():
    ours, original = (
        datasets.paper_movielens(PUBLIC / "ml-100k"),
        read_interactions(PUBLIC / "ml-100k-accent/ratings.tsv"),
    )
    assert (len(ours), ours.n_users) == (61_073, original.n_users)
    ours, original = (
        Counter(zip(data.timestamps, data.values >= 3, strict=True)) for data in (ours, original)
    )
    assert (original - ours).total() < 20


def test_the_yelp_filter_intersects_the_busiest_users_and_businesses(tmp_path):
    reviews = [
        {
            "review_id": "r",
            "user_id": user,
            "business_id": place,
            "stars": 4.0,
            "useful": 0,
            "date": "2019-05-01",
        }
        for user, place in ["ax", "ay", "az", "bx", "bw", "cy", "dx"]
    ]
    businesses = [{"business_id": place, "name": place.upper(), "stars": 3.5} for place in "wxyz"]
    for name, records in ("review.json", reviews), ("business.json", businesses):
        (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
    data = datasets.paper_yelp(tmp_path / "review.json", tmp_path / "business.json", users=2, items=2)
    assert {user: [data.title(item) for item in data.history(user)] for user in data.user_ids} == {
        "a": ["X", "Y"],
        "b": ["X"],
    }
