"""Explain RecBole's SASRec. GRU4Rec, BERT4Rec and MultiVAE go alike. Writes into the working directory."""

from pathlib import Path

from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.sequential_recommender import SASRec
from recbole.trainer import Trainer
from recbole.utils import init_seed

import cfrec_fast as cf

clicks = cf.generate(users=200, items=150, ratings=4_000).to_arrow().to_pandas()[["user", "item"]]
clicks = clicks.sample(frac=1, random_state=0).assign(time=range(len(clicks)))
Path("dataset/visits").mkdir(parents=True, exist_ok=True)
header = ["user_id:token", "item_id:token", "timestamp:float"]
clicks.to_csv("dataset/visits/visits.inter", sep="\t", header=header, index=False)

settings = {"epochs": 3, "learning_rate": 0.01, "train_batch_size": 256, "train_neg_sample_args": None}
settings |= {"hidden_size": 16, "inner_size": 32, "MAX_ITEM_LIST_LENGTH": 10, "load_col": None}
config = Config("SASRec", "visits", config_dict=settings)
init_seed(config["seed"], config["reproducibility"])
train_data, _, _ = data_preparation(config, create_dataset(config))
sasrec = SASRec(config, train_data.dataset).to(config["device"])
Trainer(config, sasrec).fit(train_data, saved=False)

model = cf.wrap(sasrec, train_data)
why = cf.Explainer(model).explain(range(1, 21))
print(why[why.sizes > 0][0])
print(cf.verify(model, why))
