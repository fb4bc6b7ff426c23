"""Fidelity against its definition in plain loops, and against the published figures."""

import numpy as np
import pandas as pd
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.errors import InputError
from lxr import interactions, lxr_model

WEIGHTS = torch.randn(40, 40, generator=torch.Generator().manual_seed(0)) / 4


def scores(x):
    return torch.sigmoid(x.sign() @ WEIGHTS)


@pytest.fixture(scope="module")
def model():
    return cf.wrap(scores, cf.generate(30, 40, 400, seed=1), reads="history", check_data=False)


@pytest.fixture(scope="module")
def orderings(model):
    rng = np.random.default_rng(0)
    return {
        user: rng.permutation(model.data.history(user)).tolist() for user in model.data.user_ids[:9].tolist()
    }


def test_it_follows_the_definition(model, orderings):
    curves = []
    for ordering in map(model.data.item_rows, orderings.values()):
        outside = np.setdiff1d(np.arange(40), ordering)

        def seen(items, outside=outside):
            return scores(torch.tensor(np.isin(np.arange(40), items)).float()).numpy()[outside]

        target, cuts = seen(ordering).argmax(), np.cumsum([0, *map(len, np.array_split(ordering, 10))])
        for cut in cuts:
            first, last = seen(ordering[cut:]), seen(ordering[::-1][cut:])
            ranks = [1 + (each > each[target]).sum() for each in (first, last)]
            curves.append((*ranks, first[target], seen(ordering[:cut])[target]))
    rank, reverse, deleted, inserted = np.array(curves).T
    found = cf.fidelity(model, orderings)
    assert (found["POS@3"], found["NEG@5"]) == ((rank <= 3).mean(), (reverse <= 5).mean())
    expected = deleted.mean(), inserted.mean(), (1 / np.log2(1 + rank)).mean()
    assert (found["DEL"], found["INS"], found["CDCG"]) == pytest.approx(expected, rel=1e-5)


def test_anyones_orderings(model, orderings, tmp_path):
    frame = pd.DataFrame({"user": orderings.keys(), "reasons": orderings.values()})
    frame.to_csv(tmp_path / "theirs.csv", index=False)
    weights = {user: {item: -own.index(item) for item in sorted(own)} for user, own in orderings.items()}
    expected = cf.fidelity(model, orderings)
    for given in (frame, tmp_path / "theirs.csv", weights):
        assert cf.fidelity(model, given).to_dict() == expected.to_dict()
    assert (cf.fidelity(model, frame, expected.users[[4, 2]]).ranks == expected.ranks[[4, 2]]).all()


def test_what_is_no_ordering_is_refused(model, orderings):
    user, own = next(iter(orderings.items()))
    stranger = model.recommend(user, 1).items[0]
    for bad in (own[1:], [own[1], *own[1:]], [stranger, *own[1:]], set(own), dict.fromkeys(own, np.nan)):
        with pytest.raises(InputError, match="ordering of user"):
            cf.fidelity(model, {user: bad})
    for bad in ({}, "cosin", pd.DataFrame({"user": [user]}), cf.Explainer(model).reasons([user])):
        with pytest.raises(InputError):
            cf.fidelity(model, bad)


def test_our_orderings_beat_the_baselines_whatever_the_batch(model):
    explainer = cf.Explainer(model)
    lines = explainer.reasons(n=2, size=None)
    assert cf.fidelity(model, lines).cdcg < 0.8 * min(
        cf.fidelity(model, name).cdcg for name in ("cosine", "random")
    )
    assert [one.reasons for one in explainer.reasons([lines[4].user], n=2, size=None)] == [
        one.reasons for one in lines[4:6]
    ]


def test_the_published_cosine_row():
    found = cf.fidelity(lxr_model(), "cosine", histories=interactions("test"))
    figures = [round(found[name], 3) for name in ("POS@5", "POS@10", "POS@20", "CDCG", "DEL", "INS")]
    assert figures == [0.646, 0.703, 0.744, 0.589, 0.776, 0.911]
