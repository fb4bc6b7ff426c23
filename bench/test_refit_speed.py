"""Refit on the CPU, against ACCENT in batched PyTorch on the same model."""

import pytest

import cfrec_fast as cf
from measure import share_explained, speedup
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
def test_speed(kind, name, least, ours, report):
    model = trained(kind, name)
    seconds, why = ours(lambda: cf.Explainer(model, device="cpu").explain(), rounds=5)
    check = f"refit, {kind}, {name}: all users, against PyTorch's accent"
    report(speedup(check, seconds, pytorch_accent(model, rounds=5).seconds, least, share_explained(why)))
