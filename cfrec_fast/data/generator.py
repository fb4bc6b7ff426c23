"""Seeded ratings of any size that look like MovieLens: long tails, taste clusters, biases and noise."""

from dataclasses import replace

import numpy as np

from cfrec_fast import limits
from cfrec_fast.data.events import EventLog
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.invented_titles import invent_titles
from cfrec_fast.errors import InputError

# Chosen to match the history lengths and item popularity of MovieLens 25M.
_SHORTEST_HISTORY = 20
_HISTORY_SIGMA = 1.39
_POPULARITY_EXPONENT = 2.2
_HEAD_PER_RATING = 0.95  # the flat head of the popularity curve, in mean histories

_CLUSTERS = 12
_RANK = 12
_CLUSTER_SHARE = 0.6  # of the variance of a user's taste; the rest is their own
_CHOICE_BY_TASTE = 0.7  # log odds of picking an item, per standard deviation of the cluster's liking

# Standard deviations of the parts of a rating, in stars.
_MEAN, _USER_BIAS, _ITEM_BIAS, _TASTE, _NOISE = 3.2, 0.4, 0.35, 0.62, 0.83

_CHUNK = 2**16


def generate(users: int = 1000, items: int = 800, ratings: int | None = None, seed: int = 0) -> Interactions:
    """Invent exactly `ratings` half-star ratings of distinct pairs (by default 80 a user), with titles.

    IDs count from 1. Every user has a rating if there are enough; some items may have none.
    `generate(162_000, 62_000, 25_000_000)` is shaped like MovieLens 25M.
    """
    users, items = limits.check("users", users), limits.check("items", items)
    ratings = users * min(80, -(-items // 4)) if ratings is None else ratings
    most = users * min(items, limits.LIMITS["history"])
    if not isinstance(ratings, int | np.integer) or not 1 <= ratings <= most:
        raise InputError(f"{users:,} users and {items:,} items allow 1 to {most:,} ratings, not {ratings!r}.")
    rng = np.random.default_rng(seed)

    strengths = np.arange(1, _RANK + 1) ** -0.5
    item_taste = rng.standard_normal((items, _RANK)) * strengths / np.linalg.norm(strengths)
    centres = rng.standard_normal((_CLUSTERS, _RANK))
    centres -= centres.mean(axis=0)  # what everybody likes is an item bias, not taste
    clusters = rng.integers(_CLUSTERS, size=users)
    own_taste = rng.standard_normal((users, _RANK))
    user_taste = _CLUSTER_SHARE**0.5 * centres[clusters] + (1 - _CLUSTER_SHARE) ** 0.5 * own_taste

    lengths = _history_lengths(users, items, ratings, rng)
    fame = -_POPULARITY_EXPONENT * np.log1p(rng.permutation(items) / (_HEAD_PER_RATING * ratings / users))
    chosen = []
    for cluster, centre in enumerate(centres):
        members = np.flatnonzero((clusters == cluster) & (lengths > 0)).astype(np.int32)
        appeal = np.exp(fame + _CHOICE_BY_TASTE * (item_taste @ centre))
        chosen += _choose_items(members, lengths[members], appeal, rng)
    user_rows, item_rows = map(np.concatenate, zip(*chosen, strict=True))
    del chosen
    pairs = Interactions.from_arrays(
        user_rows, item_rows, user_ids=np.arange(users), item_ids=np.arange(items)
    )
    pairs = replace(pairs, log=EventLog())  # the order of drawing means nothing

    user_bias = _MEAN + _USER_BIAS * rng.standard_normal(users)
    item_bias = _ITEM_BIAS * rng.standard_normal(items) + 0.4 * np.exp(fame / 3)  # popular items rate higher
    values = _rate(
        pairs,
        np.column_stack([_TASTE * user_taste, user_bias, np.ones(users)]).astype(np.float32),
        np.column_stack([item_taste, np.ones(items), item_bias]).astype(np.float32),
        rng,
    )
    data = replace(
        pairs, user_ids=pairs.user_ids + 1, item_ids=pairs.item_ids + 1, values=values, kind="ratings"
    )
    return data.with_titles(dict(enumerate(invent_titles(items, rng), 1)))


def _history_lengths(users: int, items: int, ratings: int, rng: np.random.Generator) -> np.ndarray:
    """A minimum plus a log-normal share of the rest, adding up to `ratings`."""
    mean = ratings / users
    shortest = min(_SHORTEST_HISTORY, max(int(mean / 2), int(mean >= 1)))
    longest = min(max(items // 2, int(2 * mean) + 1), items, limits.LIMITS["history"])
    activity = rng.lognormal(0, _HISTORY_SIGMA, users)
    lengths = np.full(users, shortest)
    while (left := ratings - lengths.sum()) > 0:
        share = activity * (lengths < longest)
        lengths = np.minimum(lengths + rng.multinomial(left, share / share.sum()), longest)
    return lengths


def _choose_items(
    users: np.ndarray, lengths: np.ndarray, appeal: np.ndarray, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Draw `lengths` distinct items for each user, as chunks of (user rows, item rows).

    After d weighted draws an item has been hit with chance 1 − exp(−d · appeal). Users with about as many
    items as these chances add up to share one table of them.
    """
    ranking = np.argsort(-appeal).astype(np.int32)
    appeal = appeal[ranking] / appeal.sum()
    chunks, draws = [], 1.0
    while len(users):
        chances = np.cumsum(-np.expm1(-draws * appeal))
        now = lengths <= 1.2 * chances[-1]
        if now.any():
            places = _stratified_sample(chances, lengths[now], rng)
            chunks.append((np.repeat(users[now], lengths[now]), ranking[places]))
        users, lengths, draws = users[~now], lengths[~now], max(1.5 * draws, lengths.min())
    return chunks


def _stratified_sample(cumulative: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each length n, one place from each n-th of the cumulative weights, all distinct."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    stratum = np.arange(len(owner)) - (np.cumsum(lengths) - lengths)[owner]
    places = cumulative.searchsorted((stratum + rng.random(len(owner))) * (cumulative[-1] / lengths)[owner])
    # Neighbouring strata can hit the same place. Places ascend strictly if place − stratum never falls.
    floor = owner * 2 * len(cumulative)
    skipped = np.maximum.accumulate(places - stratum + floor) - floor
    return np.minimum(skipped, len(cumulative) - lengths[owner]) + stratum


def _rate(
    pairs: Interactions, user_vectors: np.ndarray, item_vectors: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    values = _NOISE * rng.standard_normal(len(pairs), np.float32)
    users = pairs.users
    for start in range(0, len(pairs), _CHUNK):
        rows = slice(start, start + _CHUNK)
        left, right = user_vectors.take(users[rows], axis=0), item_vectors.take(pairs.items[rows], axis=0)
        values[rows] += np.einsum("ij,ij->i", left, right)
    return np.clip(np.round(2 * values) / 2, 0.5, 5)
