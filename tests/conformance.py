"""What every model must satisfy. A new one takes a line in MODELS."""

import pickle
from functools import cache, partial

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from adapters.outside import HISTORY_SETTINGS, recbole_model
from baselines import lightgcn
from cfrec_fast.errors import InputError
from history_functions import Autoencoder, Recurrent
from toy_model import Loudest


@cache
def ratings():
    return cf.generate(users=60, items=70, ratings=1200, seed=3)


@cache
def counts():
    data = ratings()
    return cf.Interactions.from_arrays(data.user_ids[data.users], data.item_ids[data.items])


class Tanh(torch.nn.Module):
    """A head that the kernels cannot read."""

    def __init__(self, mf):
        super().__init__()
        self.user, self.item = (
            torch.nn.Embedding.from_pretrained(mf.weights[side]) for side in ("user", "item")
        )

    def forward(self, users, items):
        return 3.5 + 3 * torch.tanh((self.user(users) * self.item(items)).sum(1) / 3)


def implicit(kind, **options):
    from scipy.sparse import csr_matrix

    data, library = counts(), pytest.importorskip("implicit")
    matrix = csr_matrix((data.values, data.items, data.offsets), shape=(data.n_users, data.n_items))
    model = kind(library)(**options)
    model.fit(matrix, show_progress=False)
    return cf.wrap(model, matrix)


def surprise_svd():
    surprise, frame = pytest.importorskip("surprise"), ratings().to_arrow().to_pandas()
    trainset = surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()
    return cf.wrap(surprise.SVD(8, n_epochs=60, lr_all=0.02, random_state=0).fit(trainset))


def recbole_on_histories(name):
    return cf.wrap(*recbole_model(name, counts(), **HISTORY_SETTINGS[name])[:2])


MODELS = {
    "MF": lambda: cf.MF(dim=6, regularization=2).fit(ratings()),
    "ImplicitMF": lambda: cf.ImplicitMF(dim=6).fit(counts()),
    "NCF": lambda: cf.NCF(dim=4, weight_decay=1e-3, steps=600).fit(ratings()),
    "FM": lambda: cf.FM(dim=3, sweeps=100, burn_in=30, samples=10).fit(cf.generate(300, 70, 9000, seed=3)),
    "EASE": lambda: cf.EASE(20).fit(ratings()),
    "ItemItem dense": lambda: cf.ItemItem.from_weights(ratings(), built("EASE").weights["weights"]),
    "ItemItem sparse": lambda: cf.ItemItem.from_weights(
        ratings(), built("EASE").weights["weights"].relu().to_sparse()
    ),
    "LightGCN": lambda: cf.LightGCN.from_weights(
        ratings(), lightgcn.train(ratings(), 8, steps=150, rate=0.1, batch=512)
    ),
    "module": lambda: cf.wrap(Tanh(built("MF")), ratings(), check_data=False),
    "implicit ALS": lambda: implicit(lambda i: i.als.AlternatingLeastSquares, factors=6, random_state=0),
    "implicit BPR": lambda: implicit(
        lambda i: i.bpr.BayesianPersonalizedRanking,
        factors=6,
        learning_rate=0.05,
        random_state=0,
        num_threads=1,
    ),
    "implicit BM25": lambda: implicit(lambda i: i.nearest_neighbours.BM25Recommender, K=10),
    "Surprise SVD": surprise_svd,
    "function of a history": lambda: cf.wrap(Autoencoder(70), ratings(), reads="history"),
    "function of a sequence": lambda: cf.wrap(Recurrent(70), counts(), reads="sequence", length=12),
    **{f"recbole {name}": partial(recbole_on_histories, name) for name in HISTORY_SETTINGS},
    "toy": lambda: Loudest().fit(ratings()),
}


@cache
def built(name):
    return MODELS[name]()


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return built(request.param)


@pytest.fixture(scope="module")
def users(model):
    return model.data.user_ids[:8].tolist()


@pytest.fixture(scope="module")
def explainer(model, device):
    return cf.Explainer(model, device=device, max_size=8)


@pytest.fixture(scope="module")
def why(explainer, users):
    return explainer.explain(users)


def history_of(data, user, without=()):
    """Oldest first."""
    row = data.user_rows([user])[0]
    own = data.events.positions[slice(*data.events.offsets[row : row + 2])]
    pairs = zip(data.item_ids[data.items[own]].tolist(), data.values[own].tolist(), strict=True)
    return {item: value for item, value in pairs if item not in without}


def answers(explanations):
    return [(one.user, one.item, one.removed, one.replacement, one.status) for one in explanations]


def test_lists_follow_the_scores(model, users):
    items = model.data.item_ids
    for user, top, scores in zip(users, *model.recommend(users, 5), strict=True):
        others = np.setdiff1d(items, model.data.history(user))
        assert np.isin(top, others).all()
        np.testing.assert_allclose(scores, np.sort(model.predict(user, others))[:-6:-1], rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(scores, model.predict(user, top), rtol=1e-4, atol=1e-5)


def test_sets_explain_the_first_item_and_agree_with_what_if(model, explainer, users, why):
    assert [one.item for one in why] == model.recommend(users, 1).items[:, 0].tolist()
    explained = why[why.sizes > 0]
    assert len(explained) >= 2
    for one in explained:
        assert set(one.removed) < set(model.data.history(one.user).tolist())
        assert one.claim == explainer.claim and 0 <= one.rival_share <= 1
        if one.status == "found":
            assert explainer.what_if(one.user, one.removed, 1).items[0] == one.replacement
    assert all(one.cause for one in why[why.sizes == 0])


def test_a_result_does_not_depend_on_the_batch(explainer, users, why):
    assert answers(explainer.explain(users[:3][::-1])) == answers(why[:3])[::-1]
    assert answers(cf.explain_in_shards(explainer, users[:4], shard_size=3)) == answers(why[:4])


@pytest.mark.parametrize("question", ["first", "top_n", "target"])
def test_the_model_bears_out_every_rescored_set(model, explainer, users, question):
    data = model.data
    histories = {f"new {user}": history_of(data, user) for user in users[:5]}
    second = model.recommend(histories=histories, n=2).items[:, 1]
    asked = {"first": {}, "top_n": {"item": second, "top_n": 3}, "target": {"target": second}}[question]
    why = explainer.explain(histories=histories, **asked)
    assert (why.sizes > 0).any()
    for user, one in zip(users, why, strict=False):
        if one.removed:
            others = np.setdiff1d(data.item_ids, data.history(user))
            top = model.recommend("u", 3, others, histories={"u": history_of(data, user, one.removed)}).items
            assert (one.claim, one.status, one.confidence) == ("rescored", "found", 1)
            assert one.smallest or len(one.removed) > 1
            if question == "top_n":
                assert one.item not in top and one.replacement in top
            else:
                assert top[0] == one.replacement != one.item
    assert cf.verify(model, why).holds.tolist() == (why.sizes > 0).tolist()


def test_trained_users_can_be_rescored(model, users, device):
    why = cf.Explainer(model, claim="rescored", device=device, max_size=8).explain(users[:5])
    assert (why.sizes > 0).any() and {one.claim for one in why} == {"rescored"}
    assert cf.verify(model, why, device=device).holds.tolist() == (why.sizes > 0).tolist()


def test_each_user_may_have_a_question_of_their_own(model, explainer, users):
    a, b, c = users[:3]
    items, history = model.data.item_ids, model.data.history(b)
    parts = {"candidates": {a: items[::2]}, "removable": {b: history[::2]}, "top_n": {c: 2}}
    mixed = explainer.explain([c, 10**6, a, b], **parts)
    apart = [explainer.explain([user], **{name: by[user]}) for name, by in parts.items() for user in by]
    assert answers(mixed[[2, 3, 0]]) == [answers(each)[0] for each in apart]
    assert (int(mixed[1].user), mixed[1].cause) == (10**6, "unknown_user")
    assert mixed[2].item in items[::2] and set(mixed[3].removed) <= set(history[::2].tolist())
    with pytest.raises(InputError, match="Unknown user"):
        explainer.explain([10**6])


def test_causes(model, explainer, users):
    user, history = users[0], history_of(model.data, users[0])
    top = model.recommend(user, 40).items
    far = explainer.explain([user], item=top[-1], top_n=3)[0]
    assert (far.cause, far.rank) == ("not_in_list", len(top))
    assert explainer.explain([user], removable=[])[0].cause == "nothing_removable"
    assert explainer.explain([user], target=top[0])[0].cause == "already_first"
    assert explainer.explain([user], target=next(iter(history)))[0].cause == "target_unavailable"
    assert explainer.explain([user], candidates=top[:1])[0].cause == "no_candidates"
    short = explainer.explain(histories={"none": {}, "one": dict([next(iter(history.items()))])})
    assert [one.cause for one in short] == ["short_history"] * 2


def test_influence_points_the_way_that_removals_go(model, explainer, users):
    user, history = users[0], model.data.history(users[0])
    item = model.recommend(user, 1).items
    influence = explainer.influence(user, item)
    assert influence.shape == (1, len(history))
    most, least = (
        explainer.what_if(user, [history[j]], 1, item).scores[0]
        for j in (influence.argmax(), influence.argmin())
    )
    assert most < least


def test_it_travels_and_is_reported(model, explainer, users, why, tmp_path):
    assert answers(pickle.loads(pickle.dumps(explainer)).explain(users[:2])) == answers(why[:2])
    why.write(tmp_path / "why.csv")
    assert answers(cf.read_explanations(tmp_path / "why.csv")) == answers(why)
    cf.write_report(model, why[:3], tmp_path / "report.html")
    assert model.data.title(why[0].item) in (tmp_path / "report.html").read_text()


def reasons_of(lines):
    return [(one.user, one.item, one.rank, one.reasons, one.decisive, one.cause) for one in lines]


def test_reasons_cover_the_list_and_decisive_ones_agree_with_what_if(model, explainer, users):
    lines = explainer.reasons(users[:3], n=4, size=3)
    assert [one.item for one in lines] == model.recommend(users[:3], 4).items.ravel().tolist()
    assert (lines.sizes > 0).mean() > 0.7
    for one in lines:
        history = history_of(model.data, one.user)
        assert one.values == [history[item] for item in one.reasons]
        assert model.data.kind != "ratings" or all(value > 3 for value in one.values)
        assert one.weights == sorted(one.weights, reverse=True) and all(weight > 0 for weight in one.weights)
        assert one.claim == explainer.claim and bool(one.cause) != bool(one.reasons)
        if one.decisive:
            assert one.claim == "rescored" or getattr(model, "has_trainer", True)
            assert one.item not in explainer.what_if(one.user, one.reasons, 4).items
    assert reasons_of(explainer.reasons(users[2:3], n=4)) == reasons_of(lines[8:])


def test_the_model_bears_out_every_decisive_rescored_reason(model, explainer, users):
    histories = {f"new {user}": history_of(model.data, user) for user in users[:4]}
    lines = explainer.reasons(
        histories=histories, n=3, size=4, candidates={f"new {users[0]}": model.data.item_ids[::2]}
    )
    check = cf.verify(model, lines)
    assert len(check.holds) == lines.decisive.sum() > 0 and check.holds.all()


def test_an_ordering_sinks_the_item_sooner_than_chance(model, users, device):
    users = sorted(users, key=lambda user: len(model.data.history(user)))[:4]
    lines = cf.Explainer(model, claim="rescored", device=device).reasons(users, n=1, size=None)
    assert [sorted(one.reasons) for one in lines] == [model.data.history(user).tolist() for user in users]
    ours, chance = (
        cf.fidelity(model, lines, device=device),
        cf.fidelity(model, "random", users, device=device),
    )
    assert ours.cdcg < chance.cdcg
