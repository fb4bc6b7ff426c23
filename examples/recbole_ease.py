"""Explain RecBole's EASE. Its ItemKNN is wrapped in the same way. Writes into the working directory."""

from pathlib import Path

from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import EASE
from recbole.utils import init_seed

import cfrec_fast as cf

clicks = cf.generate(users=300, items=200, ratings=9_000).to_arrow().to_pandas()[["user", "item"]]
Path("dataset/clicks").mkdir(parents=True, exist_ok=True)
clicks.to_csv("dataset/clicks/clicks.inter", sep="\t", header=["user_id:token", "item_id:token"], index=False)

config = Config("EASE", "clicks", config_dict={"reg_weight": 100.0})
init_seed(config["seed"], config["reproducibility"])
train_data, _, _ = data_preparation(config, create_dataset(config))
ease = EASE(config, train_data.dataset)  # this solves it

model = cf.wrap(ease, train_data)
why = cf.Explainer(model).explain(range(1, 21))
print(why[0])
print(cf.verify(model, why))
