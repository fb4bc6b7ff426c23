import numpy as np
import pytest
import torch

import cfrec_fast as cf
from adapters.outside import HISTORY_SETTINGS, recbole_model
from cfrec_fast.errors import InputError

pytest.importorskip("recbole")

WINDOW = HISTORY_SETTINGS["SASRec"]["MAX_ITEM_LIST_LENGTH"]


class Log:
    """Events in no order of item, with repeats, and with IDs that RecBole numbers otherwise than we do."""

    def __init__(self, users=30):
        random = np.random.default_rng(0)
        self.of = {user: random.integers(100, 160, 4 + user).tolist() for user in range(users, 0, -1)}

    def __len__(self):
        return sum(map(len, self.of.values()))

    def to_arrow(self):
        import pyarrow as pa

        return pa.Table.from_pylist([{"user": u, "item": i} for u, items in self.of.items() for i in items])


def library_scores(model, dataset, history, item_ids):
    """The input as RecBole's data set builds it."""
    inner = torch.tensor(dataset.token2id("item_id", np.array(history).astype(str)))
    with torch.no_grad():
        if type(model).__name__ == "MultiVAE":
            scores = model.eval()(torch.zeros(1, model.n_items).index_fill(1, inner, 1))[0]
        else:
            latest = inner[-WINDOW:]
            padded = torch.nn.functional.pad(latest, (0, WINDOW - len(latest)))[None]
            batch = {"item_id_list": padded, "item_length": torch.tensor([len(latest)])}
            scores = model.eval().full_sort_predict(batch)
    return scores[0, dataset.token2id("item_id", item_ids.astype(str))].numpy()


@pytest.mark.parametrize("name", HISTORY_SETTINGS)
def test_the_library_bears_out_the_sets(name):
    model, train_data, _ = recbole_model(name, log := Log(), **HISTORY_SETTINGS[name])
    wrapped = cf.wrap(model.train(), train_data)
    assert model.training and wrapped.habits.has_gradients == (name == "MultiVAE")
    items, why = wrapped.data.item_ids, cf.Explainer(wrapped).explain()
    assert (why.sizes > 0).mean() > 0.5
    for one in why:
        # The last two events of a sequence are for validation and test.
        history = (
            wrapped.data.history(one.user).tolist() if name == "MultiVAE" else log.of[int(one.user)][:-2]
        )
        before = library_scores(model, train_data.dataset, history, items)
        np.testing.assert_allclose(wrapped.predict(one.user, items), before, atol=1e-5)
        if one.removed:
            left = [item for item in history if str(item) not in map(str, one.removed)]
            after = library_scores(model, train_data.dataset, left, items)
            after[wrapped.data.item_rows(history)] = -np.inf
            assert items[after.argmax()] == one.replacement != one.item


@pytest.mark.parametrize("name", ["SASRec", "GRU4Rec", "BERT4Rec"])
def test_scores_are_those_of_recboles_own_evaluation(name):
    model, train_data, test_data = recbole_model(name, log := Log(), **HISTORY_SETTINGS[name] | {"epochs": 0})
    wrapped, dataset, batch = cf.wrap(model, train_data), train_data.dataset, next(iter(test_data))[0]
    users = dataset.id2token("user_id", batch["user_id"])
    ours = wrapped.recommend(histories={user: log.of[int(user)][:-1] for user in users}, n=5)
    theirs = model.eval().full_sort_predict(batch).detach()
    columns = torch.tensor(dataset.token2id("item_id", ours.items.astype(str).tolist()))
    np.testing.assert_allclose(ours.scores, theirs.gather(1, columns), atol=1e-5)


def test_refusals():
    settings = HISTORY_SETTINGS["GRU4Rec"] | {"epochs": 0}
    model, train_data, test_data = recbole_model("GRU4Rec", Log(), **settings)
    with pytest.raises(InputError, match="needs the train_data"):
        cf.wrap(model, test_data)
    with pytest.raises(InputError, match="MAX_ITEM_LIST_LENGTH=5"):
        cf.wrap(model, recbole_model("GRU4Rec", Log(), **settings | {"MAX_ITEM_LIST_LENGTH": 5})[1])
    with pytest.raises(InputError, match="reads the field 'user_id'"):
        cf.wrap(*recbole_model("FPMC", Log(), epochs=0)[:2])
    train_data.dataset.shuffle()
    with pytest.raises(InputError, match="do not continue one another"):
        cf.wrap(model, train_data)
