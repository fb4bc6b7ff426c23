"""One user's trouble gets a status and never stops the batch."""

import numpy as np
import pytest

import cfrec_fast as cf
from oracle_cases import Shape, answers_of, fitted, model_of, random_data, random_model, random_weights

METHODS = pytest.mark.parametrize("method", ["refit", "accent", "fia"])
HEADS = pytest.mark.parametrize("hidden", [None, (6, 3)])


@METHODS
@HEADS
def test_too_little_history_or_catalogue(method, hidden, device):
    model = random_model(Shape(4, hidden, lengths=(0, 1, 30, 29, 28, 12), items=30))
    empty, single, seen_all, one_left, two_left, ordinary = cf.Explainer(
        model, method, device=device
    ).explain()
    assert (empty.status, single.status) == ("no_history", "none")
    assert (seen_all.status, seen_all.item) == ("no_candidates", None)
    assert one_left.status in ("none", "no_candidates")
    for one in (empty, single, seen_all, one_left):
        assert (one.removed, one.replacement) == ([], None)
    for one in (two_left, ordinary):
        assert one.status in ("found", "weak", "none")
        assert not {one.item, one.replacement} & set(model.data.history(one.user))


@METHODS
@HEADS
def test_overflow_fails_one_user_only(method, hidden, device):
    shape = Shape(4, hidden, lengths=(9, 9, 9), items=400, seed=3)
    data, weights = random_data(shape), random_weights(shape)
    weights["user" if hidden is None else "user_gmf"][1] = 3e38
    why = cf.Explainer(model_of(data, weights), method, device=device).explain()
    assert (why[1].status, why[1].removed, why[1].replacement) == ("failed", [], None)
    assert why[0].status != "failed" != why[2].status


@METHODS
def test_nothing_removable(method, device):
    why = cf.Explainer(fitted("MF"), method, device=device).explain(removable=lambda rating: rating > 9)
    assert why.summary().statuses == {"none": len(why)}


@METHODS
def test_max_size(method, device):
    small, large = (cf.Explainer(fitted("MF"), method, max_size=n, device=device).explain() for n in (1, 50))
    assert small.sizes.max() == 1 < large.sizes.max()
    assert small.summary().statuses["none"] > large.summary().statuses.get("none", 0)


def test_sets_within_the_margin_are_weak(device):
    why = cf.Explainer(fitted("MF"), margin=1e4, max_size=5, device=device).explain()
    assert set(why.summary().statuses) - {"none"} == {"weak"}
    assert all(one.removed and one.margin > 0 for one in why if one.status == "weak")


def test_no_users_and_repeated_users(device):
    explainer = cf.Explainer(fitted("MF"), device=device)
    assert len(explainer.explain([])) == 0
    assert answers_of(explainer.explain([7, 3, 7])) == answers_of(explainer.explain()[[6, 2, 6]])


def test_text_ids(device):
    shape = Shape(4)
    data, weights = random_data(shape), random_weights(shape)
    users, items = (np.array([f"é{row:03}" for row in ids]) for ids in (data.user_ids, data.item_ids))
    named = cf.Interactions.from_arrays(
        users[data.users], items[data.items], data.values, user_ids=users, item_ids=items
    )
    by_row = cf.Explainer(model_of(data, weights), device=device).explain([6])[0]
    by_name = cf.Explainer(model_of(named, weights), device=device).explain(["é006"])[0]
    assert by_row.removed
    assert (by_name.user, by_name.item) == ("é006", items[by_row.item])
    assert (by_name.removed, by_name.replacement) == (
        items[by_row.removed].tolist(),
        items[by_row.replacement],
    )
