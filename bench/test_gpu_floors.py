"""Each GPU kernel's time against its floor: the longer of its least arithmetic and its least traffic.

The two ceilings are measured here, by a float32 matrix product and a copy. A multiply-add is two operations.
"""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast import tuning
from cfrec_fast.ops import native
from measure import Row, duration, timed
from test_gpu import DEVICE, is_mf, large, pytestmark, short_schedules  # noqa: F401

K, POOL, TRAINING_STEPS = 5, tuning.POOL, 10


@pytest.fixture(scope="module")
def ceilings():
    """Operations and bytes per second."""
    side = 8192 if DEVICE == "cuda" else 512
    square, long = torch.randn(side, side, device=DEVICE), torch.randn(8 * side**2, device=DEVICE)
    return 2 * side**3 / timed(lambda: square @ square).seconds, 2 * long.nbytes / timed(long.clone).seconds


def seconds_by_kernel(work, monkeypatch):
    spent, run = Counter(), native.run

    def clocked(kernel, values, device):
        timed(lambda: None, 1)  # waits for what came before
        spent[kernel] += timed(lambda: run(kernel, values, device), 1).seconds

    work()
    with monkeypatch.context() as patch:
        patch.setattr(native, "run", clocked)
        work()
    return spent


def least_work(model):
    """(operations, bytes) by kernel, for the part of the model that is alive."""
    data, users = model.data, model.scorer(torch.device(DEVICE)).users
    size, widths, ratings = users.vectors.shape[1], users.head.widths, len(data)
    lengths = np.diff(data.offsets).astype(float)
    score = 2 * (users.head.features.shape[1] + sum(a * b for a, b in pairwise(widths)))
    tops = model.scorer(users.device).top(users, K)[0].unique().cpu().numpy()
    rows_of_tops = np.bincount(data.items, minlength=data.n_items)[tops].sum()
    unknowns, gram, factor = np.minimum(lengths, size), size**2, size**3 / 3
    influence = lengths * (score + size * unknowns + 2 * K * size) + K * unknowns**3 / 3
    schedules = tuning.SEARCH_RATES_AND_STEPS[users.head.kind] if widths else ()
    descents = sum(steps for _, steps in schedules) * 2 * score
    work = {
        "top_items": (data.n_users * K * score, 4 * ratings + users.vectors.nbytes),
        "grams": (rows_of_tops * gram, 4 * rows_of_tops + users.vectors.nbytes),
        "item_term": (data.n_users * K * 2 * size, 12 * data.n_users * K + users.vectors.nbytes),
        "influence": (influence.sum(), (8 + 4 * K) * ratings),
        "greedy_search": (K * ratings, 4 * K * ratings),
        "leverage": (ratings * (score + 2 * gram) + data.n_items * factor, 12 * ratings),
        "refit_search": (
            ratings * (2 * gram + descents) + data.n_users * (factor + POOL * gram),
            12 * ratings,
        ),
        "newton_step": (
            2 * ratings * (gram + 4 * size) + (data.n_users + data.n_items) * factor,
            16 * ratings,
        ),
    }
    if not is_mf(model):
        whole = 2 * (model.dim + model.hidden[0] + sum(a * b for a, b in pairwise(model.hidden)))
        work["train_ncf"] = (
            3 * whole * ratings,
            12 * ratings + 6 * sum(w.nbytes for w in model.weights.values()),
        )
    return work


def test_floors(large, ceilings, report, monkeypatch):  # noqa: F811
    label, model = large
    retrain = model.retrainer("warm", TRAINING_STEPS, native.choose_device(DEVICE)).run
    nothing = torch.zeros(1, len(model.data), dtype=torch.bool, device=DEVICE)
    runs = {
        "accent": (lambda: cf.Explainer(model, "accent", device=DEVICE).explain(), 1),
        "refit": (lambda: cf.Explainer(model, device=DEVICE).explain(), 1),
        "a training step": (lambda: list(retrain(nothing)), TRAINING_STEPS),
    }
    least = least_work(model)
    report(Row("ceilings", f"{ceilings[0] / 1e12:.1f} TFLOP/s, {ceilings[1] / 1e12:.2f} TB/s", "", True))
    for name, (work, repeats) in runs.items():
        for kernel, seconds in seconds_by_kernel(work, monkeypatch).items():
            own, shown = seconds / repeats, ("no floor is known",)
            if kernel in least:
                floor, bound = max(
                    zip(np.divide(least[kernel], ceilings), ("arithmetic", "bandwidth"), strict=True)
                )
                shown = f"{duration(floor)} ({bound})", f"{own / floor:.0f}x the floor"
            report(Row(f"{label}, {name}: {kernel}", duration(own), "", True, *shown))
