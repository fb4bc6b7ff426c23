"""How well a model's rows suit the interactions of the IDs on one side, whatever the model and its loss.

A row's *standing* with an ID is the share of strangers' rows that suit it better: near 0 for a trained row
with its own ID, and anywhere from 0 to 1 with another. There are three views of what suits:

- By taste: training makes each row some function of its ID's interactions. A linear one is fitted to the
  other IDs, and the row is near what that predicts. This shows brief or strongly penalised training too.
- By fit: the row scores the ID's interactions well.
- By level: as by taste, for the row's mean score alone, which is all that some models have learnt.
"""

from collections.abc import Callable

import numpy as np
import scipy  # loads its parts when they are used

from cfrec_fast import tuning

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Of rows of this side with rows of the other, which broadcast."""
_TINY = 1e-12


class Matching:
    """Judges `rows`, a sample in ascending order. Half are the busiest, which are trained best."""

    def __init__(self, score: Score, own: np.ndarray, partners: np.ndarray, ratings: np.ndarray | None):
        random, counts, half = np.random.default_rng(0), np.bincount(own), tuning.MATCHED_IDS // 2
        by_count = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        chosen = np.append(by_count[:half], random.permutation(by_count[half:])[:half])
        taken = np.flatnonzero(np.isin(own, chosen, kind="table"))
        taken = taken[random.random(len(taken)) * counts[own[taken]] < tuning.MATCHED_INTERACTIONS]
        self.rows, self._owners = np.unique(own[taken], return_inverse=True)
        self.counts, self._score, self._partners = counts[self.rows], score, partners[taken]
        self._ratings = None if ratings is None else ratings[taken]
        # A row is known by its scores with some partners, and a partner by those with some strangers.
        self._probes = random.choice(self._partners, tuning.MATCHING_PROBES)
        strangers = self.rows[random.choice(self._owners, tuning.MATCHING_PROBES), None]
        met, places = np.unique(self._partners, return_inverse=True)
        scores = score(strangers, met)
        self._strangers_fits = self._fits(scores[:, places], score(strangers, self._probes)[:, None])
        self._traits = self._traits_from(scores.T, places)

    def standings(self, numberings: np.ndarray) -> np.ndarray:
        """By view, numbering and ID. A numbering has a row for each of `rows`; the first is learnt from."""
        distinct, places = np.unique(numberings.ravel(), return_inverse=True)
        profiles = self._score(distinct[:, None], self._probes)[places].reshape(*numberings.shape, -1)
        fits = self._fits(self._score(numberings[:, self._owners], self._partners), profiles)
        level, taste = self._traits
        tastes = _tastes(profiles.reshape(numberings.size, -1), len(self.rows))
        return np.array(
            [
                # Lengths have a long tail, and say little.
                _predicted(_unit(_whitened(np.c_[level, taste])), _unit(tastes)),
                _share_ahead(self._strangers_fits.T - fits[:, :, None]),
                _predicted(_whitened(level), tastes[:, -1:]),
            ]
        )

    def _fits(self, scores: np.ndarray, profiles: np.ndarray) -> np.ndarray:
        """A popular item or an eager user scores high throughout, so without ratings the excess counts."""
        gains = scores if self._ratings is None else -np.square(scores - self._ratings)
        means = np.array([np.bincount(self._owners, one) for one in gains]) / np.bincount(self._owners)
        return (means - profiles.mean(2)) / (profiles.std(2) + _TINY) if self._ratings is None else means

    def _traits_from(self, partners: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each ID's interactions say of its mean score, and of its taste."""
        owners, lengths, weights = self._owners, np.bincount(self._owners), np.ones(len(places))
        level = busy = np.log(self.counts) - np.log(self.counts).mean()
        if self._ratings is not None:
            weights = self._ratings - partners.mean(1)[places]
            level = np.bincount(owners, weights - weights.mean()) / lengths
            weights -= weights.mean() + level[owners]
        tastes, shrunk = _tastes(partners, len(lengths)), lengths + tuning.MATCHING_SHRINKAGE
        summed = scipy.sparse.csr_array((weights, (owners, places))) @ (tastes - tastes[places].mean(0))
        return np.c_[level, busy, level * busy, level * lengths / shrunk], summed / shrunk[:, None]


def _predicted(traits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The standings of rows, which lie numbering after numbering, by a regression without the ID."""
    count = len(traits)
    traits, rows = np.c_[traits, np.ones(count)], _whitened(rows, count)
    rows = rows.reshape(len(rows) // count, count, rows.shape[1])
    order, standings = np.random.default_rng(0).permutation(count), np.empty(rows.shape[:2])
    strangers = rows[0, order[: tuning.MATCHING_STRANGERS]]
    for judged in np.array_split(order, tuning.MATCHING_FOLDS):
        slopes, precision = _regression(np.delete(traits, judged, 0), np.delete(rows[0], judged, 0))
        # Twice the log of how much likelier a row is for this ID than for just any, less a constant.
        pull, own = 2 * traits[judged] @ slopes @ precision, rows[:, judged]
        ours, theirs = (((x @ precision - x) * x).sum(-1) for x in (own, strangers))
        standings[:, judged] = _share_ahead(
            pull @ strangers.T - theirs - ((pull * own).sum(2) - ours)[..., None]
        )
    return standings


def _regression(traits: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes, and the precision of the errors. Rows that do not fit may be wrong, so they count less."""
    trust, (slope_ridge, error_ridge, doubt) = np.ones((len(rows), 1)), tuning.MATCHING_GUARDS
    for _ in range(2):
        gram = traits.T @ (trust * traits) + slope_ridge * np.eye(traits.shape[1])
        slopes = np.linalg.solve(gram, traits.T @ (trust * rows))
        errors = rows - traits @ slopes
        precision = np.linalg.inv(
            errors.T @ (trust * errors) / trust.sum() + error_ridge * np.eye(rows.shape[1])
        )
        trust = np.where((errors @ precision * errors - rows**2).sum(1, keepdims=True) > 0, doubt, 1)
    return slopes, precision


def _share_ahead(leads: np.ndarray) -> np.ndarray:
    return 0.5 + np.sign(leads).mean(-1) / 2


def _tastes(profiles: np.ndarray, count: int) -> np.ndarray:
    """The main directions in which these differ, as many as `count` IDs can fit, and last their means."""
    means = profiles.mean(1, keepdims=True)
    directions = _whitened(profiles - means)[:, : min(tuning.MATCHING_RANK, count // 16)]
    return np.c_[directions, (means - means.mean()) / (means.std() + _TINY)]


def _whitened(x: np.ndarray, count: int | None = None) -> np.ndarray:
    """Uncorrelated and of variance 1 in the first `count` lines, the widest direction first."""
    x = x - x[:count].mean(0)
    variances, axes = (one[..., ::-1] for one in np.linalg.eigh(x[:count].T @ x[:count] / len(x[:count])))
    kept = variances > 1e-6 * variances.max(initial=_TINY)
    return x @ (axes[:, kept] / np.sqrt(variances[kept]))


def _unit(x: np.ndarray) -> np.ndarray:
    return x / (np.linalg.norm(x, axis=1, keepdims=True) + _TINY)
