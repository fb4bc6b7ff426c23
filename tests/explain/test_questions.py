"""Each kind of question, judged by the oracle's user problem and by `verify`."""

import numpy as np
import pytest

import cfrec_fast as cf
from cfrec_fast.results.columns import canonical
from oracle import AdaptedProblem, Oracle
from oracle_cases import answers_of, fitted

USERS = list(range(1, 17))
KINDS = pytest.mark.parametrize("kind", ["MF", "NCF"])


def ranking_without(model, one):
    """Item IDs, best first, by the exact solution of MF's user problem. A row is its ID less one."""
    problem = AdaptedProblem(Oracle.of(model), one.user - 1)
    scores = problem.catalogue_without([item - 1 for item in one.removed])
    return (scores.argsort(descending=True) + 1).tolist()


def ask(kind, device, k=5, **question):
    """The model and the explanations with a set, once retraining has borne most of them out."""
    model = fitted(kind)
    why = cf.Explainer(model, k=k, device=device).explain(USERS, **question)
    why = why[why.sizes > 0]
    assert len(why) >= len(USERS) / 2
    assert cf.verify(model, why, device=device).esp >= (0.9 if kind == "MF" else 0.65)
    return model, why


@KINDS
def test_why_in_the_top_n(kind, device):
    top = dict(zip(USERS, fitted(kind).recommend(USERS, 3).items.tolist(), strict=True))
    model, why = ask(kind, device, item=[top[user][1] for user in USERS], top_n=3)
    for one in why:
        assert (one.item, one.top_n) == (top[one.user][1], 3)
        assert one.replacement not in top[one.user]
        if kind == "MF":
            after = ranking_without(model, one)[:3]
            assert one.item not in after
            assert one.replacement in after


@KINDS
def test_why_not(kind, device):
    top = dict(zip(USERS, fitted(kind).recommend(USERS, 3).items.tolist(), strict=True))
    model, why = ask(kind, device, k=2, target=[top[user][2] for user in USERS])  # beyond the top k
    for one in why:
        assert (one.item, one.target, one.replacement) == (top[one.user][0], *[top[one.user][2]] * 2)
        assert kind != "MF" or ranking_without(model, one)[0] == one.target


@KINDS
@pytest.mark.parametrize("by", ["rating", "item"])
def test_removable(kind, by, device):
    data, even = fitted(kind).data, np.arange(2, 91, 2)
    allowed = data.select(data.values >= 3.5 if by == "rating" else np.isin(data.item_ids[data.items], even))
    model, why = ask(kind, device, removable=(lambda rating: rating >= 3.5) if by == "rating" else even)
    for one in why:
        assert set(one.removed) <= set(allowed.history(one.user))
        assert kind != "MF" or ranking_without(model, one)[0] == one.replacement


@KINDS
def test_candidates(kind, device):
    candidates = list(range(1, 91, 3))
    model, why = ask(kind, device, candidates=candidates)
    for one in why:
        assert one.restricted
        assert one.item == model.recommend(one.user, 1, candidates=candidates).items[0]
        assert one.replacement in candidates
        if kind == "MF":
            assert next(item for item in ranking_without(model, one) if item in candidates) == one.replacement


@pytest.mark.parametrize("method", ["accent", "fia"])
def test_the_papers_methods_keep_to_the_same_limits(method, device):
    candidates, removable = set(range(1, 91, 3)), set(range(2, 91, 2))
    explainer = cf.Explainer(fitted("MF"), method, device=device)
    why = explainer.explain(candidates=sorted(candidates), removable=sorted(removable))
    assert why.sizes.any()
    for one in why[why.sizes > 0]:
        assert {one.item, one.replacement} <= candidates
        assert set(one.removed) <= removable


def ratings_of(data, user):
    values = data.values[data.offsets[user - 1] : data.offsets[user]]
    return dict(zip(data.history(user).tolist(), values.tolist(), strict=True))


@KINDS
def test_new_users(kind, device):
    model = fitted(kind)
    histories = {1_000 + user: ratings_of(model.data, user) for user in USERS}
    fingerprint = model.fingerprint()
    why = cf.Explainer(model, device=device).explain(histories=histories)
    assert [one.user for one in why] == list(histories)
    for one in why:
        assert dict(zip(one.history, one.history_values, strict=True)) == histories[one.user]
        assert one.item not in one.history
        assert set(one.removed) <= set(one.history)

    # A new user with an old one's ratings gets much the same recommendation.
    tops = model.recommend(USERS, 3).items
    assert np.mean([one.item in top for one, top in zip(why, tops, strict=True)]) >= 0.8
    assert cf.verify(model, why, device=device).esp >= (0.75 if kind == "MF" else 0.5)
    assert model.fingerprint() == fingerprint


def test_histories_as_a_table_or_a_dict(device):
    histories = {500: {3: 5.0, 9: 1.0, 40: 4.0, 41: 2.0}, 501: {7: 4.5, 8: 0.5, 60: 3.0}}
    rows = [(user, item, value) for user, history in histories.items() for item, value in history.items()]
    table = cf.Interactions.from_arrays(*zip(*rows, strict=True))
    explainer = cf.Explainer(fitted("MF"), device=device)
    assert answers_of(explainer.explain(histories=table)) == answers_of(
        explainer.explain(histories=histories)
    )


@KINDS
def test_what_if_shows_the_replacement_first(kind, device):
    model = fitted(kind)
    explainer = cf.Explainer(model, device=device)
    found = [one for one in explainer.explain() if one.status == "found"]
    assert found
    for one in found:
        items, scores = explainer.what_if(one.user, one.removed, n=5)
        assert items[0] == one.replacement
        assert scores[0] - scores[1] >= one.margin - 1e-3
        assert (np.diff(scores) <= 0).all()
        assert not set(items) & set(model.data.history(one.user))


@KINDS
def test_what_if_nothing_is_removed(kind, device):
    model = fitted(kind)
    _, scores = cf.Explainer(model, device=device).what_if(5, [], n=4)
    assert scores == pytest.approx(model.recommend(5, 4).scores, abs=0.01)


def test_every_question_is_answered_in_the_canonical_form(device):
    model = fitted("MF")
    explainer, items = cf.Explainer(model, max_size=2, device=device), model.data.item_ids
    for question in (
        {},
        {"users": []},
        {"top_n": 3, "candidates": items[:9]},
        {"target": items[5]},
        {"histories": {"new": dict.fromkeys(items[:9].tolist(), 4.0), "empty": {}}, "certify": True},
    ):
        table = explainer.explain(**question).to_arrow()
        table.validate(full=True)
        assert table.equals(canonical(table))


def test_an_explainer_follows_changing_candidates(device):
    model = fitted("MF")
    explainer, items = cf.Explainer(model, device=device), model.data.item_ids
    for candidates in (items[:40], items[:40], items[40:80], items[:30], None):
        fresh = cf.Explainer(model, device=device).explain(USERS, candidates=candidates)
        why = explainer.explain(USERS, candidates=candidates)
        assert why == fresh
        assert np.array_equal(why.candidates, candidates)
