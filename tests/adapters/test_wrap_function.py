import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import cfrec_fast as cf
from cfrec_fast.errors import InputError
from history_functions import Autoencoder, Recurrent

CPU = torch.device("cpu")
ITEMS = 70


@pytest.fixture(scope="module")
def data():
    return cf.generate(users=60, items=ITEMS, ratings=1200, seed=3)


def weights(seed=0):
    return torch.randn(ITEMS, ITEMS, generator=torch.Generator().manual_seed(seed))


def rows_of(data):
    matrix = torch.zeros(data.n_users, data.n_items)
    matrix[data.users, data.items] = torch.tensor(data.values)
    return matrix


def all_scores(model):
    return model.users(CPU).score_all()


def answers(why):
    return [(one.user, one.item, one.removed, one.replacement, one.cause, one.smallest) for one in why]


class Holder:
    def __init__(self, module):
        self.module = module

    def __call__(self, x):
        return self.module(x)


@pytest.mark.parametrize(
    "form",
    [
        lambda module: module,
        lambda module: module.forward,
        lambda module: lambda x: module(x),
        lambda module: lambda x, inner=module: inner(x),
        lambda module: eval("lambda x: module(x)", {"module": module}),
        lambda module: partial(lambda inner, x: inner(x), module),
        lambda module: partial(lambda held, x: held["all"][0](x), {"all": [module]}),
        Holder,
    ],
)
def test_a_module_runs_in_eval_mode_and_is_left_alone(form, data):
    module = nn.Sequential(nn.BatchNorm1d(ITEMS), Autoencoder(ITEMS)).train()
    before, state = copy.deepcopy(module), torch.get_rng_state()
    with torch.autocast("cpu"), torch.inference_mode():
        model = cf.wrap(form(module), data, reads="history")
        assert (cf.Explainer(model).explain(data.user_ids[:2]).sizes > 0).all()
    assert module.training and all(each.requires_grad and each.grad is None for each in module.parameters())
    torch.testing.assert_close(module.state_dict(), before.state_dict())
    assert torch.equal(state, torch.get_rng_state()) and model.habits.has_gradients
    nn.init.zeros_(module[1][1].weight)
    torch.testing.assert_close(all_scores(model), before.eval()(rows_of(data)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.numpy() @ weights().numpy(),
        lambda x: x.astype(np.float64) @ weights().numpy(),
        lambda x: (x @ weights()).detach(),
        lambda x: x.mul_(2) @ weights() / 2,
        lambda x: (x @ weights()).masked_fill(x > 0, -torch.inf),
    ],
)
def test_functions_of_any_style(function, data):
    model, expected = cf.wrap(function, data, reads="history"), rows_of(data) @ weights()
    first = expected.masked_fill(rows_of(data) > 0, -torch.inf).argmax(1)
    why = cf.Explainer(model).explain(data.user_ids[:6])
    assert [one.item for one in why] == data.item_ids[first[:6]].tolist()
    assert cf.verify(model, why).holds.all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_module_of_any_precision_runs_in_float32(dtype, data):
    module = Autoencoder(ITEMS).to(dtype)
    scores = all_scores(cf.wrap(module, data, reads="history"))
    assert module[1].weight.dtype == dtype
    torch.testing.assert_close(scores, module.float().eval()(rows_of(data)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript(data):
    module = torch.jit.trace(Autoencoder(ITEMS).eval(), rows_of(data))
    torch.testing.assert_close(all_scores(cf.wrap(module, data, reads="history")), module(rows_of(data)))


def test_tied_scores_have_one_order(data):
    model = cf.wrap(lambda x: (x @ (weights() > 1).float()).long(), data, reads="history", binary=True)
    scores = (rows_of(data).sign() @ (weights() > 1).float()).masked_fill(rows_of(data) > 0, -1)
    order = scores.argsort(dim=1, descending=True, stable=True)
    for n in (1, 2, 11):
        assert model.recommend(n=n).items.tolist() == data.item_ids[order[:, :n]].tolist()
    why = cf.Explainer(model).explain(data.user_ids[:30])
    assert cf.verify(model, why).holds.all()


def test_slopes_are_those_of_the_removals(data):
    users = cf.wrap(lambda x: x @ weights(), data, reads="history", batch_size=8).users(CPU)
    slopes = users.slopes(lambda scores, which: scores.gather(1, which[:, None])[:, 0])
    torch.testing.assert_close(slopes, weights()[data.items, data.users] * torch.tensor(data.values))


def test_passes_keep_to_the_memory_bound(data):
    sizes = []

    def hungry(x):
        sizes.append(len(x))
        return (x[:, :, None].expand(-1, -1, 30_000) * 1).amax(2) @ weights()

    model = cf.wrap(hungry, data.of_users(data.user_ids[:5]), reads="history")
    sizes.clear()
    model.recommend()
    assert sum(sizes) == 5 and max(sizes) == 1


def test_sequences_keep_order_and_repeats_and_refill_the_window(tmp_path):
    events, seen = [3, 0, 1, 2, 1, 4], []
    data = cf.Interactions.from_arrays(
        [7] * 6, events[::-1], [5] * 6, timestamps=range(6, 0, -1), item_ids=range(ITEMS)
    )
    network = Recurrent(ITEMS)
    model = cf.wrap(lambda x: seen.append(x.tolist()) or network(x), data, reads="sequence", length=4)
    explainer = cf.Explainer(model)
    for removed, window in [([], [1, 2, 1, 4]), ([1], [3, 0, 2, 4]), ([1, 0, 4], [-1, -1, 3, 2])]:
        explainer.what_if(7, removed)
        assert seen[-1] == [window]
    for history, window in [([9, 5, 9], [-1, 9, 5, 9]), ({9: 1, 5: 2}, [-1, -1, 9, 5])]:
        model.recommend(histories={"new": history})
        assert seen[-1] == [window]
    assert explainer.influence(7, [20])[0, [0, 3]].tolist() == [0, 0]

    random = np.random.default_rng(0)
    histories = {f"new {n}": random.integers(8, size=9).tolist() for n in range(8)}
    for suffix in ("csv", "jsonl", "parquet"):
        cf.explain_in_shards(explainer, histories=histories, shard_size=5).write(tmp_path / f"why.{suffix}")
        why = cf.read_explanations(tmp_path / f"why.{suffix}", data=data)
        assert [one.history for one in why] == list(histories.values())
        assert (why.sizes > 0).sum() > 4 and cf.verify(model, why).holds.tolist() == (why.sizes > 0).tolist()
    assert "(1)" not in str(why[why.sizes > 0][0])


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda x: torch.dropout(x, 0.1, True) @ weights(), {}, "is random"),
        (lambda x: x.numpy() + np.random.default_rng().random(x.shape), {}, "is random"),
        (lambda x: (x - x.mean(0)) @ weights(), {}, "other users in the batch"),
        (lambda x: torch.cat([x[:, :1], x], 1), {}, r"shape \(2, 71\).*not \(2, 70\)"),
        (lambda x: (x, x), {}, "returns a tuple"),
        (lambda x: x / x, {}, "gives NaN"),
        (Autoencoder(80), {}, "fails on torch.float32.*70 items"),
        (nn.EmbeddingBag(70, 70), {"reads": "sequence", "length": 5}, "padded on the left with -1"),
        (Recurrent(70), {"reads": "sequence"}, "length="),
        (Recurrent(70), {"reads": "sequence", "length": 0}, "length must be"),
        (Autoencoder(70), {"reads": "rows"}, "reads must be"),
        (weights(), {}, "for a function"),
    ],
)
def test_refusals(function, options, cause, data):
    with pytest.raises(InputError, match=cause):
        cf.wrap(function, data, **{"reads": "history"} | options)


def test_a_function_without_reads_is_told_of_it(data):
    for function in (Autoencoder(ITEMS), lambda x: x):
        with pytest.raises(InputError, match="reads="):
            cf.wrap(function, data)


def test_a_function_of_other_data_is_refused():
    data = cf.generate(users=300, items=200, ratings=9000)
    ties = cf.EASE().fit(data).users(CPU).score_all()
    ties = torch.linalg.pinv(rows_of(data).sign()) @ ties
    cf.wrap(lambda x: x @ ties, data, reads="history", binary=True)
    order = torch.randperm(200, generator=torch.Generator().manual_seed(0))
    for columns, cause in [(order, "no better than chance"), (torch.arange(200).roll(1), "shifted by one")]:
        with pytest.raises(InputError, match=cause):
            cf.wrap(lambda x, columns=columns: (x @ ties)[:, columns], data, reads="history", binary=True)
    cf.wrap(lambda x: (x @ ties)[:, order], data, reads="history", check_data=False)


def test_nan_for_one_user_stops_nobody_else(data):
    def function(x):
        return (x @ weights()).masked_fill((x[:, :1] == 99) & (torch.arange(ITEMS) == 5), torch.nan)

    explainer, items = cf.Explainer(cf.wrap(function, data, reads="history")), data.item_ids.tolist()
    sound = {"a": dict.fromkeys(items[:12], 3), "c": dict.fromkeys(items[20:32], 4)}
    for question in ({}, {"top_n": 3}, {"target": items[40]}, {"item": items[40], "top_n": 3}):
        why = explainer.explain(histories=sound | {"b": {items[0]: 99, items[1]: 1}}, **question)
        assert answers(why[:2]) == answers(explainer.explain(histories=sound, **question))
        assert (why[2].status, why[2].cause) == ("failed", "numerical_failure")


def test_a_function_that_fails_on_an_empty_history(data):
    network = Recurrent(ITEMS)

    def function(x):
        assert (x[:, -1] >= 0).all()
        return network(x)

    explainer = cf.Explainer(cf.wrap(function, data, reads="sequence", length=9))
    why = explainer.explain(histories={"none": [], "some": data.item_ids[:9]})
    assert [one.cause for one in why] == ["short_history", None]


def test_fingerprints_tell_functions_apart(data):
    def linear(ties):
        return lambda x: x @ ties

    nudged = weights()
    nudged[3, 4] += 1e-3
    functions = [linear(weights()), linear(nudged), lambda x: 2 * x @ weights(), lambda x: x @ weights(1)]
    models = [cf.wrap(each, data, reads="history") for each in functions]
    models += [cf.wrap(Recurrent(ITEMS), data, reads="sequence", length=n) for n in (5, 6)]
    assert len({model.fingerprint() for model in models}) == len(models)
    again = cf.wrap(linear(weights()), data, reads="history", batch_size=3)
    assert again.fingerprint() == models[0].fingerprint()
    assert pickle.loads(pickle.dumps(models[-1])).fingerprint() == models[-1].fingerprint()
    with pytest.raises(cf.CfrecError, match="another model"):
        cf.verify(models[1], cf.Explainer(again).explain(data.user_ids[:2]))


def test_a_closure_travels_to_workers_and_resumes(data, client, tmp_path):
    network, users = Autoencoder(ITEMS), data.user_ids[:6]
    first, second = (
        cf.Explainer(cf.wrap(lambda x: network(x), data, reads="history", batch_size=n)) for n in (None, 7)
    )
    why = cf.explain_in_shards(first, users, shard_size=2, client=client)
    assert answers(why) == answers(first.explain(users))
    for explainer in (first, second):
        cf.explain_to(explainer, tmp_path / "why", users, shard_size=3)
    assert answers(cf.read_explanations(tmp_path / "why")) == answers(why)
