"""The public data sets and the original ACCENT implementation's models and answers, from ../shared."""

import json
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from safetensors.torch import load_file

from cfrec_fast.data.interactions import Interactions

SHARED = Path(__file__).resolve().parents[2] / "shared"
WEIGHT_DECAY = 1e-3
RATINGS = {
    "lastfm-2k": ("user_artists.dat", "\t", 0),
    "ml-100k": ("u.data", "\t", None),
    "ml-100k-accent": ("ratings.tsv", "\t", None),
    "ml-1m": ("ratings.tsv.gz", "\t", None),
    "ml-latest-small": ("ratings.csv", ",", 0),
    "yelp-core40": ("ratings.txt", "\t", None),
}


def shared(*parts):
    if not SHARED.is_dir():
        pytest.skip("needs the public data sets and reference models in ../shared")
    return SHARED.joinpath(*parts)


@cache
def public_data(name):
    file, separator, header = RATINGS[name]
    table = pd.read_csv(shared("data", name, file), sep=separator, header=header)
    return Interactions.from_arrays(*(table.iloc[:, column].to_numpy() for column in range(3)))


def reference_weights(name):
    """`ncf-published` or `ncf-converged`; both belong to ml-100k-accent."""
    return load_file(shared("reference", f"{name}.safetensors"))


def reference_model(name):
    from cfrec_fast import NCF

    return NCF.from_weights(public_data("ml-100k-accent"), reference_weights(name), weight_decay=WEIGHT_DECAY)


def original_answers():
    """What the original code answered for ten users of `ncf-published`."""
    lines = shared("reference", "accent-original.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]
