"""The benchmarks' data sets, and models trained on them, which are kept in bench/.cache."""

import hashlib
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

import cfrec_fast as cf
from cfrec_fast.data.generator import generate
from measure import SCALE, scaled
from oracle_reference import public_data, reference_model

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("CFREC_BENCH_CACHE", ROOT / "bench" / ".cache"))
TRAINING_SOURCE = ("cfrec_fast/models/**/*.py", "cfrec_fast/tuning/*.py", "cfrec_fast/data/generator.py")

GENERATED = {  # users, items, ratings
    "like ML-25M": (162_000, 62_000, 25_000_000),
    "a tenth of ML-25M": (16_200, 62_000, 2_500_000),
    "tiny": (400, 120, 9_000),
    "like ML-100K": (943, 1_682, 100_000),
}


def thinned(data, share: float):
    """A seeded share of the ratings. Users and items who lose all of theirs are gone."""
    kept = np.random.default_rng(1).random(len(data)) < share
    return cf.Interactions.from_arrays(data.users[kept], data.items[kept], data.values[kept])


def split_users(data):
    """Each user as several, with a median of three or four ratings and a long tail."""
    rng = np.random.default_rng(1)
    order = np.lexsort((rng.random(len(data)), data.users))
    ends = np.ceil(rng.lognormal(1.2, 1.1, len(data))).astype(np.int64).cumsum()
    is_first = np.isin(np.arange(len(data)), np.concatenate([ends, data.offsets]))
    return cf.Interactions.from_arrays(is_first.cumsum(), data.items[order], data.values[order])


def with_tail(data):
    """A fifth of each item's ratings go to five rare copies of it, so that the median item has few."""
    rng = np.random.default_rng(1)
    copies = rng.integers(1, 6, len(data)) * (rng.random(len(data)) < 0.2)
    return cf.Interactions.from_arrays(data.users, 6 * data.items + copies, data.values)


def diluted(data):
    """Weak tastes: 60% of the ratings are drawn anew around their user's and item's averages."""
    rng, users, items = np.random.default_rng(0), data.users, data.items
    redrawn = rng.random(len(data)) < 0.6
    usual = (np.bincount(users, data.values) / np.bincount(users))[users]
    usual += (np.bincount(items, data.values - usual) / (np.bincount(items) + 5))[items]
    noise = (usual + rng.permutation(data.values - usual)).round().clip(1, 5)
    return cf.Interactions.from_arrays(users, items, np.where(redrawn, noise, data.values))


@cache
def dataset(name: str):
    """A public or a generated set. Names like "ml-1m 5%" and "ml-100k 30% split" make a public one sparse,
    and "ml-1m 600 tailed" has so many of its users and a long tail of items. A "core" has no item with
    under ten ratings."""
    whole, _, last = name.rpartition(" ")
    if last == "split":
        return split_users(dataset(whole))
    if last == "shuffled":
        data = dataset(whole)
        return replace(data, values=np.random.default_rng(1).permutation(data.values))
    if last == "tailed":
        return with_tail(dataset(whole))
    if last == "diluted":
        return diluted(dataset(whole))
    if last == "core":
        data = dataset(whole)
        kept = np.bincount(data.items)[data.items] >= 10
        return cf.Interactions.from_arrays(data.users[kept], data.items[kept], data.values[kept])
    if last.isdigit():
        data = dataset(whole)
        kept = np.isin(data.user_ids[data.users], some_users(data, int(last)))
        return cf.Interactions.from_arrays(data.users[kept], data.items[kept], data.values[kept])
    if last.endswith("%"):
        return thinned(dataset(whole), float(last[:-1]) / 100)
    if name not in GENERATED:
        return public_data(name)
    users, items, ratings = GENERATED[name]
    fewer = scaled(users, least=100)
    return generate(fewer, scaled(items, least=500), ratings * fewer // users)


def model_file(kind: str, name: str, device: str = "cpu", **settings) -> Path:
    """The file of `cf.MF` or `cf.NCF` on a data set; trained anew when its settings or source change."""
    key = hashlib.sha256(repr((name, device, sorted(settings.items()), name in GENERATED and SCALE)).encode())
    for source in sorted(path for pattern in TRAINING_SOURCE for path in ROOT.glob(pattern)):
        key.update(source.read_bytes())
    path = CACHE / f"{kind}-{name.replace(' ', '-')}-{key.hexdigest()[:12]}.safetensors"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        getattr(cf, kind)(**settings).fit(dataset(name), device=device).save(path)
    return path


def trained(kind: str, name: str, device: str = "cpu", **settings):
    """As `model_file`, loaded. The kind `ncf-converged` is the reference model of that name."""
    if kind == "ncf-converged":
        return reference_model(kind)
    return cf.load(model_file(kind, name, device, **settings))


def some_users(data, count: int) -> np.ndarray:
    """A seeded sample of user IDs, or all of them if there are no more."""
    return np.sort(np.random.default_rng(0).permutation(data.user_ids)[: scaled(count, least=4)])
