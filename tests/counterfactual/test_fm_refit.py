"""Refit over posterior samples, against float64 solves of each sample and against fresh chains."""

import numpy as np
import pytest

import cfrec_fast as cf
from cfrec_fast.ops import native
from fm_oracle import conditional_scores, scores_without, small_fm, smoothed, world
from measure import threads


def ranking_without(model, one):
    scores = np.where(world().rated[one.user], -np.inf, scores_without(model, one.user, one.removed))
    return np.argsort(-scores), -np.sort(-scores)


def with_sets(why, least):
    chosen = [one for one in why if len(one.removed)]
    assert len(chosen) >= least
    return chosen


@pytest.mark.parametrize("with_features", [False, True])
def test_what_if_averages_each_samples_ridge_solution(with_features, backend):
    model = small_fm(with_features)
    explainer = cf.Explainer(model, device=backend)
    for user, count in (0, 1), (5, 6), (9, 99):
        removed = model.data.history(user)[:count]
        items, scores = explainer.what_if(user, removed, n=20)
        np.testing.assert_allclose(scores, scores_without(model, user, removed)[items], atol=2e-4)


@pytest.mark.parametrize("with_features", [False, True])
def test_sets_flip_the_oracle_and_have_nothing_to_spare(with_features, backend):
    model = small_fm(with_features)
    why = cf.Explainer(model, device=backend, margin=0).explain()
    assert why[44].status == "no_history"
    for one in with_sets(why, 20):
        order, scores = ranking_without(model, one)
        assert order[0] == one.replacement != one.item
        assert one.margin == pytest.approx(scores[0] - scores[1], abs=2e-4)
        for spared in one.removed:
            rest = np.where(
                world().rated[one.user],
                -np.inf,
                scores_without(model, one.user, list(set(one.removed) - {spared})),
            )
            assert rest.max() - rest[one.replacement] > -2e-4 and rest.argmax() != one.replacement


def test_answers_depend_on_no_backend_thread_count_or_batch(backend):
    with threads(1), native.use_simd(native.simd_levels()[0]):
        model = cf.FM(2, sweeps=400, samples=2).fit(world().data, "cpu", **world().features)
        alone = [cf.Explainer(model, k=2, max_size=3, device="cpu").explain([user])[0] for user in range(4)]
    together = cf.Explainer(model, k=2, max_size=3, device=backend).explain([3, 2, 1, 0])
    assert [list(one.removed) for one in together][::-1] == [list(one.removed) for one in alone]
    assert any(len(one.removed) for one in alone)


def test_why_in_the_top_n(device):
    model = small_fm()
    second = model.recommend(model.data.user_ids, 2).items[:, 1]
    for one in with_sets(cf.Explainer(model, device=device).explain(item=second, top_n=3), 20):
        top = ranking_without(model, one)[0][:3]
        assert one.item not in top
        assert one.replacement in top


def test_why_not_within_candidates_and_removable_items(device):
    model, candidates, removable = small_fm(), np.arange(0, 70, 2), np.arange(60)
    targets = model.recommend(model.data.user_ids, 3, candidates).items[:, 2]
    why = cf.Explainer(model, device=device).explain(
        target=targets, candidates=candidates, removable=removable
    )
    for one in with_sets(why, 8):
        order = ranking_without(model, one)[0]
        assert order[order % 2 == 0][0] == targets[one.user]
        assert max(one.removed) < 60


def test_a_new_user_is_folded_in_with_the_typical_users_prior(device):
    model, small = small_fm(), world()
    own = [small.data.users == user for user in range(20)]
    histories = {
        100 + user: dict(zip(small.data.items[rows].tolist(), small.data.values[rows].tolist(), strict=True))
        for user, rows in enumerate(own)
    }

    def first(history, removed):
        kept = {item: rating for item, rating in history.items() if item not in removed}
        scores = conditional_scores(
            model, list(kept), np.array(list(kept.values())), small.user_features.mean(0)
        )
        fixed = model.weights["item_bias"].numpy()
        scores = fixed + smoothed(model, scores - fixed)
        scores[list(history)] = -np.inf
        return scores.argmax()

    why = cf.Explainer(model, device=device).explain(histories=histories)
    for one in with_sets(why, 10):
        assert (first(histories[one.user], []), first(histories[one.user], one.removed)) == (
            one.item,
            one.replacement,
        )
    assert cf.verify(model, why, device=device).holds.tolist() == (why.sizes > 0).tolist()


def test_fresh_chains_bear_the_sets_out(device):
    model = cf.FM(4, sweeps=1000, samples=50).fit(cf.generate(200, 120, 8000), "cpu")
    explainer = cf.Explainer(model, device=device)
    why = explainer.explain(model.data.user_ids[:20])
    seen = cf.verify(model, why, group=2, device=device)
    assert seen.explained >= 0.7
    assert seen.holds.sum() >= 0.75 * (why.sizes > 0).sum()
    certified = explainer.explain([one.user for one in with_sets(why, 2)[:2]], certify=True)
    assert cf.verify(model, certified, device=device).esp == 1


def test_influence_is_the_effect_of_each_single_removal():
    explainer = cf.Explainer(small_fm())
    item, history = small_fm().recommend(0, 1).items, small_fm().data.history(0)
    after = [explainer.what_if(0, [each], 1, item).scores[0] for each in history]
    np.testing.assert_allclose(
        explainer.influence(0, item)[0], small_fm().predict(0, item) - after, atol=1e-5
    )
