"""Models trained by the real libraries and by plain torch, for the tests and the benchmarks."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from torch import nn


def matrix_of(data, values=None):
    values = np.ones(len(data), np.float32) if values is None else values
    arrays = values.astype(np.float32), data.items.copy(), data.offsets.astype(np.int32)
    return scipy.sparse.csr_matrix(arrays, shape=(data.n_users, data.n_items))


def implicit_model(kind, matrix, **settings):
    """`kind` is "als" or "bpr"."""
    library = pytest.importorskip(f"implicit.cpu.{kind}")
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        if kind == "als":
            model = library.AlternatingLeastSquares(random_state=0, **settings)
        else:
            model = library.BayesianPersonalizedRanking(random_state=0, num_threads=1, **settings)
        model.fit(matrix, show_progress=False)
    return model


def surprise_model(data, **settings):
    surprise = pytest.importorskip("surprise")
    frame = data.to_arrow().to_pandas().sample(frac=1, random_state=0)
    trainset = surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()
    return surprise.SVD(random_state=0, **settings).fit(trainset)


_SEQUENTIAL = {"epochs": 2, "learning_rate": 0.02, "MAX_ITEM_LIST_LENGTH": 10, "train_neg_sample_args": None}
_SEQUENTIAL |= {
    "hidden_size": 8,
    "inner_size": 8,
    "embedding_size": 8,
    "n_layers": 1,
    "train_batch_size": 256,
}
HISTORY_SETTINGS = {
    "MultiVAE": {"epochs": 20, "learning_rate": 0.01, "mlp_hidden_size": [16], "latent_dimension": 16},
    **dict.fromkeys(["SASRec", "GRU4Rec", "BERT4Rec"], _SEQUENTIAL),
}


def recbole_model(name, data, **settings):
    """The trained model, and its train_data and test_data."""
    pytest.importorskip("recbole")
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.trainer import Trainer
    from recbole.utils import get_model, init_seed

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("own").mkdir()
        frame = data.to_arrow().to_pandas()[["user", "item"]].assign(time=range(len(data)))
        header = ["user_id:token", "item_id:token", "timestamp:float"]
        frame.to_csv("own/own.inter", sep="\t", header=header, index=False)
        settings |= {"data_path": folder, "use_gpu": False, "load_col": None}
        config = Config(name, "own", config_dict=settings)
        init_seed(config["seed"], reproducibility=False)
        train_data, _, test_data = data_preparation(config, create_dataset(config))
        init_seed(config["seed"], reproducibility=False)
        model = get_model(name)(config, train_data._dataset)
        if config["epochs"]:
            Trainer(config, model).fit(train_data, verbose=False, saved=False)
    return model, train_data, test_data


class PlainNCF(nn.Module):
    """`cf.NCF` as someone would write it, with that model's weights."""

    def __init__(self, weights):
        super().__init__()
        for name in ("user_mlp", "item_mlp", "user_gmf", "item_gmf"):
            setattr(self, name, nn.Embedding(*weights[name].shape))
        shapes = [
            weights[f"layers.{n}.weight"].shape for n in range(sum("layers" in n for n in weights) // 2)
        ]
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for outputs, inputs in shapes)
        self.out = nn.Linear(weights["out.weight"].shape[1], 1)
        self.load_state_dict({n if "." in n else f"{n}.weight": tensor for n, tensor in weights.items()})

    def head(self, user_mlp, item_mlp, user_gmf, item_gmf):
        hidden = torch.cat([user_mlp, item_mlp], -1)
        for layer in self.layers:
            hidden = layer(hidden).relu()
        return self.out(torch.cat([hidden, user_gmf * item_gmf], -1)).squeeze(-1)

    def forward(self, users, items):
        return self.head(
            self.user_mlp(users), self.item_mlp(items), self.user_gmf(users), self.item_gmf(items)
        )

    def native_weights(self):
        return {
            n if "layers" in n or "out" in n else n.removesuffix(".weight"): t
            for n, t in self.state_dict().items()
        }


class CappedNCF(PlainNCF):
    """The same scores, under a cap that none of them reaches. That is no longer one of the native heads."""

    def head(self, *vectors):
        return super().head(*vectors).clamp(max=8.0)


def retrain_as_ncf(native):
    """A `retrain` function for PlainNCF, which borrows the warm retraining of the model that it copies."""

    def retrain(module, data):
        pairs = [own.users.astype(np.int64) * own.n_items + own.items for own in (native.data, data)]
        dropped = torch.from_numpy(~np.isin(*pairs))[None]
        return PlainNCF(next(native.retrainer("warm", None, torch.device("cpu")).run(dropped)))

    return retrain
