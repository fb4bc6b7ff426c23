"""Explain RecBole's BPR. Its NeuMF is wrapped in the same way. Writes into the working directory."""

import os
from pathlib import Path

from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import BPR
from recbole.trainer import Trainer
from recbole.utils import init_seed

import cfrec_fast as cf

clicks = cf.generate(users=300, items=200, ratings=9_000).to_arrow().to_pandas()[["user", "item"]]
Path("dataset/clicks").mkdir(parents=True, exist_ok=True)
clicks.to_csv("dataset/clicks/clicks.inter", sep="\t", header=["user_id:token", "item_id:token"], index=False)

config = Config("BPR", "clicks", config_dict={"epochs": 20, "learning_rate": 0.01, "embedding_size": 16})
init_seed(config["seed"], config["reproducibility"])
train_data, valid_data, test_data = data_preparation(config, create_dataset(config))
bpr = BPR(config, train_data.dataset).to(config["device"])
trainer = Trainer(config, bpr)
trainer.fit(train_data, valid_data)
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # evaluate unpickles the checkpoint that fit just wrote
print(trainer.evaluate(test_data))

model = cf.wrap(bpr, train_data)
why = cf.Explainer(model).explain(range(1, 21))
print(why[0])
print(cf.verify(model, why, group=10))
