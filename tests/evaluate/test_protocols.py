"""The protocols `scratch` and `published`, shared retrainings and checkpoints."""

from functools import cache

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast import progress
from cfrec_fast.errors import InputError
from cfrec_fast.explain import claims
from cfrec_fast.models.factor import ncf_published
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops import choose_device
from oracle import Oracle, Ratings, adam_steps
from oracle_cases import Shape, fitted, random_model, random_weights, relative_error

SETTINGS = {
    "mf": lambda: cf.MF(dim=4, regularization=1.0),
    "ncf-steps": lambda: cf.NCF(dim=4, steps=50, batch_size=100, seed=3),
    "ncf-settled": lambda: cf.NCF(dim=4),
}


@cache
def small(kind, device="cpu"):
    return SETTINGS[kind]().fit(cf.generate(30, 40, 500), device=device)


def retrained(model, protocol, dropped, device, steps=None):
    mask = torch.zeros(1, len(model.data), dtype=torch.bool)
    mask[0, dropped] = True
    device = choose_device(device)
    (weights,) = model.retrainer(protocol, steps, device).run(mask.to(device))
    return {name: tensor.cpu() for name, tensor in weights.items()}


@pytest.fixture
def removals(monkeypatch):
    """What each retraining lacked."""
    seen, retrain_each = [], claims.retrain_each

    def record(model, removals, *arguments, **options):
        seen.extend(sorted(set(removal.tolist())) for removal in removals)
        return retrain_each(model, removals, *arguments, **options)

    monkeypatch.setattr(claims, "retrain_each", record)
    return seen


@pytest.mark.parametrize("kind", SETTINGS)
def test_scratch_replays_the_training_of_a_saved_model(kind, device, tmp_path):
    small(kind, device).save(tmp_path / "model")
    model = cf.load(tmp_path / "model")
    same, other = (retrained(model, "scratch", dropped, device) for dropped in ([], [0, 1, 2]))
    assert all(torch.equal(same[name], tensor) for name, tensor in model.weights.items())
    assert not all(torch.equal(other[name], tensor) for name, tensor in model.weights.items())


@pytest.mark.parametrize("kind", ["mf", "ncf-steps"])
def test_scratch_never_sees_a_removed_rating(kind):
    model = small(kind)
    data, values = model.data, model.data.values.copy()
    pair = [0, int(np.flatnonzero(values != values[0])[0])]
    values[pair] = values[pair[::-1]]  # a swap leaves the mean and the spread as they are
    swapped = cf.Interactions.from_arrays(data.users, data.items, values, item_ids=np.arange(data.n_items))
    twin = type(model)(**model.settings).fit(swapped, device="cpu")
    first, second = (retrained(each, "scratch", pair, "cpu") for each in (model, twin))
    assert max(relative_error(first[name], second[name]) for name in first) < 1e-6


def test_the_placebo_of_scratch_lacks_one_unrelated_rating(removals):
    model = small("mf")
    why = cf.Explainer(model, device="cpu").explain([1, 2, 3])
    assert cf.verify(model, why, protocol="scratch", device="cpu").protocol == "scratch"
    ((control,), *_) = removals
    assert model.data.user_ids[model.data.users[control]] not in (1, 2, 3)
    assert model.data.item_ids[model.data.items[control]] not in {
        i for one in why for i in (one.item, one.replacement)
    }


def test_scratch_says_why_it_cannot(tmp_path):
    model = small("mf")
    why = cf.Explainer(model, device="cpu").explain([1])
    cf.MF.from_weights(model.data, model.weights, regularization=1.0).save(tmp_path / "model")
    for foreign in (cf.load(tmp_path / "model"), random_model(Shape(3, (4,)))):
        with pytest.raises(InputError, match="from_weights"):
            cf.verify(foreign, cf.Explainer(foreign).explain([3]), protocol="scratch")
    with pytest.raises(InputError, match="own training"):
        cf.verify(model, why, protocol="scratch", steps=3)
    with pytest.raises(InputError, match="no protocol 'published'"):
        cf.verify(model, why, protocol="published")


def all_scores(weights, data):
    users, items = torch.cartesian_prod(torch.arange(data.n_users), torch.arange(data.n_items)).T
    return Oracle(weights, Ratings.of(data), 0.0).predict(users, items)


def test_networks_side_by_side_score_their_mean():
    shape = Shape(3, (5, 2))
    model, networks = random_model(shape), [random_weights(shape._replace(seed=seed)) for seed in range(3)]
    users, items = torch.cartesian_prod(torch.arange(7), torch.arange(shape.items)).T
    scorer = model.scorer(torch.device("cpu"), ncf_published.side_by_side(networks))
    mean = sum(all_scores(weights, model.data) for weights in networks) / 3
    assert relative_error(scorer.users.pair_scores(users, items), mean) < 1e-5


def test_published_takes_constant_adam_steps_from_the_trained_weights(device):
    model = random_model(Shape(3, (5, 2)))  # smaller than a batch, so that all runs are alike
    ratings, count = Ratings.of(model.data), len(model.data)
    decays = (decay * count / (count - 2) for decay in (model.weight_decay, model.embedding_decay))
    expected = adam_steps(
        model.weights,
        ratings.where(~torch.isin(torch.arange(count), torch.tensor([4, 50]))),
        [1e-3] * 20,
        *decays,
    )
    before = all_scores(model.weights, model.data)
    actual = all_scores(retrained(model, "published", [4, 50], device, steps=20), model.data)
    assert relative_error(actual - before, all_scores(expected, model.data) - before) < 1e-2


def test_the_published_runs_have_batches_of_their_own(device):
    model = cf.NCF(dim=8, steps=1).fit(cf.generate(60, 90, 3000))
    weights = retrained(model, "published", [], device, steps=10)
    assert len(weights["user_mlp"].split(8, 1)) == 5
    assert len({float(run.double().sum()) for run in weights["user_mlp"].split(8, 1)}) == 5


def test_each_rating_comes_once_in_a_published_epoch():
    data = cf.generate(60, 90, 3000)
    batches = ncf_published.Epochs(Rows.of(data, torch.device("cpu")), seed=1)
    members = batches.source.split(batches.arguments["bounds"].diff().tolist())
    epochs = batches.order(60).view(20, 3).tolist()
    for epoch in epochs:
        assert sorted(torch.cat([members[batch] for batch in epoch]).tolist()) == list(range(len(data)))
    assert len(set(map(frozenset, epochs))) > 4


def test_identical_sets_share_a_retraining(removals):
    model = fitted("MF")
    why = cf.Explainer(model, device="cpu").explain(range(1, 7))
    once = cf.verify(model, why, device="cpu")
    count = len(removals)
    assert count == 1 + np.count_nonzero(why.sizes) > 3
    twice = cf.verify(model, why + why, device="cpu")
    assert sorted(removals[count:]) == sorted(removals[:count])
    assert twice.holds.tolist() == once.holds.tolist() * 2


def test_checkpoints_continue_after_an_interruption(removals, device, tmp_path):
    model = fitted("MF")
    why = cf.Explainer(model, "accent", device=device).explain(range(1, 6))
    expected = cf.verify(model, why, device=device)
    total = len(removals)

    def interrupt(task, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.listen(interrupt):
        cf.verify(model, why, device=device, checkpoints=tmp_path)
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    result = cf.verify(model, why, device=device, checkpoints=tmp_path)
    assert len(removals) == 2 * total + 1
    assert str(result) == str(expected) and np.array_equal(result.holds, expected.holds)
    cf.verify(model, why, device=device, checkpoints=tmp_path, steps=1)
    assert len(removals) == 3 * total + 1
