"""The error model against errors of a known law, and calibration against retraining on other users."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import cfrec_fast as cf
from adapters import outside
from cfrec_fast import tuning
from cfrec_fast.counterfactual.calibration import Evidence, bar, learn, scales
from cfrec_fast.errors import InputError
from cfrec_fast.evaluate.calibrate import calibration_users
from cfrec_fast.models import storage
from cfrec_fast.models.base import CPU
from cfrec_fast.models.calibration import Calibration

DATA = cf.generate(400, 120, 9_000).compact()
OTHERS = np.delete(DATA.user_ids, calibration_users(DATA))
VAGUE = Calibration(0.01, 0.05, 0.05, 0.0, 0.0, ())


def simulated(count, seed):
    rng = np.random.default_rng(seed)
    history, size, change = 2 ** rng.uniform(2, 8, count), rng.integers(1, 9, count), rng.random(count)
    errors = (history**-0.5 + 0.1 * change) * rng.standard_t(4, count)
    return Evidence(history, size, change, rng.random(count), errors)


@pytest.mark.parametrize("confidence", [0.7, 0.9, 0.97])
def test_margins_cover_new_errors_of_short_and_long_histories(confidence):
    new, learnt = simulated(8000, 1), learn(simulated(2000, 0), VAGUE)
    margins = bar(learnt, torch.tensor(new.history), 1.0, confidence=confidence, caution=1.0).margins
    base, share, share_of_one = margins.numpy().T
    covered = new.error < base + (share + share_of_one / new.size) * new.change
    for part in (new.history < 32, new.history >= 32):
        assert covered[part].mean() == pytest.approx(confidence, abs=0.03)


def test_leads_that_are_large_only_by_error_are_not_trusted():
    usual = simulated(400, 0)
    lucky = np.arange(400) < 25
    learnt = learn(usual._replace(lead=5.0 * lucky, error=usual.error + 6 * lucky), VAGUE)
    base, share, _ = bar(learnt, torch.tensor(usual.history), 1.0, confidence=0.9, caution=1.0).margins.T
    assert (base.numpy() + share.numpy() * usual.change > 3)[lucky].mean() > 0.5


def test_low_levels_come_true_where_errors_grow_with_the_lead():
    def overstated(count, seed):
        usual = simulated(count, seed)
        return usual._replace(error=usual.error + 0.6 * usual.lead - 0.1)

    new, learnt = overstated(20_000, 1), learn(overstated(2000, 0), VAGUE)
    stated = np.interp(new.lead / scales(learnt, new), learnt.errors, learnt.levels)
    for low, high in ((0.5, 0.75), (0.75, 0.9), (0.9, 1.0)):
        own = (stated >= low) & (stated < high)
        assert (new.lead > new.error)[own].mean() == pytest.approx(stated[own].mean(), abs=0.04)


def test_few_sets_vouch_for_less():
    assert learn(simulated(40, 0), VAGUE).levels[-1] == 0.95


@cache
def svd(**options):
    return cf.wrap(outside.surprise_model(DATA, n_factors=8, n_epochs=30, lr_all=0.02), **options)


def column(why, name):
    return why.to_arrow()[name].to_numpy(zero_copy_only=False)


def test_wrap_calibrates_and_the_confidence_comes_true():
    model = svd()
    assert model.calibration.sets >= 100 and svd(calibrate=False).calibration is None
    assert model.fingerprint() == svd(calibrate=False).fingerprint()
    why = cf.Explainer(model).explain(OTHERS)
    check = cf.verify(model, why[why.sizes > 0], group=10)
    assert check.protocol == "scratch" and check.placebo < 0.05 and check.found_hold >= 0.88
    assert check.holds.mean() == pytest.approx(column(check.explanations, "confidence").mean(), abs=0.07)
    assert "by their stated confidence" in str(check)
    assert cf.verify(model, why[:2], steps=1).protocol == "warm"


@pytest.mark.parametrize("question", [{}, {"top_n": 3}])
def test_found_means_the_confidence_asked_for(question, backend):
    sizes, users = [], OTHERS[:30]
    for confidence in (0.3, 0.9, 0.98):
        explainer = cf.Explainer(svd(), confidence=confidence, device=backend)
        why = explainer.explain(users, **question)
        stated, found = column(why, "confidence"), column(why, "status") == "found"
        assert found.any() and np.array_equal(found, stated >= confidence)
        assert np.array_equal(np.isnan(stated), why.sizes == 0)
        np.testing.assert_equal(column(explainer.explain(users[7:8], **question), "confidence"), stated[7:8])
        sizes.append(why.sizes.mean())
    assert sizes[0] < sizes[1] < sizes[2]


def test_an_estimate_is_never_certain():
    assert "found" not in column(cf.Explainer(svd(), confidence=1).explain(OTHERS[:5]), "status")
    for confidence in (0, 90, "high"):
        with pytest.raises(InputError, match="confidence"):
            cf.Explainer(svd(), confidence=confidence)


def test_a_file_keeps_the_calibration_and_the_protocol(tmp_path):
    svd().save(tmp_path / "model")
    loaded = cf.load(tmp_path / "model")
    assert (loaded.calibration, loaded.protocol) == (svd().calibration, "scratch")


def test_a_file_without_doubt_or_correction_opens(tmp_path):
    tensors, description = svd().stored()
    for name in ("doubt", "correction"):
        del description["calibration"][name]
    storage.write(tmp_path / "model", tensors, description)
    assert cf.load(tmp_path / "model").calibration == replace(svd().calibration, doubt=0.0)


@cache
def drifting():
    """Stopped so early that training on changes most users' first item."""
    model = cf.wrap(outside.surprise_model(DATA, n_factors=8, n_epochs=10, lr_all=0.02), calibrate=False)
    return cf.calibrate(model, protocol="warm", retrainings=8)


@pytest.mark.parametrize("question", [{}, {"top_n": 3}])
def test_a_drift_is_learnt_and_is_never_the_cause(question, backend):
    model, users = drifting(), OTHERS[:60]
    assert svd().calibration.correction is None and model.calibration.correction.drift_share > 0.8
    explainer = cf.Explainer(model, device=backend)
    why = explainer.explain(users, **question)
    found = why[column(why, "status") == "found"]
    check = cf.verify(model, found, group=20, device="cpu")
    assert len(found) > 0.3 * len(users) and check.found_hold >= 0.85
    assert explainer.explain(users[7:8], **question)[0] == why[7]
    for one in found[:10]:  # what_if knows nothing of the drift
        assert one.item not in explainer.what_if(one.user, one.removed, n=question.get("top_n", 1)).items


def test_reasons_allow_for_the_drift():
    decisive = cf.Explainer(drifting()).reasons(OTHERS, n=3, size=5).to_explanations()
    assert len(decisive) >= 30 and cf.verify(drifting(), decisive, group=20).esp >= 0.88


def test_a_file_keeps_the_drift(tmp_path):
    drifting().save(tmp_path / "model")
    loaded = cf.load(tmp_path / "model")
    assert loaded.fingerprint() == drifting().fingerprint()
    assert [*cf.Explainer(loaded).explain(OTHERS[:20])] == [*cf.Explainer(drifting()).explain(OTHERS[:20])]


def test_an_fm_measures_the_noise_of_its_chain():
    """Against that between two chains."""
    for sweeps in (40, 1000):
        first, second = (cf.FM(4, seed, sweeps=sweeps).fit(DATA, device="cpu") for seed in (0, 1))
        users, items = DATA.user_ids.repeat(5), first.recommend(n=5).items.ravel()
        shifts = (second.predict(users, items) - first.predict(users, items)).reshape(-1, 5)
        noise = np.sqrt(np.mean((shifts[:, 1:] - shifts[:, :1]) ** 2) / 2) / first.scorer(CPU).unit
        stated = first.calibration.base / Calibration.prior("faint posterior", DATA).base * tuning.CHAIN_NOISE
        assert first.calibration.sets == 0 and 0.5 < stated / noise < 2


@pytest.mark.parametrize("has_taste", [True, False])
def test_an_fm_does_not_trust_the_noise_of_its_samples(has_taste):
    data = DATA if has_taste else replace(DATA, values=np.random.default_rng(0).permutation(DATA.values))
    model = cf.FM(sweeps=600).fit(data, device="cpu")
    why = cf.Explainer(model).explain(OTHERS)
    check = cf.verify(model, why[why.sizes > 0][:60], group=15)
    assert check.holds.mean() > column(check.explanations, "confidence").mean() - 0.15
    assert check.found_hold > 0.8 if has_taste else (column(why, "status") == "found").sum() <= 2


def test_a_failure_loses_nothing_and_a_new_fit_forgets():
    model = cf.calibrate(cf.MF(4, 2.0, sweeps=8).fit(DATA), retrainings=4)
    before = model.calibration
    with pytest.raises(InputError, match="no protocol"):
        cf.calibrate(model, protocol="published")
    assert before.sets >= 30 and (model.calibration, model.protocol) == (before, "warm")
    assert model.fit(DATA).calibration is None


def test_exact_claims_need_none():
    model = cf.calibrate(cf.EASE().fit(replace(DATA, kind="counts")))
    why = cf.Explainer(model).explain(OTHERS[:5])
    assert model.calibration is None and set(column(why[why.sizes > 0], "confidence")) == {1}


def test_a_trainer_that_is_all_noise_gives_nothing_found():
    matrix = outside.matrix_of(DATA)
    model = cf.wrap(
        outside.implicit_model("bpr", matrix, factors=8, iterations=30, learning_rate=0.3), matrix
    )
    why = cf.Explainer(model).explain(np.flatnonzero(np.isin(DATA.user_ids, OTHERS))[:60])
    why = why[why.sizes > 0]
    assert (column(why, "cause") == "trainer_noise").mean() > 0.7
    assert cf.verify(model, why, group=30).is_noisy


def test_the_placebo_of_a_list_is_about_leaving_it():
    first, listed = (
        cf.verify(svd(), cf.Explainer(svd()).explain(OTHERS, **question), protocol="warm", group=200)
        for question in ({}, {"top_n": 30})
    )
    assert listed.placebo < 0.02 and first.placebo > 0.1


class Dot(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.user, self.item = (nn.Parameter(model.weights[side].clone()) for side in ("user", "item"))

    def forward(self, users, items):
        return (self.user[users] * self.item[items]).sum(1) + 3.5


def test_nothing_is_found_where_nothing_can_retrain():
    model = cf.wrap(Dot(svd()), DATA, check_data=False)
    retrained, rescored = (cf.Explainer(model, claim=c).explain(OTHERS[:9]) for c in (None, "rescored"))
    told = {(one.status, one.cause, one.confidence) for one in retrained if one.removed}
    assert told == {("weak", "trainer_noise", None)} and "found" in column(rescored, "status")
    with pytest.raises(cf.CfrecError, match="retrain="):
        cf.calibrate(model)


def test_wrap_outlives_an_endless_or_broken_trainer(caplog):
    def endless(module, data):
        while True:
            torch.empty(10**7)

    for retrain, said in ((endless, "too much work"), (lambda module, data: 1 / 0, "division by zero")):
        assert cf.wrap(Dot(svd()), DATA, retrain=retrain, check_data=False).calibration is None
        assert said in caplog.text
