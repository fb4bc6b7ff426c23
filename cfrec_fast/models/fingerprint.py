"""A short name for a trained model, by which results say whose they are.

Stored results hold it, so this recipe must never change. It reads the numbers and IDs alone: not titles,
settings, the weights' names or the layout of the model file, all of which may differ between versions.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from cfrec_fast.data.interactions import Interactions

_WORDS_PER_ROW = 509  # a prime, so that the rows do not line up with those of a weight matrix


def fingerprint(data: Interactions, weights: Iterable[np.ndarray]) -> str:
    """It begins with a letter, so that no spreadsheet takes it for a number."""
    ids = [*_as_text(data.user_ids), *_as_text(data.item_ids)]
    digests = [*map(_digest, [*ids, data.offsets, data.items, data.values]), *sorted(map(_digest, weights))]
    return "m" + hashlib.sha256(b"".join(digests)).hexdigest()[:15]


def _as_text(ids: np.ndarray) -> list[np.ndarray]:
    if ids.dtype.kind in "iu":
        return [ids.astype(np.int64, copy=False)]
    _, offsets, text = pa.table([ids], ["ids"])[0].cast(pa.large_string()).combine_chunks().buffers()
    ends = np.frombuffer(offsets, np.int64, len(ids) + 1)
    return [ends, np.frombuffer(text, np.uint8, ends[-1])]


def _digest(array: np.ndarray) -> bytes:
    """A hash of the sums of words by row and by column: every byte counts, at the speed of memory."""
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    whole = len(raw) - len(raw) % (8 * _WORDS_PER_ROW)
    words = raw[:whole].view(np.uint64).reshape(-1, _WORDS_PER_ROW)
    return hashlib.sha256(words.sum(0).tobytes() + words.sum(1).tobytes() + raw[whole:].tobytes()).digest()
