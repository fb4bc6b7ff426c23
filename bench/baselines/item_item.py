"""Searches on a dense item-item matrix in NumPy, one user at a time."""

import numpy as np


def exhaustive_greedy(weights, history, rank=1, max_size=50):
    """Scores every single removal at each step, in one array, until the first item leaves the top `rank`."""
    effects = weights[history]
    scores = effects.sum(0)
    scores[history] = -np.inf
    item = scores.argmax()
    own, scores[item], removed = scores[item], -np.inf, []
    while len(removed) < min(max_size, len(history) - 1):
        after = scores - effects
        bar = after.max(1) if rank == 1 else np.partition(after, -rank, 1)[:, -rank]
        leads = bar - (own - effects[:, item])
        leads[removed] = -np.inf
        removed.append(best := leads.argmax())
        if leads[best] > 0:
            return history[removed]
        scores, own = after[best], own - effects[best, item]
    return history[:0]


def any_set_displaces(weights, history, item, size):
    """Whether some `size` interactions or fewer let any item of the catalogue pass, in float64."""
    gains = weights[history, item].astype(float)[:, None] - weights[history]
    best = -np.partition(-gains.clip(min=0), size - 1, 0)[:size].sum(0)
    return bool((np.delete(best - gains.sum(0), history) > 1e-12).any())


def ease_scores(gram, before, after, regularization):
    """One user's scores from EASE, solved anew after their row changes. `gram` is the old XᵀX."""
    system = gram - np.outer(before, before) + np.outer(after, after)
    inverse = np.linalg.inv(system + regularization * np.eye(len(gram)))
    return after - after @ inverse / inverse.diagonal()
