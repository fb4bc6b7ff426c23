"""The native trainers and retrainers, against the oracle's steps."""

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from baselines.training import cosine, train_ncf
from cfrec_fast import tuning
from cfrec_fast.errors import TrainingError
from cfrec_fast.models.factor.mf_sweeps import Sweeps
from cfrec_fast.models.rows import Rows
from oracle import Ratings, adam_steps, als_sweep, ncf_objective
from oracle_cases import SHAPES, Shape, fitted, random_data, random_model, relative_error

MF_SHAPES = [shape for shape in SHAPES if shape.hidden is None and shape.items < 1_000]
NCF_SHAPES = [shape for shape in SHAPES if shape.hidden]
DECAYS = {"weight_decay": 1e-2, "embedding_decay": 1e-3}


def assert_moved_alike(start, actual, expected, tolerance):
    for name, before in start.items():
        if (expected[name] - before).abs().max() > 1e-6:
            assert relative_error(actual[name].cpu() - before, expected[name] - before) < tolerance, name


def check_adam(shape, steps, device):
    data = random_data(shape)
    start, model = (
        cf.NCF(shape.dim, shape.hidden, **DECAYS, steps=n, learning_rate=1e-2).fit(data, device=device)
        for n in (0, steps)
    )
    expected = adam_steps(start.weights, Ratings.of(data), [1e-2] * steps, **DECAYS)
    assert_moved_alike(start.weights, model.weights, expected, 1e-3)


def check_als(shape, device):
    data = random_data(shape)
    first, second = (cf.MF(shape.dim, 1.0, sweeps=n).fit(data, device=device).weights for n in (1, 2))
    assert float(first["mean"]) == pytest.approx(data.values.mean())
    for name, expected in als_sweep(first, Ratings.of(data), 1.0).items():
        assert relative_error(second[name], expected) < 1e-4, name


@pytest.mark.parametrize("shape", NCF_SHAPES, ids=str)
def test_adam_steps(shape, backend):
    # Among 10,000 rows rounding flips a ReLU now and then, and every further step magnifies that.
    check_adam(shape, 6 if max(shape.lengths) < 10_000 else 3, backend)


def test_adam_steps_on_a_catalogue_of_many_tiles(backend):
    check_adam(Shape(4, (5, 3), lengths=(300, 400), items=20_000), 3, backend)


@pytest.mark.parametrize("shape", MF_SHAPES, ids=str)
def test_als_sweep(shape, backend):
    check_als(shape, backend)


def test_tiny_shapes(backend):
    check_adam(Shape(3, (5, 3), lengths=(2, 9), items=12), 2, backend)
    check_als(Shape(2, lengths=(5, 6, 6), items=6), backend)


@pytest.mark.parametrize("shape", [Shape(7), Shape(5, (9, 4))], ids=str)
def test_retrainings_abreast_each_lack_their_own_rows(shape, backend):
    model, device = random_model(shape), torch.device(backend)
    ratings = Ratings.of(model.data)
    dropped = torch.rand(3, len(model.data), generator=torch.Generator().manual_seed(0)) < 0.2
    dropped[0] = False
    retrained = model.retrainer("warm", 2, device).run(dropped.to(device))
    for mask, actual in zip(dropped, retrained, strict=True):
        kept = ratings.where(~mask)
        if shape.hidden is None:
            expected = als_sweep(
                als_sweep(model.weights, kept, model.regularization), kept, model.regularization
            )
        else:  # the mean is still over all ratings, so that λ stays what it was
            decays = np.array([model.weight_decay, model.embedding_decay]) / float((~mask).double().mean())
            expected = adam_steps(model.weights, kept, cosine(1e-3, 2), *decays)
        assert_moved_alike(model.weights, actual, expected, 2e-3)


def test_mini_batches_learn_as_fast_as_pytorchs(backend):
    data = fitted("MF").data
    start, model = (
        cf.NCF(8, **DECAYS, steps=n, batch_size=333, learning_rate=3e-3).fit(data, device=backend)
        for n in (0, 300)
    )
    torch.manual_seed(0)
    peer = train_ncf(start.weights, data, [3e-3] * 300, **DECAYS, batch_size=333)
    before, ours, theirs = (
        ncf_objective({name: t.double() for name, t in weights.items()}, Ratings.of(data), **DECAYS)
        for weights in (start.weights, model.weights, peer)
    )
    assert float(before - ours) == pytest.approx(float(before - theirs), rel=0.05)


def test_mf_trains_until_it_stands_still():
    model = fitted("MF")
    for name, moved in als_sweep(model.weights, Ratings.of(model.data), model.regularization).items():
        assert relative_error(model.weights[name], moved) < 5e-3, name


@pytest.mark.parametrize("kind", ["MF", "NCF"])
@pytest.mark.parametrize("unit", [0.2, 1.0, 20.0], ids=["0 to 1", "stars", "0 to 100"])
def test_defaults_are_accurate_personal_and_settled(kind, unit):
    stars = cf.generate(200, 150, 12_000)
    pairs = stars.user_ids[stars.users], stars.item_ids[stars.items]
    held_out = np.random.default_rng(0).random(len(stars)) < 0.1
    data = cf.Interactions.from_arrays(*pairs, stars.values * unit).select(~held_out)
    model = getattr(cf, kind)(dim=8).fit(data, device="cpu")
    assert np.std((model.predict(*pairs) / unit - stars.values)[held_out]) < 0.95 * stars.values.std()

    why = cf.Explainer(model, device="cpu").explain()
    assert np.unique([one.item for one in why], return_counts=True)[1].max() <= 0.6 * len(why)
    assert cf.verify(model, why, group=len(why), device="cpu").placebo <= 0.05
    assert cf.verify(model, why[[one.status == "found" for one in why]][:12], device="cpu").esp >= 0.8


def test_divergence_and_collapse_are_errors(device):
    data = fitted("MF").data
    with pytest.raises(TrainingError, match="diverged"):
        cf.NCF(steps=20, learning_rate=1e20).fit(data, device=device)
    with pytest.raises(TrainingError, match="collapsed"):
        cf.MF(regularization=1e4).fit(data, device=device)


@pytest.mark.parametrize(
    "shape", [Shape(2, lengths=(0, 5, 6), items=6), Shape(40, lengths=(3, 150), items=160)], ids=str
)
def test_conjugate_gradient_sweep(shape, backend, monkeypatch):
    """Given enough steps, they solve each vector as the oracle does, also without the dropped rows."""
    monkeypatch.setattr(tuning, "MF_CG_STEPS", 25)
    model = random_model(shape)
    rows = Rows.of(model.data, torch.device(backend))
    mask = torch.rand(len(model.data), generator=torch.Generator().manual_seed(0)) < 0.2
    dropped = mask.to(backend), mask.to(backend)[rows.by_item.source]
    actual = Sweeps(model.weights_on(rows.device), rows, dropped).run(2.0, (2.0, 2.0))
    for name, expected in als_sweep(model.weights, Ratings.of(model.data).where(~mask), 2.0).items():
        assert relative_error(actual[name].cpu(), expected) < 1e-3, name


def test_both_solvers_reach_the_same_model(device):
    data = fitted("MF").data
    exact, quick = (cf.MF(solver=solver).fit(data, device=device) for solver in ("cholesky", "cg"))
    pairs = data.user_ids[data.users], data.item_ids[data.items]
    np.testing.assert_allclose(quick.predict(*pairs), exact.predict(*pairs), atol=0.02)


def test_the_schedule_for_large_data_reaches_that_model_too(monkeypatch):
    data = fitted("MF").data
    usual, pairs = cf.MF().fit(data, device="cpu"), (data.user_ids[data.users], data.item_ids[data.items])
    monkeypatch.setattr(tuning, "LARGE_DATA", 0)
    large = cf.MF(usual.dim).fit(data, device="cpu")
    np.testing.assert_allclose(large.predict(*pairs), usual.predict(*pairs), atol=0.02)
