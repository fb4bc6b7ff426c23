"""`verify` against retraining in plain PyTorch, and on claims that are known to be false."""

from functools import cache

import numpy as np
import pytest

import cfrec_fast as cf
from baselines.training import retrain_warm
from cfrec_fast.errors import InputError
from oracle import Oracle, Ratings
from oracle_cases import fitted, without


def with_sets(model, users, **question):
    why = cf.Explainer(model, device="cpu").explain(users, **question)
    return why[why.sizes > 0]


def changed(why, **columns):
    """The explanations as plain dicts, with other values in some columns."""
    rows = why.to_arrow().to_pylist()
    return [row | {name: values[n] for name, values in columns.items()} for n, row in enumerate(rows)]


@cache
def retrained_claims(kind, count):
    """Claims, every third with a mere single item, and the scores that plain retraining gives."""
    model, claims, retrained = fitted(kind), [], []
    for n, one in enumerate(with_sets(model, range(1, 21))[:count]):
        removed = one.removed if n % 3 else model.data.history(one.user)[:1].tolist()
        weights = retrain_warm(model, without(model.data, one.user, removed))
        claims.append({"user": one.user, "item": one.item, "removed": removed})
        retrained.append(Oracle(weights, Ratings.of(model.data), 0.0).catalogue(one.user - 1))
    return claims, retrained


@pytest.mark.parametrize(("kind", "count"), [("MF", 12), ("NCF", 8)])
@pytest.mark.parametrize("rank", [0, 3])
def test_verdicts_and_figures_are_those_of_plain_retraining(kind, count, rank, device):
    """Each claim names as replacement the item at `rank` after retraining, not counting the old item."""
    claims, holds, passes = [], [], []
    for claim, scores in zip(*retrained_claims(kind, count), strict=True):
        ranking = (scores.argsort(descending=True) + 1).tolist()
        replacement = [item for item in ranking if item != claim["item"]][rank]
        claims.append(claim | {"replacement": replacement})
        holds.append(replacement == ranking[0])
        passes.append(ranking.index(replacement) < ranking.index(claim["item"]))
    assert any(holds) == (rank == 0)

    result = cf.verify(fitted(kind), claims, device=device)
    assert result.holds.tolist() == holds
    assert (result.esp, result.esp_pairwise) == pytest.approx((np.mean(holds), np.mean(passes)))
    if any(holds):
        assert result.aes == pytest.approx(
            np.array([len(claim["removed"]) for claim in claims])[holds].mean()
        )


def test_users_without_a_set_count_as_misses(device):
    model = fitted("MF")
    why = cf.Explainer(model, max_size=1, device=device).explain(range(1, 31))
    result = cf.verify(model, why, device=device)
    assert 0 < result.explained == pytest.approx((why.sizes > 0).mean()) and result.explained < 1
    assert len(result.holds) == 30
    assert not result.holds[why.sizes == 0].any()
    assert result.esp == pytest.approx(result.holds.mean())


@pytest.mark.parametrize("question", ["top_n", "target"])
def test_each_question_is_judged_by_its_own_claim(question, device):
    model, users = fitted("MF"), range(1, 17)
    top = model.recommend(users, 4).items
    why = with_sets(
        model, users, **({"item": top[:, 2], "top_n": 3} if question == "top_n" else {"target": top[:, 3]})
    )
    assert cf.verify(model, why, device=device).esp >= 0.9
    if question == "top_n":  # the item leaves the top 3, but not the top 20
        false = changed(why, top_n=[20] * len(why))
    else:
        far = model.recommend([one.user for one in why], 20).items[:, -1].tolist()
        false = changed(why, target=far, replacement=far)
    assert cf.verify(model, false, device=device).esp <= 0.1


def test_candidates_are_needed_to_judge_a_restricted_question(device):
    model, candidates = fitted("MF"), list(range(1, 91, 5))
    rows = changed(with_sets(model, range(1, 17), candidates=candidates))
    assert cf.verify(model, rows, candidates=candidates, device=device).esp >= 0.9
    with pytest.raises(InputError, match="candidates"):
        cf.verify(model, rows, device=device)


def test_the_placebo_shows_a_model_that_has_not_converged(device):
    settled = fitted("NCF")
    unsettled = cf.NCF(dim=8, steps=20).fit(settled.data, device=device)
    placebos = [
        cf.verify(model, cf.Explainer(model, "accent").explain(), group=120, device=device).placebo
        for model in (settled, unsettled)
    ]
    assert placebos[0] <= 0.05 < 0.3 < placebos[1]


def test_samples_and_groups(device):
    model = fitted("MF")
    why, fingerprint = cf.Explainer(model, device=device).explain(), model.fingerprint()
    whole = cf.verify(model, why, device=device)
    some, other = (cf.verify(model, why, sample=15, seed=seed, device=device) for seed in (0, 1))
    assert len(set(some.indices)) == 15
    assert set(some.indices) != set(other.indices)
    assert some.holds.tolist() == whole.holds[some.indices].tolist()

    grouped = cf.verify(model, why, group=3, device=device)
    assert (grouped.group, grouped.protocol) == (3, "warm")
    assert (grouped.holds == whole.holds).mean() >= 0.8
    assert "placebo" in str(grouped).lower()
    assert model.fingerprint() == fingerprint


def test_two_claims_about_one_user_never_share_a_retraining(device):
    model = fitted("MF")
    (true,) = changed(with_sets(model, range(1, 9))[:1])
    rest = np.setdiff1d(model.data.history(true["user"]), true["removed"])[1:].tolist()
    claims = [true, true | {"removed": rest}]
    alone, grouped = (cf.verify(model, claims, group=n, device=device).holds.tolist() for n in (1, 2))
    assert grouped == alone == [True, False]


def test_a_set_from_outside_the_history_is_refused():
    model = fitted("MF")
    first, second, unseen = model.recommend(1, 3).items.tolist()
    with pytest.raises(InputError, match=str(unseen)):
        cf.verify(model, [{"user": 1, "item": first, "removed": [unseen], "replacement": second}])


@pytest.mark.parametrize(
    ("setting", "value"), [("protocol", "magic"), ("sample", 0), ("group", 0), ("steps", 0)]
)
def test_bad_settings(setting, value):
    with pytest.raises(InputError, match=setting):
        cf.verify(fitted("MF"), with_sets(fitted("MF"), range(1, 5)), **{setting: value})
