import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

from cfrec_fast.data.generator import generate
from cfrec_fast.errors import InputError


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 40), st.integers(1, 60), st.floats(0, 1))
def test_any_size_gives_exactly_that_many_distinct_pairs(users, items, density):
    ratings = max(1, round(users * items * density))
    data = generate(users, items, ratings)
    assert (data.n_users, data.n_items) == (users, items)
    assert len(set(zip(data.users, data.items, strict=True))) == len(data) == ratings
    assert set(data.values) <= set(np.arange(1, 11) / 2)


def test_the_seed_decides_the_data():
    assert generate(seed=3).to_arrow() == generate(seed=3).to_arrow()
    assert generate(seed=3).to_arrow() != generate(seed=4).to_arrow()


def test_has_long_tails_in_no_particular_order():
    data = generate(6_000, 20_000, 925_000)
    lengths, popularity = np.diff(data.offsets), np.bincount(data.items, minlength=data.n_items)
    assert lengths.min() == 20 and 60 <= np.median(lengths) <= 80 and lengths.max() > 3000
    assert 0.35 < popularity.max() / data.n_users < 0.65 and np.median(popularity) < 10
    for counts in lengths, popularity:
        assert abs(np.corrcoef(counts, np.arange(len(counts)))[0, 1]) < 0.05
    assert len({data.title(item) for item in data.item_ids}) == data.n_items


def test_tastes_predict_what_biases_leave_over():
    data = generate()
    train = np.random.default_rng(0).random(len(data)) < 0.9
    left = data.values - data.values.mean()
    for rows in data.items, data.users:
        sums, counts = (np.bincount(rows, weights) for weights in (left * train, train))
        left = left - (sums / (counts + 5))[rows]
    u, s, vt = svds(
        csr_array((left * train, data.items, data.offsets)), k=4, v0=np.ones(min(data.n_users, data.n_items))
    )
    assert np.corrcoef((u * s @ vt)[data.users, data.items][~train], left[~train])[0, 1] > 0.25


def test_refuses_more_ratings_than_pairs():
    with pytest.raises(InputError, match="allow 1 to 6 ratings"):
        generate(2, 3, 7)
