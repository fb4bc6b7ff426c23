"""Searches on a dense item-item matrix in NumPy, one user at a time."""

import numpy as np
from scipy.linalg import lapack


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
    system[np.diag_indices_from(system)] += regularization
    root = lapack.dtrtri(lapack.dpotrf(system.T, overwrite_a=True)[0], overwrite_c=True)[0]  # P = root·rootᵀ
    return after - root @ (after @ root) / np.einsum("ij,ij->i", root, root)


def ndcg_by_penalty(train, test, penalties, users):
    """EASE's NDCG@10 for these rows of two sparse matrices, from one decomposition of the training matrix."""
    by_users = train.shape[0] < train.shape[1]
    values, vectors = np.linalg.eigh((train @ train.T if by_users else train.T @ train).toarray())
    values, vectors = (each[..., values > 1e-3] for each in (values, vectors))
    if by_users:
        vectors = train.T @ vectors / np.sqrt(values)
    projected, had, hits = train[users] @ vectors, train[users].toarray() > 0, test[users].toarray()
    discounts = 1 / np.log2(np.arange(10) + 2)
    ideal = discounts.cumsum()[hits.sum(1).astype(int).clip(1, 10) - 1]
    for penalty in penalties:
        shares = values / (values + np.float32(penalty))
        losses = np.where(had, np.inf, (projected * shares) @ vectors.T / (vectors**2 @ shares - 1))
        best = np.argpartition(losses, range(10), 1)[:, :10]
        yield (np.take_along_axis(hits, best, 1) @ discounts / ideal).mean()
