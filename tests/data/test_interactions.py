import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfrec_fast.data import ids
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError, ModelFileError

ID_KINDS = [st.integers(0, 9), st.integers(-(2**63), 2**63 - 1), st.text("ab0é漢 ", max_size=3)]


@st.composite
def events(draw):
    users, items = (draw(st.lists(draw(st.sampled_from(ID_KINDS)), min_size=1, max_size=6)) for _ in "ui")
    row = st.tuples(st.sampled_from(users), st.sampled_from(items), st.integers(0, 5), st.integers(0, 3))
    return draw(st.lists(row, min_size=1, max_size=30))


def rows(data):
    return [tuple(row.values()) for row in data.to_arrow().to_pylist()]


@pytest.fixture
def data():
    return Interactions.from_arrays([7, 42, 7], ["b", "a", "10"], [1, 2, 3], titles={"a": "Amélie", "z": "Z"})


@settings(derandomize=True, deadline=None)
@given(events(), st.sampled_from(["ratings", "counts"]))
def test_agrees_with_a_dictionary_and_survives_storing(events, kind):
    expected = {}
    for user, item, value, _ in sorted(events, key=lambda event: event[3]):
        expected[user, item] = value + (expected.get((user, item), 0) if kind == "counts" else 0)
    users, items, values, times = zip(*events, strict=True)
    built = Interactions.from_arrays(users, items, values, timestamps=times, kind=kind)
    for data in built, Interactions.from_stored(*built.to_arrays()):
        assert rows(data) == sorted((*pair, value) for pair, value in expected.items())
        assert data.kind == kind
        assert data.user_ids[data.user_rows(users)].tolist() == list(users)
        assert data.history(users[0]).tolist() == sorted(i for u, i in expected if u == users[0])


@pytest.mark.parametrize(
    "ids",
    [[42, 7], ["42", 7], np.array([42, 7], np.uint8), np.array(["42", "7"]), [42.0, 7.0], iter([42, 7]),
     pa.chunked_array([["42"], ["7"]]), pa.array([42, 7]).dictionary_encode()],
)  # fmt: skip
def test_finds_ids_however_they_are_given(data, ids):
    found = data.user_rows(ids)
    assert found.tolist() == [1, 0]
    assert found.dtype == np.int64


def test_a_number_finds_text(data):
    assert data.item_rows([10]).tolist() == [0]
    assert data.item_rows([]).tolist() == []


@pytest.mark.parametrize("unknown", [8, "042", "x", 2**70])
def test_names_unknown_ids(data, unknown):
    with pytest.raises(InputError, match=f"Unknown user '?{unknown}"):
        data.user_rows([unknown])


def test_a_longer_id_does_not_find_its_prefix(data):
    with pytest.raises(InputError, match="'100'"):
        data.item_rows(["a", "100"])


def test_titles_fall_back_to_the_id(data):
    data = Interactions.from_stored(*data.to_arrays())
    assert [data.title(item) for item in ("a", "b", "new")] == ["Amélie", "b", "new"]


def test_users_and_items_without_interactions_keep_their_rows():
    data = Interactions.from_arrays([2, 4], [9, 9], [1, 2], user_ids=[4, 3, 2, 1], item_ids=[9, 5])
    assert data.offsets.tolist() == [0, 0, 1, 1, 2]
    assert data.items.tolist() == [1, 1]
    assert data.select([False, True]).offsets.tolist() == [0, 0, 0, 0, 1]
    assert len(Interactions.from_stored(*data.select([False, False]).to_arrays())) == 0


def test_does_not_share_the_callers_array():
    values = np.ones(2, np.float32)
    data = Interactions.from_arrays([1, 2], [1, 1], values)
    values[0] = 5
    assert data.values.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (([1, 2], [1], [1, 1]), "2 users but 1 items"),
        (([1, 2], [1, 1], [1, np.nan]), "position 1 is nan"),
        (([1, 2], [1, 1], [1, 1e60]), "finite"),
        (([1, 2], [1, 1], [1, "good"]), "must be numbers"),
        (([1, None], [1, 1], [1, 1]), "user ID at position 1 is missing"),
        (([1, 2], [1, 1.5], [1, 1]), "whole numbers or text"),
        (([1], ["x" * 600], [1]), "ID length is 600"),
        ((np.zeros(1_000_001, int), np.arange(1_000_001)), "history is 1,000,001"),
    ],
)
def test_refuses_bad_arrays(arrays, message):
    with pytest.raises(InputError, match=message):
        Interactions.from_arrays(*arrays)


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("items", np.int32([0, 3, 1])),
        ("items", np.int32([2, 0, 1])),
        ("items", np.int64([0, 2, 1])),
        ("offsets", np.int64([0, 4, 3])),
        ("values", np.float32([1, np.inf, 1])),
        ("user_ids", np.int64([7, 7])),
        ("titles.offsets", np.int64([0, 0, 900, 900])),
        ("item_ids.utf8", np.uint8([255] * 4)),
        ("values", None),
    ],
)
def test_refuses_damaged_arrays(data, name, array):
    arrays, metadata = data.to_arrays()
    arrays[name] = array
    with pytest.raises(ModelFileError, match="damaged"):
        Interactions.from_stored({key: value for key, value in arrays.items() if value is not None}, metadata)


def test_deleting_some_interactions_of_one_user():
    data = Interactions.from_arrays(["a", "a", "b", "a"], [7, 8, 7, 9], [1, 2, 3, 4]).without("a", [7, 9])
    assert (data.history("a").tolist(), data.history("b").tolist()) == ([8], [7])
    assert (data.values.tolist(), data.item_ids.tolist()) == ([2, 3], [7, 8, 9])


@pytest.mark.parametrize("count", [1, 7, 3_000])
@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, list, tuple])
def test_ids_are_found_alike_in_every_form(count, kind, form):
    rng = np.random.default_rng(count)
    known = np.unique(rng.integers(5, 2_000, 900).astype(kind))
    row_of = {str(each): row for row, each in enumerate(known)}
    for given_kind in (int, str):
        wanted = rng.integers(0, 20_000, count) // rng.choice([1, 10], count)
        found = ids.find(known, form(wanted.astype(given_kind)), "item")
        assert found.tolist() == [row_of.get(str(each), -1) for each in wanted]
