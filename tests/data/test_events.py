import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfrec_fast as cf
from cfrec_fast.errors import InputError, ModelFileError

EVENTS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(8, 12), st.integers(0, 4)), min_size=1, max_size=25
)


def sequences(data):
    offsets, positions = data.events
    items = np.split(data.item_ids[data.items[positions]], offsets[1:])[:-1]
    return {user: own.tolist() for user, own in zip(data.user_ids.tolist(), items, strict=True) if len(own)}


def in_order(events):
    expected = {}
    for user, item, _ in sorted(events, key=lambda event: event[2]):
        expected.setdefault(user, []).append(item)
    return expected


@settings(derandomize=True, deadline=None, max_examples=60)
@given(EVENTS, st.booleans(), st.sampled_from(["ratings", "counts"]))
def test_order_and_repeats_survive_everything(events, timed, kind):
    events = [(user, item, time * timed) for user, item, time in events]
    users, items, times = zip(*events, strict=True)
    data = cf.Interactions.from_arrays(users, items, timestamps=times if timed else None, kind=kind)
    for same in pickle.loads(pickle.dumps(data)), cf.Interactions.from_stored(*data.to_arrays()), data:
        assert sequences(same) == in_order(events)

    even = data.select(data.item_ids[data.items] % 2 == 0)
    for same in even, even.compact(), cf.Interactions.from_stored(*even.to_arrays()):
        assert sequences(same) == in_order(event for event in events if event[1] % 2 == 0)
    assert sequences(data.of_users(users[:2])) == in_order(one for one in events if one[0] in users[:2])

    as_text = data.with_items_of(cf.Interactions.from_arrays([0] * 6, list(map(str, range(7, 13)))))
    as_text = cf.Interactions.from_stored(*as_text.to_arrays())
    assert sequences(as_text) == in_order((user, str(item), time) for user, item, time in events)


def test_fractions_of_a_second_decide(tmp_path):
    (path := tmp_path / "clicks.csv").write_text("user,item,time\n1,5,100.75\n1,6,100.25\n1,7,99.5\n")
    assert sequences(cf.read_interactions(path)) == {1: [7, 6, 5]}


@pytest.mark.parametrize("times", [[100.75, 100.25, 99.5], np.array([100750, 100250, 99500], "M8[ms]")])
def test_fractions_decide_in_arrays_too(times):
    data = cf.Interactions.from_arrays([1, 1, 1], [5, 6, 7], timestamps=times)
    assert sequences(data) == {1: [7, 6, 5]} and data.timestamps.tolist() == [100, 100, 99]


WALKS = {1: [9, 3, 9, 4], 2: [5], 0: [4, 3]}
LAYOUTS = {
    "a line for each user": "1 9 3 9 4\n2 5 \n3\n0 4 3\n",
    "with a header and commas": "user\titems\r\n1\t9,3,9,4\r\n2\t5\r\n0\t4,3\r\n",
    "a pair on each line": "1 9\n0 4\n1 3\n1 9\n2 5\n0 3\n1 4\n",
    "short rows": "user,item,note\n1,9\n0,4,a\n1,3,b\n1,9\n2,5,c\n0,3\n1,4,d\n",
    "RecBole": "user_id:token\titem_id:token\ttimestamp:float\n"
    "1\t4\t8.5\n1\t9\t1.0\n1\t9\t8.25\n1\t3\t2.0\n2\t5\t1.0\n0\t4\t7.0\n0\t3\t7.0\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_order_and_repeats_survive_reading_and_splitting(tmp_path, layout):
    (tmp_path / "walks").write_bytes(LAYOUTS[layout].encode())
    data = cf.read_interactions(tmp_path / "walks")
    assert sequences(data) == WALKS
    splits = [cf.random_split] + [cf.temporal_split] * (data.timestamps is not None)
    for part in (part for split in splits for part in split(data, 0.5)):
        for user, walk in sequences(cf.Interactions.from_stored(*part.to_arrays())).items():
            assert walk == [item for item in WALKS[user] if item in part.history(user)]


def test_the_layout_can_be_named(tmp_path):
    (path := tmp_path / "walks").write_text("ann tea pie\nbob pie tea\n")
    assert sequences(cf.read_interactions(path, layout="lists")) == {
        "ann": ["tea", "pie"],
        "bob": ["pie", "tea"],
    }


def test_the_model_file_keeps_the_order_or_why_it_is_unknown(tmp_path):
    def stored(content):
        (tmp_path / "walks").write_text(content)
        data = cf.read_interactions(tmp_path / "walks")
        cf.ImplicitMF(dim=2).fit(data).save(tmp_path / "model")
        return cf.load(tmp_path / "model").data

    assert sequences(stored(LAYOUTS["RecBole"])) == WALKS
    unread = stored(LAYOUTS["RecBole"].replace("8.25", "soon"))
    for use in sequences, cf.temporal_split:
        with pytest.raises(InputError, match=r"line 4.*'soon' is not a time"):
            use(unread)


def test_unread_times_are_an_error_only_for_who_needs_the_order(tmp_path):
    (path := tmp_path / "clicks.csv").write_text("user,item,time\n1,6,today\n1,5,yesterday\n")
    data = cf.Interactions.from_stored(*cf.read_interactions(path).to_arrays())
    with pytest.raises(InputError, match=r"line 2.*'today' is not a time"):
        sequences(data.select([True, False]))
    assert sequences(cf.read_interactions(path, timestamp=False)) == {1: [6, 5]}


@pytest.mark.parametrize("name", ["repeats", "rows", "times"])
def test_refuses_a_damaged_log(name):
    arrays, about = cf.Interactions.from_arrays([1, 1, 1], [6, 5, 6], timestamps=[1, 2, 3]).to_arrays()
    arrays[f"events.{name}"] = arrays[f"events.{name}"][1:]
    with pytest.raises(ModelFileError, match="damaged"):
        cf.Interactions.from_stored(arrays, about)
