"""Reasons against NumPy's answers, and through files, shards and a cluster."""

import pickle

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

import cfrec_fast as cf
from cfrec_fast.errors import InputError


def ratings_of(data, user):
    row = data.user_rows([user])[0]
    own = slice(*data.offsets[row : row + 2])
    return data.items[own], data.values[own].astype(float)


def folded_in_scores(model, items, ratings):
    weights = {name: tensor.double().numpy() for name, tensor in model.weights.items()}
    features = np.c_[weights["item"], np.ones(model.data.n_items)]
    offsets, own = weights["mean"] + weights["item_bias"], features[items]
    system = own.T @ own + model.regularization * np.eye(own.shape[1])
    return offsets + features @ np.linalg.solve(system, own.T @ (ratings - offsets[items]))


def check_against(lines, data, scores_with, n, liked):
    for one in lines:
        items, values = ratings_of(data, one.user)
        item = data.item_rows([one.item])[0]

        def without(positions, items=items, values=values):
            return scores_with(np.delete(items, positions), np.delete(values, positions))

        whole = without([])
        falls = np.array([whole[item] - without([j])[item] for j in range(len(items))])
        best = [j for j in np.argsort(-falls) if falls[j] > 0 and liked(values[j])][:3]
        assert one.reasons == data.item_ids[items[best]].tolist()
        np.testing.assert_allclose(one.weights, falls[best], rtol=2e-3, atol=1e-5)
        after = without(best)
        lead = np.sort(np.delete(after, [*items, item]))[-n] - after[item]
        assert one.decisive == (lead > 0) or 0 < lead < 1e-3
        assert not one.decisive or after[data.item_rows([one.replacement])[0]] > after[item]
    assert 0 < lines.decisive.mean() < 1


def test_the_kernel_names_what_solving_again_names(model, backend):
    lines = cf.Explainer(model, claim="rescored", device=backend).reasons(model.data.user_ids[:5], n=4)
    check_against(
        lines, model.data, lambda *history: folded_in_scores(model, *history), 4, lambda value: value > 3
    )


@pytest.mark.parametrize("stored", [np.array, csr_array])
def test_an_item_item_model_names_its_largest_terms(model, stored, backend):
    data, weights = model.data, np.random.default_rng(0).exponential(size=(100, 100)).astype(np.float32)
    explainer = cf.Explainer(cf.ItemItem.from_weights(data, stored(weights)), device=backend)
    lines = explainer.reasons(data.user_ids[:5], n=6, removable=lambda value: value != 4)
    check_against(lines, data, lambda items, values: values @ weights[items], 6, lambda value: value != 4)


def test_ease_names_what_fitting_again_names(model, backend):
    data, x = model.data, np.zeros((model.data.n_users, 100))
    x[data.users, data.items] = 1
    row = np.diff(data.offsets).argmin()

    def refitted(items, values):
        x[row] = np.isin(np.arange(100), items)
        inverse = np.linalg.inv(x.T @ x + 20 * np.eye(100))
        return -(x[row] @ inverse) / inverse.diagonal()

    explainer = cf.Explainer(cf.EASE(20).fit(data, device="cpu"), device=backend)
    check_against(explainer.reasons(data.user_ids[[row]], n=8), data, refitted, 8, lambda value: value > 3)


def test_decisive_reasons_hold_under_retraining(model, explainer):
    lines = explainer.reasons()
    assert (lines.sizes > 0).mean() > 0.97
    assert cf.verify(model, lines, sample=30).esp >= 0.9


def test_every_user_gets_a_row_and_a_cause(model, explainer):
    (a, b, c, d), items = model.data.user_ids[:4].tolist(), model.data.item_ids
    lines = explainer.reasons(
        [a, "nobody", b, c, d], n=2, removable={a: []}, candidates={b: [], c: model.recommend(c, 1).items}
    )
    assert [(one.user, one.rank, one.cause) for one in lines] == [
        (str(a), 1, "nothing_removable"),
        (str(a), 2, "nothing_removable"),
        ("nobody", None, "unknown_user"),
        (str(b), None, "no_candidates"),
        (str(c), 1, None),
        (str(d), 1, None),
        (str(d), 2, None),
    ]
    assert not lines[4].decisive  # Nothing could take its place.
    assert [one.reasons for one in lines[5:]] == [one.reasons for one in explainer.reasons([d], n=2)]
    assert str(lines.summary()).endswith("2 users without a list.") and "not know" in str(lines[2])
    new = explainer.reasons(histories={"none": {}, "hater": {items[0]: 1}, "fan": {items[0]: 5}}, n=1)
    assert [(one.cause, one.decisive) for one in new[:2]] == [
        ("short_history", False),
        ("nothing_removable", False),
    ]
    assert not new[2].decisive  # The whole history is never removed.
    assert len(explainer.reasons([])) == len(explainer.reasons([], size=None)) == 0


@pytest.mark.parametrize("bad", [{"n": 0}, {"n": 1001}, {"size": 0}, {"size": 2.5}, {"users": [10**9]}])
def test_bad_input(explainer, bad):
    with pytest.raises(InputError):
        explainer.reasons(**bad)


def test_results_do_not_depend_on_working_memory(model, monkeypatch):
    weights = torch.randn(100, 100, generator=torch.Generator().manual_seed(0))
    for each in (model, cf.ItemItem.from_weights(model.data, weights)):
        explainer, users = cf.Explainer(each, device="cpu"), model.data.user_ids[:6]
        whole = [explainer.reasons(users, n=2, size=size) for size in (3, None)]
        with monkeypatch.context() as patch:
            patch.setattr("cfrec_fast.ops.native.working_memory", lambda device: 600)
            for expected, size in zip(whole, (3, None), strict=True):
                table = explainer.reasons(users, n=2, size=size).table
                assert table.drop_columns("weights") == expected.table.drop_columns("weights")


def test_only_a_decisive_sentence_says_what_would_happen(model, explainer):
    users = model.data.user_ids[:5]
    for lines in (explainer.reasons(users), cf.Explainer(model, claim="rescored").reasons(users)):
        for one in lines[lines.sizes > 0]:
            text, says = str(one), "Retrained without" if one.claim == "retrained" else "Remove th"
            assert (says in text) == ("top 10" in text) == ("partly" not in text) == one.decisive
            assert all(model.data.title(item) in text for item in (one.item, *one.reasons))
    assert list(pickle.loads(pickle.dumps(lines[:3])).lines()) == list(lines[:3].lines())


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("spell", [int, "={}, x".format])
def test_files_keep_everything(model, ending, spell, tmp_path):
    old = model.data
    users, items = (np.array(list(map(spell, each))) for each in (old.user_ids, old.item_ids))
    model = cf.MF(dim=4, regularization=3, sweeps=4).fit(
        cf.Interactions.from_arrays(users[old.users], items[old.items], old.values)
    )
    explainer, (a, b, c) = cf.Explainer(model, claim="rescored"), users[:3].tolist()
    lines = explainer.reasons([a, b, spell(10**6)], candidates={a: items[:40]})
    lines += explainer.reasons(histories={c: dict.fromkeys(items[:9].tolist(), 5.0)}, n=3)
    lines.write(path := tmp_path / f"lines.{ending}")
    assert cf.read_reasons(path) == cf.read_reasons(lines.to_pandas()) == lines
    assert cf.read_reasons(path, data=model.data).sentences() == lines.sentences()
    check = cf.verify(model, path)
    assert check.holds.all() and len(check.holds) == lines.decisive.sum()
    with pytest.raises(InputError, match="another model"):
        cf.verify(cf.MF(dim=2, regularization=3, sweeps=1).fit(model.data), path)


def test_other_tables_are_refused(explainer):
    frame = explainer.reasons(explainer.model.data.user_ids[:1]).to_pandas()
    retyped = frame.rename(columns=str.title).assign(Claim=" Retrained")
    assert cf.read_reasons(retyped) == cf.read_reasons(frame)
    for broken in (frame.drop(columns="top_n"), frame.assign(claim="yes"), frame.assign(weights=None)):
        with pytest.raises(InputError):
            cf.read_reasons(broken)
    with pytest.raises(InputError, match="joined"):
        cf.read_reasons(frame) + explainer.explain(frame["user"][:1])


def test_shards_folders_and_a_cluster(model, explainer, client, tmp_path):
    users, items = model.data.user_ids[:20], model.data.item_ids
    question = {"n": 3, "size": 2, "candidates": {user: items[user % 3 :: 3] for user in users.tolist()}}
    whole = explainer.reasons(users, **question)
    assert cf.reasons_in_shards(explainer, users, client=client, shard_size=7, **question) == whole
    for _ in range(2):
        assert cf.reasons_to(explainer, tmp_path / "out", users, shard_size=7, **question) == whole.summary()
        assert cf.read_reasons(tmp_path / "out") == whole
        next((tmp_path / "out").glob("part-000002*")).unlink()
    with pytest.raises(InputError, match="another question"):
        cf.reasons_to(explainer, tmp_path / "out", users, shard_size=7, **question | {"size": None})
