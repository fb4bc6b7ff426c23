"""The check after a search, against the whole list that `what_if` gives."""

import pytest

import cfrec_fast as cf
from cfrec_fast import tuning


@pytest.mark.parametrize("claim", ["retrained", "rescored"])
@pytest.mark.parametrize("top_n", [None, 3])
def test_the_catalogue_bears_out_each_answer(model, backend, claim, top_n, monkeypatch):
    monkeypatch.setattr(tuning, "POOL", 4)  # so that items from outside it overtake
    monkeypatch.setattr(tuning, "POOL_BEYOND_LIST", 1)
    explainer, rank = cf.Explainer(model, claim=claim, k=3, device=backend), top_n or 1
    with_sets = [why for why in explainer.explain(model.data.user_ids[:12], top_n=top_n) if why.removed]
    assert len(with_sets) >= 6
    for why in with_sets:
        before, after = (
            dict(zip(*explainer.what_if(why.user, removed, n=100), strict=True))
            for removed in ([], why.removed)
        )
        entered = [item for item in list(after)[:rank] if item not in list(before)[:rank]]
        assert why.replacement == entered[0] and why.item not in list(after)[:rank]
        rise, fall = after[why.replacement] - before[why.replacement], before[why.item] - after[why.item]
        assert why.rival_share == pytest.approx(min(max(rise / (rise + fall), 0), 1), abs=0.01)
