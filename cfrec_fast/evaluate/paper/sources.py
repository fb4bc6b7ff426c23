"""The paper's two data sets, each with held-out ratings, which the paper lacks."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from cfrec_fast.data import datasets
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.readers.interactions import read_interactions
from cfrec_fast.data.splits import random_split
from cfrec_fast.errors import InputError

_ML_100K = (943, 1682, 100_000)
_YELP_CORE40 = (1355, 1272, 100_409)
_YELP_FILES = ("yelp_academic_dataset_review.json", "review.json", "ratings.txt")
_RANDOM_TENTH = "A random tenth is held out."


class Source(NamedTuple):
    name: str
    """"MovieLens" or "Yelp"."""
    description: str
    train: Interactions
    test: Interactions


def movielens(source: datasets.Location, seed: int) -> Source:
    path = Path(source).expanduser()
    data = read_interactions(path) if path.is_file() and path.suffix != ".zip" else datasets.movielens(source)
    if _shape(data) != _ML_100K:
        about = f"The ratings as given, without the paper's filter. {_RANDOM_TENTH}"
        return _split("MovieLens", about, data, seed)
    train = datasets.paper_movielens(data)
    users, items = data.user_ids[data.users], data.item_ids[data.items]
    kept = (
        data.user_rows(train.user_ids)[train.users] * data.n_items
        + data.item_rows(train.item_ids)[train.items]
    )
    dropped = ~np.isin(data.users.astype(np.int64) * data.n_items + data.items, kept)
    test = data.select(dropped & np.isin(users, train.user_ids) & np.isin(items, train.item_ids))
    about = (
        "MovieLens 100K under the paper's filter. The latest ratings, which that filter drops, are held out."
    )
    return Source("MovieLens", about, train, test)


def yelp(source: datasets.Location, seed: int) -> Source:
    path = Path(source).expanduser()
    if path.is_dir():
        if not (found := [path / name for name in _YELP_FILES if (path / name).is_file()]):
            raise InputError(f"{source} has no Yelp ratings: none of {', '.join(_YELP_FILES)}.")
        path = found[0]
    if {".json", ".jsonl"} & set(path.suffixes):
        data, about = datasets.paper_yelp(path), "Yelp's reviews, filtered as the paper describes"
    else:
        data = read_interactions(path)
        name = "yelp-core40" if _shape(data) == _YELP_CORE40 else "The ratings as given"
        about = f"{name}, a substitute for the paper's subset, which is unpublished"
    return _split("Yelp", f"{about}. {_RANDOM_TENTH}", data, seed)


def _shape(data: Interactions) -> tuple[int, int, int]:
    return data.n_users, data.n_items, len(data)


def _split(name: str, description: str, data: Interactions, seed: int) -> Source:
    if data.kind != "ratings":
        raise InputError(f"The paper's models need ratings, and the {name} data holds {data.kind}.")
    return Source(name, description, *random_split(data, 0.1, seed))
