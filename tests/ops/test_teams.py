"""What only a team of several groups does: sharing a crowded entity, and taking task after task."""

import numpy as np
import pytest

import cfrec_fast as cf
from cfrec_fast.ops import native
from oracle_cases import Shape, random_model


def on_the_plainest_level(work):
    with native.use_simd(native.simd_levels()[0]):
        return work("cpu")


def test_the_sampler_with_a_crowded_user(backend):
    data = random_model(Shape(2, lengths=(3, 1_100, 7), items=1_100)).data

    def scores(device):
        return cf.FM(3, sweeps=2, burn_in=1).fit(data, device).predict(data.users, data.items)

    np.testing.assert_allclose(scores(backend), on_the_plainest_level(scores), atol=2e-3)


def test_the_full_system_with_a_crowded_user(backend):
    model = random_model(Shape(2, lengths=(3, 1_030), items=1_040))

    def influence(device):
        return cf.Explainer(model, influence="full", device=device).influence(0, [0, 1])

    expected = on_the_plainest_level(influence)
    np.testing.assert_allclose(influence(backend), expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize("method", ["refit", "accent"])
def test_long_and_usual_histories_get_the_answers_that_they_get_alone(method, backend):
    lengths = (2_300, 2_200, 2_100, *range(900, 200, -70), 5)
    explainer = cf.Explainer(
        random_model(Shape(24, lengths=lengths, items=2_400)), method, max_size=2, device=backend
    )
    together = explainer.explain()
    for user in range(len(lengths)):
        assert explainer.explain([user]) == together[[user]]
