import copy
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse
import torch

import cfrec_fast as cf
from adapters.outside import recbole_model
from adapters.wrapped_checks import answers_every_question, explains_like_its_library, survives_a_file
from cfrec_fast.errors import InputError

pytest.importorskip("recbole")

SMALL = {"epochs": 60, "learning_rate": 0.1, "embedding_size": 8, "n_layers": 2}


class WithRepeats:
    def to_arrow(self):
        table = cf.generate(60, 80, 1_200).to_arrow()
        return table.take(np.r_[: len(table), : len(table) : 4])

    def __len__(self):
        return len(self.to_arrow())


@pytest.fixture(scope="module", autouse=True)
def _private_scipy_method():
    """RecBole's LightGCN calls one that SciPy 1.13 dropped."""
    with patch.object(
        scipy.sparse.dok_matrix, "_update", lambda self, new: self._dict.update(new), create=True
    ):
        yield


@pytest.fixture(scope="module")
def trained():
    return recbole_model("LightGCN", WithRepeats(), **SMALL)[:2]


@torch.no_grad()
def library_scores(model, dataset, data):
    users, items = model.forward()
    inner = dataset.token2id("user_id", data.user_ids), dataset.token2id("item_id", data.item_ids)
    return (users[inner[0]] @ items[inner[1]].T).numpy()


def test_it_explains_the_librarys_recommendation(trained, device, tmp_path):
    wrapped = cf.wrap(*trained)
    assert wrapped.data.values.max() == 2
    explains_like_its_library(wrapped, library_scores(trained[0], trained[1].dataset, wrapped.data), device)
    answers_every_question(wrapped, device)
    survives_a_file(wrapped, tmp_path / "model.safetensors")


def test_the_library_bears_out_every_set(trained):
    model, dataset, wrapped = copy.deepcopy(trained[0]), trained[1].dataset, cf.wrap(*trained)
    data, whole = wrapped.data, model.interaction_matrix
    why = cf.Explainer(wrapped).explain(data.user_ids[:12])
    assert (why.sizes > 0).sum() >= 8
    for one in why[why.sizes > 0]:
        user, items = dataset.token2id("user_id", one.user), dataset.token2id("item_id", list(one.removed))
        kept = (whole.row != user) | ~np.isin(whole.col, items)
        entries = whole.data[kept], (whole.row[kept], whole.col[kept])
        model.interaction_matrix = scipy.sparse.coo_matrix(entries, whole.shape)
        model.norm_adj_matrix = model.get_norm_adj_mat()
        scores = library_scores(model, dataset, data)[data.user_rows([one.user])[0]]
        scores[data.item_rows(data.history(one.user))] = -np.inf
        assert data.item_ids[scores.argmax()] == one.replacement


def test_another_split_is_refused(trained):
    other = recbole_model("LightGCN", WithRepeats(), **SMALL | {"epochs": 0, "seed": 1})[1]
    with pytest.raises(InputError, match="built on other interactions"):
        cf.wrap(trained[0], other)
