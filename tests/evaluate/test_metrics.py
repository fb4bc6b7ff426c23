"""The finer metrics, against hand calculation and plain loops."""

import math
from dataclasses import replace

import numpy as np
import pytest

import cfrec_fast as cf
from cfrec_fast.errors import InputError
from cfrec_fast.evaluate.verification import Verification
from oracle_cases import fitted


def verdicts(holds, sizes=None, gaps=None):
    holds, count = np.array(holds, bool), len(holds)
    order = np.arange(count)
    sizes, gaps = np.array(sizes or [1] * count), order / 10 if gaps is None else np.array(gaps)
    why = cf.read_explanations(
        [{"user": user, "item": 1, "removed": [2], "replacement": 3} for user in order]
    )
    return Verification(
        "warm",
        1,
        order,
        order,
        sizes,
        holds,
        holds,
        holds,
        ~holds,
        gaps,
        count - order,
        explanations=why,
        fingerprint="m1",
    )


def test_intervals():
    result = verdicts([1] * 54 + [0] * 46, sizes=[2, 8] * 50)
    assert result.interval() == pytest.approx((0.4426, 0.6344), abs=1e-4)  # Wilson's formula
    assert result.interval("placebo") == pytest.approx((1 - 0.6344, 1 - 0.4426), abs=1e-4)
    assert result.interval("aes") == pytest.approx((5 - 1.96 * 3 / 54**0.5, 5 + 1.96 * 3 / 54**0.5), abs=0.12)
    assert math.isnan(verdicts([1, 0]).interval("aes").low)
    for bad in ({"metric": "mood"}, {"confidence": 95}):
        with pytest.raises(InputError, match=next(iter(bad))):
            result.interval(**bad)


def test_splits_by_gap_and_history():
    result = verdicts([1, 1, 1, 0, 0, 0])
    assert {bounds: part.esp for bounds, part in result.by_gap(2).items()} == {(0, 0.2): 1, (0.3, 0.5): 0}
    by_history = {bounds: part.esp for bounds, part in result.by_history(3).items()}
    assert by_history == {(1, 2): 0, (3, 4): 0.5, (5, 6): 1}
    assert list(verdicts([1, 0, 1], gaps=[2, 2, 2]).by_gap(9)) == [(2, 2)]


def test_stated_confidence_is_set_against_the_verdicts():
    rows = [(0.6, "weak"), (0.6, "weak"), (0.92, "found"), (0.94, "found"), (None, "found")]
    claim = {"user": 1, "item": 1, "removed": [2], "replacement": 3}
    why = cf.read_explanations([{**claim, "confidence": sure, "status": status} for sure, status in rows])
    result = replace(verdicts([1, 0, 1, 1, 0]), explanations=why)
    np.testing.assert_allclose(result.reliability(), [(0.6, 0.5, 2), (0.93, 1, 2)])
    assert result.found_hold == 2 / 3
    assert "say little" in str(result) and "say little" not in str(result[2:4])


def test_a_paired_comparison():
    first = verdicts([1] * 13 + [0] * 3, sizes=[1, 2, 3, 4, 5, 6] + [20] * 10)
    second = verdicts([1] * 6 + [0] * 7 + [1, 0, 0], sizes=[2, 4, 6, 8, 10, 12] + [1] * 10)
    result = cf.compare(first, second)
    assert (result.esp, result.shared, result.shared_size) == ((13 / 16, 7 / 16), 6, (3.5, 7))
    assert (result.esp_p_value, result.size_p_value) == pytest.approx((2 * 9 / 2**8, 2 / 2**6))
    assert cf.compare(first, first)[1::3] == (1, 1)
    assert cf.compare(first, second[::-1]) == result
    with pytest.raises(InputError, match="same users"):
        cf.compare(first[1:], second[:-1])
    with pytest.raises(InputError, match="different models"):
        cf.compare(first, replace(second, fingerprint="m2"))


def test_random_sets_and_the_columns_of_a_verification(device):
    model = fitted("MF")
    why = cf.Explainer(model, device=device).explain(range(1, 17))
    chance = cf.random_sets(model, why)
    assert chance == cf.random_sets(model, why) != cf.random_sets(model, why, seed=1)
    for real, drawn in zip(why, chance, strict=True):
        assert (drawn.item, drawn.replacement) == (real.item, real.replacement)
        assert len(set(drawn.removed) & set(model.data.history(real.user))) == len(real.removed)

    result, baseline = (cf.verify(model, each, device=device) for each in (why, chance))
    assert baseline.esp < result.esp / 2 and baseline.displacement >= baseline.esp
    assert result.users.tolist() == list(range(1, 17))
    assert result.history_lengths.tolist() == [len(model.data.history(user)) for user in range(1, 17)]
    assert result.gaps == pytest.approx(-np.diff(model.recommend(range(1, 17), 2).scores)[:, 0], abs=1e-5)


@pytest.mark.parametrize(("n", "relevant"), [(5, None), (3, 4), (200, None)])
def test_accuracy_is_that_of_plain_loops(n, relevant):
    train, test = cf.random_split(cf.generate(40, 50, 900))
    model = cf.MF(dim=4, regularization=1.0).fit(train, device="cpu")
    errors = [
        np.mean([(model.predict(row["user"], row["item"])[0] - row["rating"]) ** 2 for row in rows])
        for rows in (train.to_arrow().to_pylist(), test.to_arrow().to_pylist())
    ]
    gains, recalls = [], []
    for user in test.user_ids:
        rows = [row for row in test.to_arrow().to_pylist() if row["user"] == user]
        if wanted := {row["item"] for row in rows if row["rating"] >= (relevant or 0)}:
            places = [place for place, item in enumerate(model.recommend(user, n).items) if item in wanted]
            ideal = sum(1 / math.log2(place + 2) for place in range(min(n, len(wanted))))
            gains.append(sum(1 / math.log2(place + 2) for place in places) / ideal)
            recalls.append(len(places) / len(wanted))
    expected = errors[0], errors[1] ** 0.5, np.mean(gains), np.mean(recalls)
    assert cf.accuracy(model, test, n, relevant=relevant) == pytest.approx(expected, rel=1e-5)


def test_accuracy_refuses_training_data():
    with pytest.raises(InputError, match="was trained on 4,800 of these"):
        cf.accuracy(fitted("MF"), fitted("MF").data)
