"""The rescoring search, against every subset and against exhaustive greedy."""

from itertools import combinations

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from baselines.exhaustive_greedy import leave_the_top
from history_functions import Autoencoder, Recurrent

ITEMS, LENGTH = 40, 6
KINDS = ["gradients", "none", "sequence"]


def wrapped(kind, data, **options):
    """The model, and its scores for a list of histories, found without the package."""
    if kind == "sequence":
        network = Recurrent(data.n_items).requires_grad_(False)
        model = cf.wrap(network, data, reads="sequence", length=LENGTH, **options)
        return model, lambda lists: network(torch.tensor([([-1] * LENGTH + h)[-LENGTH:] for h in lists]))
    network = Autoencoder(data.n_items).eval().requires_grad_(False)
    function = network if kind == "gradients" else lambda x: network(x).numpy()
    model = cf.wrap(function, data, reads="history", binary=True, **options)
    return model, lambda lists: network(torch.tensor([[float(i in h) for i in range(ITEMS)] for h in lists]))


@pytest.fixture(scope="module")
def histories():
    random = np.random.default_rng(0)
    return [random.integers(ITEMS, size=size).tolist() for size in [2, 3, 4, 5, 6, 8, 9, 9, 10, 10] * 2]


@pytest.fixture(scope="module")
def data(histories):
    users = np.repeat(np.arange(len(histories)), [len(each) for each in histories])
    return cf.Interactions.from_arrays(users, np.concatenate(histories), item_ids=range(ITEMS))


def sets_that_hold(score, history, removable, holds):
    sets = [set(s) for n in range(1, len(set(history))) for s in combinations(removable, n)]
    if not sets:
        return []
    scores = score([[item for item in history if item not in each] for each in sets])
    tops = scores.index_fill(1, torch.tensor(history), -torch.inf).topk(5).indices.tolist()
    return [each for each, top in zip(sets, tops, strict=True) if holds(top)]


@pytest.mark.parametrize("question", ["first", "top_n", "target", "removable"])
@pytest.mark.parametrize("kind", KINDS)
def test_sets_hold_and_proofs_are_true(kind, question, data, histories):
    model, score = wrapped(kind, data)
    third = model.recommend(n=3).items[:, 2]
    asked = {"top_n": {"top_n": 5}, "target": {"target": third}, "removable": {"removable": range(0, 40, 2)}}
    why, proved, missed = cf.Explainer(model).explain(**asked.get(question, {})), 0, 0
    for one, history, target in zip(why, histories, third, strict=True):

        def holds(top, item=one.item, target=target):
            return {"top_n": item not in top, "target": top[0] == target}.get(question, top[0] != item)

        removable = [item for item in set(history) if question != "removable" or item % 2 == 0]
        good = sets_that_hold(score, history, removable, holds)
        if one.removed:
            assert set(one.removed) in good
            assert not any(set(one.removed) - {item} in good for item in one.removed)
            assert one.smallest or (len(one.removed) > 2 and len(removable) > 6)
            assert not one.smallest or len(one.removed) == len(good[0])
        else:
            assert one.cause in ("impossible", "nothing_removable", "short_history") or len(removable) > 6
            assert not good or one.cause == "not_found"
        proved += one.smallest or one.cause == "impossible"
        missed += bool(good) and not one.removed
    assert proved >= 12 and missed <= 2


def test_items_beyond_the_window_cannot_help(data):
    explainer = cf.Explainer(wrapped("sequence", data)[0])
    assert explainer.explain(histories={"u": range(20)}, removable=range(14))[0].cause == "impossible"


@pytest.mark.parametrize("kind", KINDS)
def test_the_size_limit_is_no_proof(kind, data):
    explainer = cf.Explainer(wrapped(kind, data)[0])
    free, tight = (each.explain(top_n=10) for each in (explainer, cf.Explainer(explainer.model, max_size=1)))
    assert (free.sizes > 1).any() and {one.cause for one in tight[free.sizes > 1]} == {"size_limit"}


@pytest.mark.parametrize("kind", KINDS)
def test_results_do_not_depend_on_the_batch(kind):
    data = cf.generate(users=12, items=150, ratings=500)
    together, apart = (cf.Explainer(wrapped(kind, data, batch_size=n)[0]) for n in (None, 5))
    alone = [apart.explain([user], top_n=10)[0] for user in data.user_ids[:4]]
    assert [(one.removed, one.cause) for one in together.explain(top_n=10)[:4]] == [
        (one.removed, one.cause) for one in alone
    ]


def test_it_beats_exhaustive_greedy_on_fewer_passes():
    data, passes = cf.generate(users=20, items=300, ratings=1500), []
    network = Autoencoder(data.n_items).eval()
    model = cf.wrap(lambda x: passes.append(len(x)) or network(x), data, reads="history", binary=True)
    passes.clear()
    ours = cf.Explainer(model).explain(top_n=10).sizes
    sets, counts = zip(*(leave_the_top(network, data, user) for user in range(20)), strict=True)
    theirs = np.array([len(each or ()) for each in sets])
    assert ours[theirs > 0].all() and ours[theirs > 0].sum() < theirs.sum() and 3 * sum(passes) < sum(counts)
