from dataclasses import replace

import numpy as np
import pytest

from cfrec_fast import Interactions, generate
from cfrec_fast.data.splits import random_split, temporal_split
from cfrec_fast.errors import InputError


@pytest.fixture(scope="module")
def data():
    data = generate(200, 100, 1500)
    return replace(data, timestamps=np.random.default_rng(0).integers(20, size=len(data)))


def rows(data):
    return list(zip(data.users, data.items, data.values, data.timestamps, strict=True))


@pytest.mark.parametrize("split", [random_split, temporal_split])
def test_the_parts_make_the_whole_and_follow_the_seed(data, split):
    train, test = split(data, 0.5, seed=1)
    assert sorted(rows(train) + rows(test)) == rows(data)
    assert np.array_equal(test.item_ids, data.item_ids) and np.diff(train.offsets).min() >= 1
    assert rows(test) == rows(split(data, 0.5, seed=1)[1]) != rows(split(data, 0.5, seed=2)[1])


def test_a_random_split_has_the_size_asked_for(data):
    assert len(random_split(data, 0.1)[1]) == 150


def test_each_users_latest_rows_are_held_out(data):
    train, test = temporal_split(data, 0.25)
    assert np.array_equal(np.diff(test.offsets), np.diff(data.offsets) // 4)
    assert np.all(test.timestamps >= np.maximum.reduceat(train.timestamps, train.offsets[:-1])[test.users])


def test_one_moment_can_split_everybody(data):
    train, test = temporal_split(data, 0.1, per_user=False)
    assert len(test) == 150 and train.timestamps.max() <= test.timestamps.min()


def test_refuses_what_cannot_be_split(data):
    with pytest.raises(InputError, match="between 0 and 1"):
        random_split(data, 20)
    with pytest.raises(InputError, match="no timestamps"):
        temporal_split(generate(5, 5))
    with pytest.raises(InputError, match="too short"):
        random_split(Interactions.from_arrays([1, 2], [1, 1]))
