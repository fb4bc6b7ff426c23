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
