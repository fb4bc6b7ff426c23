"""Results depend neither on the thread count, nor on the batch, nor on the caller's threads or forks."""

import copy
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.models import rows
from measure import threads
from oracle_cases import fitted

KINDS = pytest.mark.parametrize("kind", ["MF", "NCF"])
METHODS = pytest.mark.parametrize("method", ["refit", "accent"])


def on_threads(work):
    results = []
    for count in (1, 3):
        with threads(count):
            results.append(work())
    return results


@KINDS
@METHODS
def test_explaining_on_any_thread_count(kind, method):
    one, three = on_threads(lambda: cf.Explainer(fitted(kind), method, device="cpu").explain())
    assert one == three


@pytest.mark.parametrize(
    "make",
    [lambda seed: cf.MF(dim=5, seed=seed), lambda seed: cf.NCF(dim=5, steps=30, batch_size=2_000, seed=seed)],
    ids=["MF", "NCF"],
)
def test_training_depends_on_the_seed_alone(make, device):
    data = fitted("MF").data
    one, three = on_threads(lambda: make(0).fit(data, device=device).fingerprint())
    assert one == three != make(1).fit(data, device=device).fingerprint()


@KINDS
def test_verifying_on_any_thread_count(kind):
    why = cf.Explainer(fitted(kind), "accent", device="cpu").explain(range(1, 13))
    one, three = on_threads(lambda: cf.verify(fitted(kind), why, steps=10, device="cpu"))
    assert (one.holds.tolist(), one.placebo) == (three.holds.tolist(), three.placebo)


@pytest.mark.heavy
@KINDS
@METHODS
def test_any_batch_size_and_company(kind, method, backend):
    model = fitted(kind)
    everyone = cf.Explainer(model, method, device=backend).explain()
    order = np.random.default_rng(0).permutation(len(everyone))
    for some in np.split(order[:60], [1, 2, 5, 22]):
        assert (
            cf.Explainer(model, method, device=backend).explain(model.data.user_ids[some]) == everyone[some]
        )


@KINDS
@METHODS
def test_one_explainer_from_many_threads(kind, method, device):
    model = fitted(kind)
    explainer = cf.Explainer(model, method, device=device)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(explainer.explain, np.array_split(model.data.user_ids, 40)))
    assert cf.Explanations.concat(parts) == cf.Explainer(model, method, device=device).explain()


@pytest.mark.parametrize("kind", ["MF", "NCF", "ImplicitMF"])
def test_items_yield_the_same_in_pieces(kind, monkeypatch):
    monkeypatch.setattr(rows, "_PIECE", 1)
    cpu = torch.device("cpu")
    model = cf.ImplicitMF(4).fit(fitted("MF").data, device=cpu) if kind == "ImplicitMF" else fitted(kind)
    fresh = copy.copy(model).adopt(model.data.select(np.ones(len(model.data), bool)), model.weights)
    assert len(list(rows.Rows.of(fresh.data, cpu).in_pieces())) > 3
    assert rows.Rows.of(model.data, cpu).by_item  # once it exists, it is used whole
    torch.testing.assert_close(fresh.item_adaptation(cpu), model.item_adaptation(cpu), rtol=0, atol=0)


def train_and_explain():
    return cf.Explainer(cf.MF(dim=4).fit(fitted("MF").data, device="cpu"), device="cpu").explain().to_arrow()


@pytest.mark.skipif(sys.platform != "linux", reason="fork is only safe on Linux")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_fork():
    with threads(2):
        expected = train_and_explain()  # starts the OpenMP threads, which a child does not inherit
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(train_and_explain).get(timeout=60).equals(expected)


def test_a_first_question_gives_the_same_from_its_own_items_alone(model, explainer):
    everyone, users = explainer.explain(), model.data.user_ids
    fresh = cf.Explainer(model, device="cpu")
    assert fresh.explain(users[:1]) == everyone[:1]
    assert "refit" not in vars(fresh._counterfactual)
    assert [fresh.explain([user])[0] for user in users[:20]] == list(everyone[:20])
