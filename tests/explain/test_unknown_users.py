"""An unknown user comes back under the ID that was asked for."""

import pytest

import cfrec_fast as cf


@pytest.fixture(scope="module")
def explainer():
    return cf.Explainer(cf.EASE(10.0).fit(cf.generate(30, 40, 400)))


@pytest.mark.parametrize("stranger", ["007", "+7", "0x7", "-0", "9" * 19, "nobody"])
def test_text_that_is_no_plain_number_stays_text(explainer, stranger):
    for results in (explainer.explain([7, stranger]), explainer.reasons([7, stranger], n=1)):
        assert [one.user for one in results] == ["7", stranger]
        assert results[1].cause == "unknown_user"


@pytest.mark.parametrize("stranger", [999, "999"])
def test_a_number_stays_a_number(explainer, stranger):
    for results in (explainer.explain([7, stranger]), explainer.reasons([7, stranger], n=1)):
        assert [one.user for one in results] == [7, 999]
