"""Measures the priors of cfrec_fast/tuning: `PYTHONPATH=tests python bench/priors.py [NAME ...]`."""

import sys
from dataclasses import astuple

import numpy as np
import torch

from cfrec_fast.counterfactual import choice
from cfrec_fast.counterfactual.calibration import Evidence, learn, quantiles, scales
from cfrec_fast.evaluate.calibrate import calibration_users, measure
from cfrec_fast.models.base import CPU
from cfrec_fast.models.calibration import Calibration
from trainers import model_of

DENSE, SPLIT, SPARSE = "ml-100k", "ml-100k split", "ml-100k 30% split"
CASES = {  # the model, the data, the retrainings and the users in each
    "dot": [("MF", DENSE, 40, 6), ("ImplicitMF", DENSE, 40, 6)],
    "dot, sparse": [
        ("MF", SPLIT, 10, 25),
        ("ImplicitMF", SPARSE, 20, 15),
        ("ImplicitMF", "ml-latest-small 30% split", 25, 12),
    ],
    "network": [("ncf-converged", "ml-100k-accent", 44, 5)],
    "mixed": [("NCF", DENSE, 16, 10), ("NCF", "yelp-core40", 20, 10)],
    "frozen": [("NCF", SPLIT, 6, 40)],
    "posterior": [("FM", DENSE, 14, 15), ("FM", "yelp-core40", 10, 20)],
    "long-tailed posterior": [("FM", "ml-latest-small", 8, 18), ("FM", SPLIT, 4, 55)],
    "steady": [("Surprise SVD", DENSE, 10, 20), ("implicit ALS", DENSE, 10, 20)],
    "steady, sparse": [("Surprise SVD", SPARSE, 8, 25), ("implicit ALS", SPARSE, 8, 25)],
    "unsettled": [("torch MF", DENSE, 6, 40), ("Surprise SVD", DENSE, 5, 40)],
    "unsettled, sparse": [("torch MF", SPARSE, 6, 40)],
    "sampled": [("implicit BPR", DENSE, 5, 45)],
    "sampled, sparse": [("implicit BPR", SPARSE, 5, 45)],
}
# Scales that were chosen by the share of sets that hold. One fitted to so few sets served Yelp worse.
SCALES = {"network": (0.02, 0.01, 0.6, 0.0, 0.0), "mixed": (0.01, 0.04, 0.125, 0.0, 0.0)}


def joined(parts):
    return Evidence(*map(np.concatenate, zip(*parts, strict=True)))


def evidence(prior, kind, name, retrainings, group):
    model = model_of(kind, name, calibrate=False)
    model.calibration = None
    if prior.startswith("unsettled"):
        model.protocol = "warm"
    estimate = choice.retrained(model, model.users(CPU))
    rows = torch.as_tensor(calibration_users(model.data))
    return joined(measure(estimate, rows[estimate.everyone.spans.length[rows] > 1], retrainings, group))


def summary(prior, parts):
    """One scale for all cases, and at each level the largest quantile of any."""
    pooled = learn(joined(parts), Calibration(0.01, 0.05, 0.05, 0.0, 0.0, ()))
    pooled = Calibration(*SCALES[prior], ()) if prior in SCALES else pooled
    each = [quantiles(part.error / scales(pooled, part)) for part in parts]
    levels = range(max(map(len, each)))
    largest = np.maximum.accumulate([max(one[i] for one in each if i < len(one)) for i in levels])
    return astuple(pooled)[:5], tuple(largest.round(1).tolist())


if __name__ == "__main__":
    for prior in sys.argv[1:] or CASES:
        print(f'"{prior}": {summary(prior, [evidence(prior, *case) for case in CASES[prior]])},', flush=True)
