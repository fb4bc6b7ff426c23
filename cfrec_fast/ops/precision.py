"""Keeps torch's own products in float32, whatever the caller has set for training."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import torch

_backends: Any = torch.backends
_SWITCHES = (
    _backends.cuda.matmul,
    *(getattr(_backends.cudnn, name) for name in ("conv", "rnn")),
    *(getattr(_backends.mkldnn, name) for name in ("matmul", "conv", "rnn")),
)
_lock = Lock()
_found: list[list[str]] = []


@contextmanager
def full_precision() -> Iterator[None]:
    """No TF32 and no autocast, whose three digits are too few for the gaps between a user's best items.

    The switches hold for the whole process, so the last thread to leave restores what the first one found.
    """
    with _lock:
        _found.append([switch.fp32_precision for switch in _SWITCHES])
        for switch in _SWITCHES:
            switch.fp32_precision = "ieee"
    try:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        with _lock:
            for switch, precision in zip(_SWITCHES, _found.pop(), strict=True):
                switch.fp32_precision = precision
