"""Reasons for whole lists, and the fidelity of orderings on LXR's model."""

from functools import cache

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import cfrec_fast as cf
from lxr import interactions, lxr_model
from measure import Row, at_least, share_explained, speedup, timed, within
from trainers import model_of
from workloads import dataset, some_users, trained

COSINE = {"POS@5": 0.646, "POS@10": 0.703, "POS@20": 0.744, "CDCG": 0.589, "DEL": 0.776, "INS": 0.911}
SPINREC = {"POS@5": 0.410, "POS@10": 0.478, "POS@20": 0.527, "CDCG": 0.405, "DEL": 0.555}
TARGETS = {"POS@5": 0.400, "POS@10": 0.468, "POS@20": 0.517, "CDCG": 0.395}


@pytest.mark.parametrize("kind", ["MF", "EASE"])
def test_ten_items_for_every_user(kind, ours, report):
    explainer = cf.Explainer(trained(kind, "ml-1m"), device="cpu")
    mine, first = ours(explainer.reasons), timed(explainer.explain)
    covered = share_explained(mine.result)
    report(at_least(f"{kind}, ML-1M: items with a reason", covered, 0.99))
    report(speedup(f"{kind}, ML-1M: reasons against explain", mine.seconds, first.seconds, 1 / 3, covered))
    for reuses, least in ((False, 100), (True, 2)):
        check = f"{kind}, ML-1M: against implicit's explain{' given user_weights' * reuses}, scaled"
        report(speedup(check, mine.seconds, implicit_seconds(reuses) * len(mine.result), least, covered))


@cache
def implicit_seconds(reuses):
    """For one item, at MF's dimension. It can take back the factor that it gave for the user's last."""
    als, data = pytest.importorskip("implicit.cpu.als"), dataset("ml-1m")
    matrix = csr_matrix((data.values, data.items, data.offsets), shape=(data.n_users, data.n_items))
    with threadpool_limits(1, "blas"):
        model = als.AlternatingLeastSquares(factors=64, iterations=1, random_state=0)
        model.fit(matrix, show_progress=False)
        users = data.user_rows(some_users(data, 60))
        lists, _ = model.recommend(users, matrix[users])

        def explain_each():
            for user, items in zip(users, lists, strict=True):
                weights = None
                for item in items:
                    weights = model.explain(
                        user, matrix, item, user_weights=weights if reuses else None, N=3
                    )[2]

        return timed(explain_each).seconds / lists.size


@pytest.mark.parametrize(
    ("kind", "name", "group"),
    [(kind, "ml-100k", 10) for kind in ("MF", "EASE", "FM", "implicit BPR")]
    + [(kind, "ml-1m", 50) for kind in ("MF", "EASE")],
)
def test_decisive_rows_hold(kind, name, group, report):
    model = model_of(kind, name)
    lines = cf.Explainer(model).reasons()
    check = cf.verify(model, lines, sample=100, group=group)
    about = f"{kind}, {name}: decisive rows that hold (placebo {check.placebo:.0%})"
    report(at_least(about, check.esp, 0.9, lines.decisive.mean()))


def test_the_published_cosine_row(report):
    ours = cf.fidelity(lxr_model(), "cosine", histories=interactions("test"))
    for name, published in COSINE.items():
        met = round(ours[name], 3) == published
        report(Row(f"LXR, cosine: {name}", f"{ours[name]:.3f}", f"{published:.3f}", met))


def test_orderings(ours, report):
    model, histories = lxr_model(), interactions("test")
    explainer = cf.Explainer(model, device="cpu")
    seconds, lines = ours(lambda: explainer.reasons(n=1, size=None, histories=histories), rounds=2)
    report(within("LXR: ordering one history", seconds / len(lines), 0.005, share_explained(lines)))
    found = cf.fidelity(model, lines, histories=histories)
    for name, peer in SPINREC.items():
        target, met = (
            (f"≤ {TARGETS[name]:.3f}", found[name] <= TARGETS[name]) if name in TARGETS else ("", True)
        )
        report(Row(f"LXR: {name}", f"{found[name]:.3f}", target, met, f"SPINRec {peer:.3f}"))
    for name in ("INS", "NEG@20"):
        report(Row(f"LXR: {name}", f"{found[name]:.3f}", "", True))


def test_stop_showing_me_this(report):
    """The guide's recipe, for the first item of 50 users. Each gets a model trained afresh from the start."""
    data = dataset("ml-latest-small")
    model = cf.MF(dim=16).fit(data)
    why = cf.Explainer(model).explain(some_users(data, 50), top_n=10)
    found, verdicts = why[why.sizes > 0], []
    for one in found:
        refitted = cf.MF(**model.settings).fit(data.without(one.user, one.removed))
        top = refitted.recommend(one.user, 10, candidates=np.setdiff1d(data.item_ids, one.removed)).items
        is_back = np.isin(one.removed, refitted.recommend(one.user, 10).items).any()
        verdicts.append((one.item not in top, is_back, is_back and one.resurfaces, one.resurfaces))
    gone, back, foretold, flagged = np.sum(verdicts, 0)
    check = f"MF: out of the top 10 after deleting a median of {np.median(found.sizes):g}"
    report(at_least(check, gone / len(found), 0.9, share_explained(why)))
    check = "MF: a deleted item is back in an unfiltered top 10; flagged; both"
    report(Row(check, f"{back}; {flagged}; {foretold} of {len(found)}", "", True))
