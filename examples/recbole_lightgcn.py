"""Explain RecBole's LightGCN. Writes into the working directory."""

from pathlib import Path

from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import LightGCN
from recbole.trainer import Trainer
from recbole.utils import init_seed
from scipy.sparse import dok_matrix

import cfrec_fast as cf

dok_matrix._update = lambda self, new: self._dict.update(new)  # RecBole calls it, and SciPy 1.13 dropped it

clicks = cf.generate(users=300, items=200, ratings=9_000).to_arrow().to_pandas()[["user", "item"]]
Path("dataset/clicks").mkdir(parents=True, exist_ok=True)
clicks.to_csv("dataset/clicks/clicks.inter", sep="\t", header=["user_id:token", "item_id:token"], index=False)

config = Config("LightGCN", "clicks", config_dict={"epochs": 20, "learning_rate": 0.05, "embedding_size": 16})
init_seed(config["seed"], config["reproducibility"])
train_data, _, _ = data_preparation(config, create_dataset(config))
net = LightGCN(config, train_data.dataset).to(config["device"])
Trainer(config, net).fit(train_data, saved=False)

model = cf.wrap(net, train_data)
why = cf.Explainer(model).explain(range(1, 21))
print(why[why.sizes > 0][0])
print(cf.verify(model, why))
