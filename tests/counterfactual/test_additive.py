"""The searches on item-item models, against every subset of short histories in float64."""

from itertools import combinations

import numpy as np
import pytest
import scipy.sparse
import torch

import cfrec_fast as cf


def random_data(seed, users, items, *, longest=9, values=(1.0, 2.0, 5.0), among=None):
    random = np.random.default_rng(seed)
    histories = [random.choice(among or items, random.integers(2, longest + 1), False) for _ in range(users)]
    owners = np.repeat(np.arange(users), [len(each) for each in histories])
    ratings = random.choice(values, len(owners))
    return cf.Interactions.from_arrays(owners, np.concatenate(histories), ratings, item_ids=range(items))


def dense(data):
    x = np.zeros((data.n_users, data.n_items))
    x[data.users, data.items] = data.values
    return x


def weights_of(kind, items, random):
    if kind == "dense":
        return random.normal(size=(items, items)) + random.normal(size=items)
    # Few neighbours, all near the start, so that histories share them and all the rest ties at 0.
    values = {"positive": random.random(160), "signed": random.normal(-0.5, size=160)}
    values["tied"] = random.integers(1, 3, 160).astype(float)
    pairs = np.repeat(np.arange(40), 4), random.integers(50, size=160)
    return scipy.sparse.coo_array((values[kind], pairs), (items, items)).tocsr()


# 150 items take the tiled product, and 1,500 the hash table.
MORE_CASES = [("dense", 45), ("positive", 1500), ("signed", 60), ("tied", 1500)]
CASES = [
    ("dense", 150),
    ("signed", 1500),
    *(pytest.param(each, marks=pytest.mark.heavy) for each in MORE_CASES),
]


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    kind, items = request.param
    data = random_data(
        1, 30, items, among=40, values=(-1.0, 1.0, 2.0) if kind == "dense" else (1.0, 2.0, 5.0)
    )
    weights = weights_of(kind, items, np.random.default_rng(2)).astype(np.float32)
    return (
        cf.ItemItem.from_weights(data, weights),
        dense(data),
        scipy.sparse.csr_array(weights).toarray().astype(float),
    )


def ranking(scores, open_items):
    return open_items[np.argsort(-scores[open_items], kind="stable")]


def fewest(x, weights, removable, achieves):
    """The size of the smallest set, or None."""
    history = np.flatnonzero(x)
    effects, allowed = x[history, None] * weights[history], np.flatnonzero(np.isin(history, removable))
    for size in range(1, len(history)):
        if any(achieves(np.delete(effects, each, 0).sum(0)) for each in combinations(allowed, size)):
            return size
    return None


def goal(question, item, target, open_items):
    if question == "target":
        return lambda scores: (scores[open_items] >= scores[target] - 1e-9).sum() == 1
    return lambda scores: (
        (scores[open_items] > scores[item] + 1e-9).sum() >= (3 if question == "top_n" else 1)
    )


@pytest.mark.parametrize("limited", [pytest.param(False, marks=pytest.mark.heavy), True])
@pytest.mark.parametrize("question", ["first", "top_n", "target"])
def test_sets_and_proofs_agree_with_brute_force(case, question, limited, backend):
    model, inputs, weights = case
    everything = model.data.item_ids
    removable, candidates = (
        (everything[everything % 4 > 0], everything[::2]) if limited else (everything,) * 2
    )
    limits = {"removable": removable, "candidates": candidates} if limited else {}
    lists = model.recommend(n=4, candidates=candidates).items
    asked = {"first": {}, "top_n": {"item": lists[:, 1], "top_n": 3}, "target": {"target": lists[:, 3]}}[
        question
    ]
    max_size = 2 if limited else 50
    why, larger = cf.Explainer(model, device=backend, max_size=max_size).explain(**asked, **limits), 0
    for one, x, top in zip(why, inputs, lists, strict=True):
        open_items = candidates[x[candidates] == 0]
        achieves = goal(question, one.item, top[3], open_items)
        least = fewest(x, weights, removable, achieves)
        if one.removed:
            after = np.where(np.isin(everything, one.removed), 0, x) @ weights
            assert achieves(after) and set(one.removed) <= set(removable.tolist())
            assert len(one.removed) <= max_size and (len(one.removed) == least or not one.smallest)
            assert question == "top_n" or one.replacement == ranking(after, open_items)[0]
        assert one.cause != "impossible" or least is None
        if question == "first":
            causes = ["impossible", "nothing_removable"] if least is None else ["size_limit"]
            assert one.smallest if least and least <= max_size else one.cause in causes
        larger += bool(least and least <= max_size and len(one.removed) != least)
    # Only for a list does the search miss rivals, if they come from far down.
    assert larger <= 2 * (question == "top_n") and (why.sizes > 0).any()


def test_lists_ranks_and_influence_follow_the_product(case, backend):
    model, inputs, weights = case
    explainer, items = cf.Explainer(model, device=backend), model.data.item_ids
    for user, candidates in zip(range(4), [items, items[1::3]] * 2, strict=True):
        x, history = inputs[user], model.data.history(user)
        open_items = candidates[x[candidates] == 0]
        order = ranking(x @ weights, open_items)
        assert model.recommend(user, 12, candidates).items.tolist() == order[:12].tolist()
        np.testing.assert_allclose(model.predict(user, items), x @ weights, atol=1e-5)
        for place in 4, 8, len(order) - 1:
            assert (
                explainer.explain([user], item=order[place], top_n=2, candidates=candidates)[0].rank
                == place + 1
            )
        for removed in history[:1], history:
            after = ranking(np.where(np.isin(items, removed), 0, x) @ weights, open_items)
            assert explainer.what_if(user, removed, 9, candidates).items.tolist() == after[:9].tolist()
        effects = (x[history, None] * weights[history][:, order[:3]]).T
        np.testing.assert_allclose(explainer.influence(user, order[:3]), effects, rtol=1e-6)


def test_the_rival_may_come_from_far_down_the_list(backend):
    """The search starts from the ten best items, and only the last of all 200 can pass with one removal."""
    weights = np.zeros((204, 204))
    weights[:4, 4:] = np.linspace(0.5, 0.4, 200)
    weights[:4, 4], weights[:4, -1] = [0.6, 0.6, 0.6, 0.4], [-9, 0.7, 0.7, 0.7]
    data = cf.Interactions.from_arrays([0] * 4, range(4), item_ids=range(204))
    one = cf.Explainer(cf.ItemItem.from_weights(data, weights), device=backend).explain()[0]
    assert (one.item, list(one.removed), one.replacement, one.smallest) == (4, [0], 203, True)


def test_a_lead_within_rounding_is_no_set_but_spoils_the_proof(backend):
    data = cf.Interactions.from_arrays([0] * 3, range(3), item_ids=range(5))
    for lead, smallest in (2**-22, False), (0, True):
        weights = np.zeros((5, 5))
        weights[:3, 3:] = [[2, 1], [1.5, 1], [1, 1.5 + lead]]
        one = cf.Explainer(cf.ItemItem.from_weights(data, weights), device=backend).explain()[0]
        assert (list(one.removed), one.smallest) == ([0, 1], smallest)


def refitted_scores(x, user, removed, regularization):
    x = x.copy()
    x[user, list(removed)] = 0
    inverse = np.linalg.inv(x.T @ x + regularization * np.eye(x.shape[1]))
    return x[user] - x[user] @ inverse / np.diag(inverse)


@pytest.mark.parametrize(
    ("users", "items", "regularization", "binary"),
    [(80, 40, 5.0, True), (20, 48, 2.0, True), (80, 40, 9.0, False)],
)
def test_ease_knows_what_fitting_again_gives(users, items, regularization, binary, backend):
    data = random_data(3, users, items, longest=14)
    model = cf.EASE(regularization, binary=binary).fit(data, device=backend)
    x, explainer = np.sign(dense(data)) if binary else dense(data), cf.Explainer(model, device=backend)
    assert explainer.claim == "retrained"
    for user in range(3):
        history, before = data.history(user), refitted_scores(x, user, [], regularization)
        np.testing.assert_allclose(model.predict(user, data.item_ids), before, atol=3e-6)
        falls = [before - refitted_scores(x, user, [item], regularization) for item in history]
        np.testing.assert_allclose(explainer.influence(user, data.item_ids).T, falls, atol=2e-5)
        top, scores = explainer.what_if(user, history[::2], 20)
        np.testing.assert_allclose(
            scores, refitted_scores(x, user, history[::2], regularization)[top], atol=2e-5
        )

    asked = range(20)
    lists = model.recommend(asked, 4).items
    questions = {"first": {}, "top_n": {"item": lists[:, 1], "top_n": 3}, "target": {"target": lists[:, 3]}}
    for question, parts in questions.items():
        why = explainer.explain(asked, **parts)
        assert (why.sizes > 0).mean() >= (0.9 if question == "first" else 0.4)
        for one in why[why.sizes > 0]:
            achieves = goal(question, one.item, lists[one.user, 3], np.flatnonzero(x[one.user] == 0))
            assert achieves(refitted_scores(x, one.user, one.removed, regularization))


@pytest.mark.parametrize("regularization", [3.0, 60.0])
def test_proofs_about_fitting_again_agree_with_brute_force(regularization, device):
    data = random_data(5, 150, 16, longest=7)
    model, x = cf.EASE(regularization).fit(data), np.sign(dense(data))
    asked, proofs = range(25), 0
    lists = model.recommend(asked, 4).items
    questions = {"first": {}, "top_n": {"item": lists[:, 1], "top_n": 3}, "target": {"target": lists[:, 3]}}
    for question, parts in questions.items():
        for one in cf.Explainer(model, device=device).explain(asked, **parts):
            history = data.history(one.user)
            bound = len(one.removed) if one.smallest else len(history) if one.cause == "impossible" else 1
            achieves = goal(question, one.item, lists[one.user, 3], np.flatnonzero(x[one.user] == 0))
            smaller = (each for size in range(1, bound) for each in combinations(history, size))
            assert not any(achieves(refitted_scores(x, one.user, each, regularization)) for each in smaller)
            proofs += bound > 1
    assert proofs >= 5


def test_a_small_penalty_leaves_no_user_unexplained():
    """With more items than users, such a model all but copies each history, and removals move it little."""
    data = cf.generate(80, 300, 4_000)
    model, x = cf.EASE(0.5).fit(data), np.sign(dense(data))
    why = cf.Explainer(model).explain()
    assert (why.sizes > 0).all()
    for user, one in enumerate(why[:5]):
        scores = refitted_scores(x, user, data.item_rows(one.removed), 0.5)
        assert data.item_ids[ranking(scores, np.flatnonzero(x[user] == 0))[0]] == one.replacement


def test_verify_and_certify_fit_ease_again(device):
    data = random_data(4, 60, 40, longest=20)
    model = cf.EASE(3.0).fit(data)
    why = cf.Explainer(model, device=device).explain(range(15), certify=True)
    assert [one.certified for one in why] == cf.verify(model, why).holds.tolist() == (why.sizes > 0).tolist()
    # Sets that only rescoring bears out must fail, or else `verify` would not be retraining.
    rescored = cf.Explainer(model, claim="rescored").explain(range(30))
    rescored = rescored[rescored.sizes > 0]
    truth = []
    for one in rescored:
        scores = refitted_scores(np.sign(dense(data)), one.user, one.removed, 3.0)
        truth.append(
            ranking(scores, np.setdiff1d(data.item_ids, data.history(one.user)))[0] == one.replacement
        )
    as_retrained = rescored.table.select(["user", "item", "removed", "replacement"])
    assert cf.verify(model, as_retrained).holds.tolist() == truth and not all(truth)


@pytest.mark.parametrize("items", [700, 40_000], ids=["a slot for each", "hashed"])
def test_long_lists_with_ties_come_in_order_from_all_parts_of_the_slots(items, backend):
    rng = np.random.default_rng(0)
    data = cf.Interactions.from_arrays([0, 0, 1], [0, 1, 1], [1, 1, 1], item_ids=np.arange(items))
    places = rng.integers(2, size=900), rng.integers(items, size=900)
    weights = scipy.sparse.csr_array((rng.integers(-3, 4, 900).astype(float), places), (items, items))
    top, _ = cf.ItemItem.from_weights(data, weights).users(torch.device(backend)).top(40)
    for user, had in enumerate([[0, 1], [1]]):
        scores = weights[had].toarray().sum(0)
        scores[had] = -np.inf
        assert top[user].tolist() == np.argsort(-scores, kind="stable")[:40].tolist()
