"""Data-based influence, and researchers' own influence and search functions."""

from functools import cache

import numpy as np
import pytest

import cfrec_fast as cf
from cfrec_fast.errors import InputError
from fm_oracle import small_fm, world
from measure import threads

USERS = [0, 7, 44]  # the last has no history


@cache
def model_of(kind):
    data = world().data
    if kind == "fm":
        return small_fm()
    if kind == "implicit-mf":
        return cf.ImplicitMF(2).fit(
            cf.Interactions.from_arrays(data.users, data.items, user_ids=data.user_ids), "cpu"
        )
    return (cf.MF(2, 2.0, sweeps=300) if kind == "mf" else cf.NCF(4, steps=300)).fit(data, "cpu")


def answers(why):
    return [(one.user, one.item, sorted(one.removed), one.replacement, one.status) for one in why]


def test_enough_steps_give_the_effect_of_training_without_the_interaction(device):
    model, data = model_of("mf"), world().data
    items = model.recommend(0, 3).items
    influence = cf.Explainer(model, influence="data", steps=40, device=device).influence(0, items)
    for position in np.abs(influence).max(0).argsort()[-2:]:
        without = cf.MF(2, 2.0, sweeps=300).fit(data.select(np.arange(len(data)) != position), "cpu")
        expected = model.predict(0, items) - without.predict(0, items)
        np.testing.assert_allclose(influence[:, position], expected, atol=0.03 * np.abs(expected).max())


def test_on_fm_pairing_finds_the_effect_of_a_fresh_chain():
    model, small = small_fm(), world()
    items = model.recommend(0, 20).items
    influence = cf.Explainer(model, influence="data-paired", steps=200).influence(0, items)
    position = np.abs(influence).sum(0).argmax()
    every, without = (
        cf.FM(2, sweeps=6000).fit(small.data.select(np.arange(len(small.data)) != gone), **small.features)
        for gone in (-1, position)
    )
    expected = every.predict(0, items) - without.predict(0, items)
    assert np.linalg.norm(influence[:, position] - expected) < 0.25 * np.linalg.norm(expected)


def test_the_papers_estimate_differs_from_the_paired_one_by_the_same_drift_for_each_interaction():
    plain, paired = (
        cf.Explainer(small_fm(), influence=name).influence(0, [68, 69]) for name in ("data", "data-paired")
    )
    drift = plain - paired
    assert np.ptp(drift, axis=1).max() < 1e-5 < np.abs(drift).min()


def test_db_fm_depends_neither_on_threads_nor_on_the_batch():
    explainer = cf.Explainer(small_fm(), "db-fm", steps=3, device="cpu")
    with threads(3):
        together = explainer.explain(USERS)
    with threads(1):
        alone = [explainer.explain([user])[0] for user in USERS]
    assert answers(together) == answers(alone)
    assert together[0].margin == alone[0].margin
    assert together[2].status == "no_history"
    assert together.settings["method"] == "db-fm"
    assert together.settings["steps"] == 3
    assert len(explainer.explain([])) == 0


def greedy_by_the_book(scores, influence):
    order = np.argsort(-influence[0], kind="stable")
    for size in range(1, (influence[0] > 0).sum() + 1):
        if leader := (scores - influence[:, order[:size]].sum(1)).argmax():
            return order[:size], leader
    return None


@pytest.mark.parametrize("kind", ["mf", "implicit-mf", "ncf", "fm"])
@pytest.mark.parametrize("influence", ["pair", "user", "data", "data-paired"])
def test_every_influence_combines_with_every_search(kind, influence, device):
    model, settings = model_of(kind), {"influence": influence, "device": device}
    if kind == "fm" and influence == "pair":
        with pytest.raises(InputError, match="items' side"):
            cf.Explainer(model, **settings).explain(USERS)
        return
    settings |= {"steps": 2} if influence.startswith("data") else {}
    native, own, iterative = (
        cf.Explainer(model, search=search, **settings).explain(USERS)
        for search in ("greedy", greedy_by_the_book, "iterative")
    )
    assert answers(own) == answers(native)
    assert all(len(a.removed) <= len(b.removed) for a, b in zip(iterative, native, strict=True) if b.removed)


@pytest.mark.parametrize("removable", [None, lambda rating: rating >= 3])
def test_own_functions_give_the_built_in_answers(removable, device):
    model = model_of("mf")
    built_in = cf.Explainer(model, influence="user", search="greedy", device=device)

    def mine(user, history, items):
        assert history.tolist() == model.data.history(user).tolist()
        return built_in.influence(user, items)

    why = cf.Explainer(model, influence=mine, search=greedy_by_the_book, device=device).explain(
        removable=removable
    )
    assert answers(why) == answers(built_in.explain(removable=removable))
    assert (why.sizes > 0).sum() > 10
    assert why.settings["method"] == "mine+greedy_by_the_book"


def test_data_influence_skips_only_what_cannot_be_removed():
    explainer, liked = cf.Explainer(small_fm(), "db-fm", steps=3), {"removable": lambda rating: rating >= 2}
    in_full = cf.Explainer(small_fm(), influence=lambda user, _, items: explainer.influence(user, items))
    assert answers(explainer.explain(USERS, **liked)) == answers(in_full.explain(USERS, **liked))


def test_a_set_beyond_the_limits_is_no_set():
    whole = cf.Explainer(model_of("mf"), search=lambda _, influence: (range(influence.shape[1]), 1))
    large = cf.Explainer(model_of("mf"), search=lambda *_: ([0, 1], 1), max_size=1)
    assert [each.explain([0])[0].status for each in (whole, large)] == ["none", "none"]


@pytest.mark.parametrize(
    "answer", [([], 1), ([0, 0], 1), ([-1], 1), ([99], 1), ([0], 0), ([0], 5), ([0.5], 1), 3, [0]]
)
def test_a_bad_search_result_is_named(answer):
    with pytest.raises(InputError, match="must return None or"):
        cf.Explainer(model_of("mf"), search=lambda *_: answer).explain([0])


def test_a_bad_influence_is_named_or_fails_that_user_alone():
    def explain(function):
        return cf.Explainer(model_of("mf"), influence=function).explain([0, 1])

    for result in np.ones(3), "text":
        with pytest.raises(InputError, match="shape"):
            explain(lambda *_, result=result: result)
    why = explain(lambda user, history, items: np.full((len(items), len(history)), 0.0 if user else np.nan))
    assert [one.status for one in why] == ["failed", "none"]


def test_what_cannot_be_combined_says_why():
    with pytest.raises(InputError, match="data-based"):
        cf.Explainer(model_of("mf"), steps=5)
    with pytest.raises(InputError, match="trained on"):
        cf.Explainer(model_of("mf"), "db-fm").explain(histories={100: {1: 5.0, 2: 1.0}})


def test_a_folder_is_not_resumed_with_another_function_of_the_same_name(tmp_path):
    cf.explain_to(cf.Explainer(model_of("mf"), search=lambda *_: None), tmp_path, USERS)
    with pytest.raises(InputError, match="another function"):
        cf.explain_to(cf.Explainer(model_of("mf"), search=lambda *_: ([0], 1)), tmp_path, USERS)
