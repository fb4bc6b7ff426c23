"""A few explanations are read without Arrow, and must say what their table says."""

from dataclasses import astuple

import numpy as np
import pytest

import cfrec_fast as cf
from cfrec_fast.results.columns import canonical


@pytest.fixture(scope="module", params=[int, str])
def named(request, model):
    data = model.data
    users, items = (
        np.array([f"id {each:03}" for each in ids]) if request.param is str else ids
        for ids in (data.user_ids, data.item_ids)
    )
    renamed = cf.Interactions.from_arrays(users[data.users], items[data.items], data.values)
    return cf.MF.from_weights(renamed, model.weights, regularization=model.regularization)


QUESTIONS = {
    "first": lambda users, items: {},
    "nothing removable": lambda users, items: {"removable": items[:3]},
    "top n": lambda users, items: {"item": items[50], "top_n": 40},
    "why not": lambda users, items: {"target": items[50], "candidates": items[30:]},
    "own candidates": lambda users, items: {"candidates": {users[1]: items[::2]}},
    "histories": lambda users, items: {"histories": {user: dict.fromkeys(items[:9], 4) for user in users}},
    "not in the list": lambda users, items: {"item": items[50], "top_n": 1},
    "certified": lambda users, items: {"certify": True},
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_rows_are_the_same_before_and_after_the_table(named, question):
    users, items = named.data.user_ids[:6].tolist(), named.data.item_ids.tolist()
    why = cf.Explainer(named, device="cpu").explain(users, **QUESTIONS[question](users, items))
    early, last = list(why), why[-1]
    assert "table" not in vars(why) and len(why) == 6
    assert why.table.equals(canonical(why.table))
    assert early == list(why) and last == why[5]
    assert [list(map(type, astuple(each))) for each in early] == [
        list(map(type, astuple(each))) for each in why
    ]
    assert list(map(str, early)) == why.sentences().to_pylist()


def test_more_text_than_arrow_converts_in_one_piece(model):
    data = model.data
    names = np.char.add("x" * 500, np.arange(40_000).astype("U5"))
    renamed = cf.Interactions.from_arrays(data.users, names[data.items], data.values, item_ids=names)
    why = cf.Explainer(cf.MF(8, regularization=3, sweeps=9).fit(renamed), device="cpu").explain(range(8))
    sets = [each.removed for each in why]
    assert any(sets) and sets == why.table["removed"].to_pylist()
