"""Item-item models. `test_fit` needs RecBole."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse
import torch

import cfrec_fast as cf
from adapters import outside
from baselines.item_item import any_set_displaces, ease_scores, exhaustive_greedy, ndcg_by_penalty
from cfrec_fast.models.history.ease_penalty import held_out_penalty
from measure import Row, at_least, duration, scaled, share_explained, speedup, timed, within
from workloads import dataset, some_users


@cache
def model_of(kind, name):
    """With its weights as a dense array."""
    data = dataset(name)
    if kind == "EASE":
        model = cf.EASE().fit(data)
        return model, model.weights["weights"].numpy()
    knn = pytest.importorskip("implicit.nearest_neighbours").CosineRecommender(K=100)
    knn.fit(outside.matrix_of(data).astype(float), show_progress=False)
    return cf.ItemItem.from_weights(data, knn.similarity, binary=True), knn.similarity.astype(
        np.float32
    ).toarray()


def histories(data, users):
    return [data.item_rows(data.history(user)) for user in users]


def places_after(weights, data, why):
    """In float64: how many items pass each explained one, and whether the replacement is first."""
    for one, history in zip(why, histories(data, [one.user for one in why]), strict=True):
        scores = weights[np.setdiff1d(history, data.item_rows(one.removed))].sum(0, dtype=float)
        scores[history] = -np.inf
        item, replacement = scores[data.item_rows([one.item, one.replacement])]
        yield (scores > item).sum(), replacement >= scores.max() - 1e-7


@pytest.mark.parametrize("name", ["ml-100k", "ml-1m"])
@pytest.mark.parametrize("kind", ["EASE", "kNN"])
def test_first_item(kind, name, ours, report):
    model, weights = model_of(kind, name)
    data, users, label = model.data, some_users(model.data, 1000), f"{kind}, {name}, rescored"
    own, explainer = histories(data, users), cf.Explainer(model, claim="rescored")
    seconds, why = ours(lambda: explainer.explain(users), rounds=5)
    peer = timed(lambda: [exhaustive_greedy(weights, history) for history in own], rounds=2)
    report(speedup(f"{label}, {len(users)} users", seconds, peer.seconds, 10, share_explained(why)))
    sizes = np.array([len(each) for each in peer.result])
    means = [f"{each[(sizes > 0) & (why.sizes > 0)].mean():.2f}" for each in (why.sizes, sizes)]
    report(Row(f"{label}: mean size", means[0], "≤ the peer's", float(means[0]) <= float(means[1]), means[1]))
    smaller = np.where(why.sizes > 0, why.sizes - 1, np.minimum(50, [len(history) - 1 for history in own]))
    least = [
        size == 0 or not any_set_displaces(weights, history, data.item_rows(one.item)[0], size)
        for one, history, size in zip(why, own, smaller, strict=True)
    ]
    report(at_least(f"{label}: no smaller set exists", np.mean(least), 1))
    proofs = [holds for one, holds in zip(why, least, strict=True) if one.smallest]
    report(at_least(f"{label}: of the sets that are called smallest", np.mean(proofs), 1))
    holds = [passed > 0 and is_first for passed, is_first in places_after(weights, data, why[why.sizes > 0])]
    report(at_least(f"{label}: sets that hold", np.mean(holds), 1))


@pytest.mark.parametrize("kind", ["EASE", "kNN"])
def test_leaving_the_top_ten(kind, ours, report):
    model, weights = model_of(kind, "ml-1m")
    users, label = some_users(model.data, 100), f"{kind}, ml-1m, leaving the top 10"
    own, explainer = histories(model.data, users), cf.Explainer(model, claim="rescored")
    seconds, why = ours(lambda: explainer.explain(users, top_n=10))
    peer = timed(lambda: [exhaustive_greedy(weights, history, rank=10) for history in own], rounds=1)
    report(speedup(label, seconds, peer.seconds, 10, share_explained(why)))
    sizes = np.array([len(each) for each in peer.result])
    mine, theirs = (each[(sizes > 0) & (why.sizes > 0)].mean() for each in (why.sizes, sizes))
    met = mine <= theirs and share_explained(why) >= (sizes > 0).mean()
    report(
        Row(
            f"{label}: mean size",
            f"{mine:.2f}",
            "≤ the peer's",
            met,
            f"{theirs:.2f} for {(sizes > 0).mean():.0%}",
        )
    )
    holds = [passed >= 10 for passed, _ in places_after(weights, model.data, why[why.sizes > 0])]
    report(at_least(f"{label}: sets that hold", np.mean(holds), 1))


@pytest.mark.parametrize(("name", "penalty", "count"), [("ml-100k", 570, 100), ("yelp-core40", 370, 200)])
def test_retrained(name, penalty, count, report):
    """Judged by solving the whole model again in SciPy, in float64, for each user."""
    model = cf.EASE(penalty).fit(dataset(name))
    data, x = model.data, outside.matrix_of(model.data).toarray().astype(float)
    explainer, gram, holds, error = cf.Explainer(model), x.T @ x, [], 0.0
    why = explainer.explain(some_users(data, count))
    for one in why:
        before = x[data.user_rows([one.user])[0]]
        after = before * ~np.isin(data.item_ids, one.removed)
        scores = np.where(before > 0, -np.inf, ease_scores(gram, before, after, model.regularization))
        holds.append(data.item_ids[scores.argmax()] == one.replacement)
        top, predicted = explainer.what_if(one.user, one.removed, 100)
        error = max(error, np.abs(predicted - scores[data.item_rows(top)]).max() / scores.max())
    label = f"EASE, {name}, retrained, {len(why)} users"
    report(at_least(f"{label}: a set that holds", np.mean(holds), 0.99, share_explained(why)))
    report(Row(f"{label}: largest error, of the best score", f"{error:.1e}", "≤ 1e-5", error <= 1e-5))


@pytest.mark.parametrize("claim", ["retrained", "rescored"])
def test_all_users(claim, ours, report):
    model, _ = model_of("EASE", "ml-1m")
    seconds, why = ours(lambda: cf.Explainer(model, claim=claim).explain())
    report(within(f"EASE, ml-1m, {claim}, all users", seconds, 1, share_explained(why)))


def test_fit(ours, report):
    model, train_data, _ = outside.recbole_model("EASE", dataset("ml-1m"), epochs=0)
    peer = timed(lambda: type(model)(train_data.config, train_data.dataset), rounds=2)
    data = cf.wrap(model, train_data).data
    everything = np.ones(len(data), bool)  # a copy, so that no round finds the data regrouped
    seconds, _ = ours(lambda: cf.EASE(250).fit(data.select(everything)), rounds=2)
    report(speedup("EASE.fit, RecBole's training split of ml-1m", seconds, peer.seconds, 1))
    usual = timed(lambda: cf.EASE().fit(data.select(everything)), rounds=2)
    report(speedup("The same, choosing the penalty too", usual.seconds, peer.seconds, 1))


def long_tailed_model(items, users=2_000, length=50, neighbours=20):
    """Histories and neighbours both lie near one another, so that all catalogues give the same work."""
    random = np.random.default_rng(0)
    rows = np.repeat(np.arange(items), neighbours)
    columns = (rows + random.integers(-500, 500, len(rows))) % items
    weights = scipy.sparse.coo_array((random.pareto(3, len(rows)), (rows, columns)), (items, items))
    owners = np.repeat(np.arange(users), length)
    had = (random.integers(items, size=users)[owners] + random.integers(1000, size=len(owners))) % items
    return cf.ItemItem.from_weights(cf.Interactions.from_arrays(owners, had, item_ids=range(items)), weights)


def test_large_sparse_catalogue(report):
    times = {}
    for items in 50_000, scaled(500_000, least=50_000):
        model = long_tailed_model(items)
        explainer, far = cf.Explainer(model), model.data.item_ids[-1]
        why = explainer.explain()
        assert cf.verify(model, why).holds.tolist() == (why.sizes > 0).tolist()
        works = {
            "explain": explainer.explain,
            "explain one user": lambda explainer=explainer: explainer.explain([0]),
            "recommend": model.recommend,
            "verify": lambda model=model, why=why: cf.verify(model, why),
            "rank of a far item": lambda explainer=explainer, far=far: explainer.explain(item=far),
            "what_if": lambda explainer=explainer, one=why[0]: explainer.what_if(0, one.removed),
        }
        for name, work in works.items():
            times.setdefault(name, []).append(timed(work, rounds=5).seconds)
    for name, (small, large) in times.items():
        check = f"Sparse, {items:,} items against 50,000: {name}"
        figures = (
            duration(large),
            "≤ 2x the time",
            large <= 2 * small,
            duration(small),
            f"{small / large:.2g}x",
        )
        report(Row(check, *figures, share_explained(why)))


@pytest.mark.parametrize("kept", [1, 0.25])
@pytest.mark.parametrize("name", ["ml-100k", "ml-1m", "ml-latest-small", "yelp-core40", "lastfm-2k"])
def test_default_penalty(name, kept, report):
    """On a test set that the choice never saw, against the best of all penalties on that test set."""
    data = dataset(name)
    train, test = cf.random_split(data.select(np.random.default_rng(0).random(len(data)) < kept).compact())
    chosen, users = held_out_penalty(train, torch.ones(len(train))), np.unique(test.users)
    users, penalties = (
        np.random.default_rng(0).permutation(users)[:1500],
        [25, 100, 200, 400, 800, 1600, 6400],
    )
    ndcg, *others = ndcg_by_penalty(
        outside.matrix_of(train), outside.matrix_of(test), [chosen, *penalties], users
    )
    best, check = max(others), f"EASE's default penalty, {kept:.0%} of {name}: NDCG@10"
    peer = f"{best:.4f} at {penalties[others.index(best)]}"
    report(Row(check, f"{ndcg:.4f} at {chosen:g}", "≥ 97% of the best", ndcg >= 0.97 * best, peer))
