"""Refit on the CPU, against ACCENT in batched PyTorch on the same model."""

import pytest

import cfrec_fast as cf
from cfrec_fast.ops import native
from measure import FAST_LEVELS, share_explained, speedup
from peers import pytorch_accent
from workloads import trained


@pytest.mark.parametrize(
    ("kind", "name", "least"),
    [
        ("MF", "ml-100k", 1),
        ("MF", "ml-1m", 1),
        ("NCF", "ml-100k", 1),
        ("NCF", "ml-1m", 2),
        ("ncf-converged", "ml-100k-accent", 1),
    ],
)
@pytest.mark.parametrize("level", FAST_LEVELS)
def test_speed(kind, name, least, level, ours, report):
    """The peer keeps the processor's best instructions."""
    model = trained(kind, name)
    with native.use_simd(level):
        seconds, why = ours(lambda: cf.Explainer(model, device="cpu").explain(), rounds=5)
    check = f"refit, {kind}, {name}, {level}: all users, against PyTorch's accent"
    report(speedup(check, seconds, pytorch_accent(model, rounds=5).seconds, least, share_explained(why)))
