from pathlib import Path

import numpy as np
import pytest

from cfrec_fast import Interactions, read_interactions
from cfrec_fast.data.readers.features import read_item_features, read_user_features
from cfrec_fast.errors import InputError

DATA = Interactions.from_arrays([1, 1, 2], [10, 20, 30], [1, 2, 3])
PUBLIC = Path(__file__).parents[3] / "shared/data"


@pytest.mark.parametrize(
    "content",
    [
        "movieId,title,genres\n20,B,Drama\n10,A,Comedy|Drama\n30,C,(no genres listed)\n40,D,War\n",
        "item,tags\n10,\"['Drama', 'Comedy']\"\n20,['Drama']\n30,[]\n",
        "20::B::Drama\n10::A::Comedy|Drama\n",
        "10\tComedy\n20\tDrama\n10\tDrama\n10\tDrama\n",
        "item,title,Drama,Comedy\n20,B,1,0\n10,A,1,1\n30,C,0,0\n",
        '{"business_id": 10, "categories": "Drama, Comedy"}\n{"business_id": 20, "categories": "Drama"}\n',
        '{"item": 10, "tags": ["Drama", "Comedy"]}\n{"item": 20, "tags": ["Drama"]}\n{"item": 30}\n',
    ],
)
def test_every_layout_gives_the_same_matrix(tmp_path, caplog, content):
    (tmp_path / "items").write_text(content)
    matrix, names = read_item_features(tmp_path / "items", DATA)
    assert names == ["Comedy", "Drama"]
    assert matrix.toarray().tolist() == [[1, 1], [0, 1], [0, 0]] and matrix.dtype == np.float32
    assert "no features for 1 item" in caplog.text


def test_chosen_columns_of_users():
    users = {"user": [2, 1], "age": [30, 20], "job": ["cook", "cook"], "zip": ["a", "b"]}
    with pytest.raises(InputError, match="columns="):
        read_user_features(users, DATA)
    matrix, names = read_user_features(users, DATA, columns=["age", "job"])
    assert names == ["age=20", "age=30", "job=cook"]
    assert matrix.toarray().tolist() == [[1, 0, 1], [0, 1, 1]]


def test_titles_are_not_taken_for_features():
    with pytest.raises(InputError, match="columns="):
        read_item_features([(10, "A"), (20, "B")], DATA)


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public data in ../shared")
@pytest.mark.parametrize(
    ("ratings", "items", "item", "count", "one"),
    [
        ("ml-100k/u.data", "u.item", 1, 3, "column 8"),
        ("ml-1m/ratings.tsv.gz", "items.tsv", 1, 3, "Children's"),
        ("ml-latest-small/ratings.csv", "movies.csv", 1, 5, "Fantasy"),
        ("yelp-core40/ratings.txt", "items.txt", 34, None, "Breakfast & Brunch"),
    ],
)
def test_reads_the_public_data_sets(ratings, items, item, count, one):
    data = read_interactions(PUBLIC / ratings)
    matrix, names = read_item_features((PUBLIC / ratings).with_name(items), data)
    found = [names[place] for place in matrix[data.item_rows([item])].indices]
    assert one in found and count in (None, len(found))
    assert matrix.shape[0] == data.n_items
