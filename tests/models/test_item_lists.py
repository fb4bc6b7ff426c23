"""A list of candidates is remembered between calls, and never gives a stale answer."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import CPU
from cfrec_fast.models.item_lists import item_list

DATA = cf.Interactions.from_arrays([1] * 4, ["a", "b", "c", "d"])


def found(given, data=DATA):
    return item_list(data, "candidates", given, CPU)


@pytest.mark.parametrize("form", [list, tuple, set, np.array, pa.array, lambda ids: np.array(ids, object)])
def test_the_same_candidates_are_looked_up_once(form):
    first = found(form(["c", "a", "c"]))
    assert first.item_ids.tolist() == ["a", "c"] and first.rows.tolist() == [0, 2]
    assert found(form(["c", "a", "c"])) is first
    assert found(form(["c", "b", "c"])).rows.tolist() == [1, 2]


@pytest.mark.parametrize("form", [list, np.array, lambda ids: np.array(ids, object)])
def test_a_change_in_place_counts(form):
    given = form(["a", "b"])
    assert found(given).rows.tolist() == [0, 1]
    given[1] = "d"
    assert found(given).rows.tolist() == [0, 3]
    given[1] = "z"
    with pytest.raises(InputError, match="Unknown item 'z'"):
        found(given)


@pytest.mark.parametrize("view", [np.asarray, pa.array, torch.from_numpy, lambda ids: ids[::-1]])
def test_a_change_behind_a_view_counts(model, explainer, view):
    ids = model.data.item_ids[:40].copy()
    given = view(ids)
    before = explainer.explain(candidates=given)
    ids[:] = model.data.item_ids[40:80]
    after = explainer.explain(candidates=given)
    assert {why.item for why in before} <= set(model.data.item_ids[:40])
    assert {why.item for why in after} <= set(ids) == set(after.candidates)
