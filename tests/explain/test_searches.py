"""The paper's two searches, against naive ones and against the original implementation."""

from functools import cache

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cfrec_fast as cf
from oracle import Oracle, greedy, iterative_greedy
from oracle_cases import SHAPES, Shape, answers_of, random_model
from oracle_reference import original_answers, reference_model

SEARCHES = {"greedy": greedy, "iterative": iterative_greedy}

shapes = st.builds(
    Shape,
    dim=st.integers(2, 20),
    hidden=st.none() | st.lists(st.integers(2, 20), min_size=1, max_size=4).map(tuple),
    lengths=st.lists(st.integers(0, 40), min_size=1, max_size=4).filter(any).map(tuple),
    items=st.integers(42, 90),
    seed=st.integers(0, 2**16),
)


def naive(model, search, **options):
    oracle = Oracle.of(model)
    return [oracle.explain(user, search, **options) for user in range(model.data.n_users)]


@cache
def naive_accent(shape):
    return naive(random_model(shape), iterative_greedy)


@pytest.mark.parametrize("shape", SHAPES[1:6] + SHAPES[7:], ids=str)
def test_random_shapes(shape, backend):
    why = cf.Explainer(random_model(shape), "accent", device=backend).explain()
    assert answers_of(why) == naive_accent(shape)


@pytest.mark.parametrize("hidden", [None, (5, 3)])
@pytest.mark.parametrize(("method", "search"), [("accent", iterative_greedy), ("fia", greedy)])
def test_tiny_shapes(method, search, hidden, backend):
    model = random_model(Shape(3, hidden, lengths=(1, 9, 14), items=30, seed=1))
    expected = naive(model, search)
    assert answers_of(cf.Explainer(model, method, device=backend).explain()) == expected
    assert any(removed for _, removed, _ in expected)


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    shape=shapes,
    search=st.sampled_from(sorted(SEARCHES)),
    scope=st.sampled_from(["pair", "user"]),
    k=st.integers(2, 12),
    max_size=st.sampled_from([1, 2, 3, 50]),
)
def test_any_settings(device, shape, search, scope, k, max_size):
    model = random_model(shape)
    why = cf.Explainer(model, influence=scope, search=search, k=k, max_size=max_size, device=device).explain()
    assert answers_of(why) == naive(model, SEARCHES[search], scope=scope, k=k, max_size=max_size)


def test_margin_is_the_estimated_lead(device):
    model = random_model(Shape(7))
    oracle, why = Oracle.of(model), cf.Explainer(model, "accent", device=device).explain()
    assert why.sizes.any()
    for one in why[why.sizes > 0]:
        items, scores = oracle.top(one.user, 5)
        assert one.margin == pytest.approx(
            iterative_greedy(scores, oracle.influence(one.user, items)).lead, abs=1e-4
        )


def test_the_original_answers(backend):
    originals = original_answers()
    explainer = cf.Explainer(reference_model("ncf-published"), "accent", device=backend)
    why = explainer.explain([original["user"] for original in originals])
    assert answers_of(why) == [(o["top"][0], o["removed"], o["replacement"]) for o in originals]


def test_a_model_that_sits_on_its_kinks(backend):
    model = reference_model("ncf-converged")
    oracle, users = Oracle.of(model), list(range(0, 452, 15))
    why = cf.Explainer(model, "accent", device=backend).explain(users)
    assert answers_of(why) == [oracle.explain(user, iterative_greedy) for user in users]
