"""Training and test sets. Both parts keep every user and item ID, so one model's rows fit both."""

import numpy as np

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError


def random_split(
    data: Interactions, test_share: float = 0.2, seed: int = 0
) -> tuple[Interactions, Interactions]:
    """Give (train, test), with a random share of the rows in test. Every user keeps a row in train."""
    _check_share(test_share)
    rng = np.random.default_rng(seed)
    lengths = np.diff(data.offsets)
    eligible = np.ones(len(data), bool)
    eligible[data.offsets[:-1][lengths > 0] + rng.integers(lengths[lengths > 0])] = False
    held_out = np.zeros(len(data), bool)
    held_out[rng.permutation(np.flatnonzero(eligible))[: round(test_share * len(data))]] = True
    return _parts(data, held_out)


def temporal_split(
    data: Interactions, test_share: float = 0.2, seed: int = 0, *, per_user: bool = True
) -> tuple[Interactions, Interactions]:
    """Give (train, test), with the latest share of each user's rows in test, or of all rows together.

    The seed orders rows of the same time, which would otherwise be split by item ID.
    """
    _check_share(test_share)
    groups = data.users if per_user else np.zeros(len(data), np.int32)
    return _parts(data, latest(data, groups, test_share, np.random.default_rng(seed).permutation(len(data))))


def latest(data: Interactions, groups: np.ndarray, share: float, ties: np.ndarray) -> np.ndarray:
    """A mask of the latest share of each group's rows, rounded down. Of two ties the higher is later."""
    if data.log.fault:
        raise InputError(f"The times could not be read: {data.log.fault}")
    if data.timestamps is None:
        raise InputError("The data has no timestamps. Name their column with timestamp= when reading it.")
    order = np.lexsort((ties, data.timestamps, groups))
    sizes = np.bincount(groups)
    first_late = np.cumsum(sizes) - (sizes * share + 1e-9).astype(np.int64)
    mask = np.empty(len(data), bool)
    mask[order] = np.arange(len(data)) >= np.repeat(first_late, sizes)
    return mask


def _check_share(test_share: float) -> None:
    if not 0 < test_share < 1:
        raise InputError(f"test_share must lie between 0 and 1, not {test_share!r}.")


def _parts(data: Interactions, held_out: np.ndarray) -> tuple[Interactions, Interactions]:
    if not held_out.any():
        raise InputError("The histories are too short to hold anything out. Raise test_share.")
    return data.select(~held_out), data.select(held_out)
