"""Measures the priors of cfrec_fast/tuning: `PYTHONPATH=tests python bench/priors.py [NAME ...]`."""

import sys
from dataclasses import astuple

import torch

from cfrec_fast import tuning
from cfrec_fast.counterfactual import choice
from cfrec_fast.counterfactual.calibration import joined, learn, with_levels
from cfrec_fast.evaluate.calibrate import calibration_users, measure
from cfrec_fast.models.base import CPU
from cfrec_fast.models.calibration import Calibration
from trainers import model_of

DENSE, SPLIT, SPARSE, LASTFM = "ml-100k", "ml-100k split", "ml-100k 30% split", "lastfm-2k"
CASES = {  # the model, the data, the retrainings and the users in each
    "dot": [("MF", DENSE, 40, 6), ("ImplicitMF", DENSE, 40, 6)],
    "dot, sparse": [
        ("MF", SPLIT, 12, 25),
        ("MF(32, 3.0)", SPARSE, 20, 15),
        ("MF(32, 3.0)", "ml-1m 5%", 20, 15),
    ],
    "implicit, sparse": [("ImplicitMF", SPARSE, 20, 15), ("ImplicitMF", "lastfm-2k 30% split", 20, 15)],
    "network": [("NCF(1e-3, 1e-3)", "ml-1m 480 core", 240, 1), ("NCF(1e-2, 5e-4)", "ml-1m 480 core", 140, 1)],
    "mixed": [("NCF", DENSE, 40, 5), ("NCF", "ml-100k diluted", 50, 5)],
    "frozen": [("NCF", SPLIT, 6, 40)],
    "posterior": [
        ("FM", DENSE, 14, 20),
        ("FM", "ml-100k 65%", 14, 20),
        ("FM", "ml-100k tailed", 10, 24),
        ("FM", "ml-1m 600", 10, 25),
        ("FM", "ml-1m 600 tailed", 10, 25),
    ],
    "faint posterior": [("FM", SPLIT, 8, 35), ("FM", "ml-100k 30%", 12, 20), ("FM", "tiny", 16, 12)],
    "swamped posterior": [
        ("FM", "ml-100k 50% split", 6, 30),
        ("FM", "ml-100k 30% shuffled", 8, 20),
        ("FM", "tiny shuffled", 12, 12),
    ],
    "steady": [
        ("Surprise SVD", DENSE, 10, 20),
        ("implicit ALS", DENSE, 10, 20),
        ("implicit ALS", LASTFM, 8, 25),
    ],
    "steady, sparse": [("Surprise SVD", SPARSE, 8, 25), ("implicit ALS", SPARSE, 8, 25)],
    "unsettled": [("torch MF", DENSE, 6, 40), ("Surprise SVD", DENSE, 5, 40)],
    "unsettled, sparse": [("torch MF", SPARSE, 6, 40)],
    "sampled": [("implicit BPR", DENSE, 5, 55), ("implicit BPR", LASTFM, 5, 55)],
    "sampled by Adam": [("RecBole BPR", DENSE, 4, 70), ("RecBole BPR", LASTFM, 4, 70)],
    "sampled, sparse": [("implicit BPR", SPARSE, 5, 55)],
    "sampled network": [("RecBole NeuMF", DENSE, 4, 75), ("RecBole NeuMF", LASTFM, 4, 70)],
    "sampled network, sparse": [("RecBole NeuMF", SPARSE, 4, 70)],
}
# Fitted to implicit's BPR on ML-100K. A fit to all cases asks too much of small sets, which they lack.
SCALES = dict.fromkeys(["sampled", "sampled by Adam"], (0.086, 0.045, 0.042, 0.1, 0.0))
# Chosen by size against success, on these cases and on `ncf-converged`: margins are cheap for small sets.
SCALES["network"] = (0.006, 0.05, 0.04, 0.0, 0.0)
# A network's errors have a long tail, which the doubt would chase at a great cost in size, though 95% of the
# sets just above the level hold. For a mixed head the errors double where retraining is run to its end.
DOUBTS = {"network": 0.0, "mixed": 2.0}
# Two data sets say too little about a sampler's noise, so `found` takes no less than for the noisier one.
AT_LEAST = {"sampled by Adam": "sampled"}


def evidence(prior, kind, name, retrainings, group):
    model = model_of(kind, name, calibrate=False)
    if kind != "FM":
        model.calibration = None
    if prior.startswith("unsettled"):
        model.protocol = "warm"
    estimate = choice.retrained(model, model.users(CPU))
    rows = torch.as_tensor(calibration_users(model.data))
    found = joined([*measure(estimate, rows[estimate.everyone.spans.length[rows] > 1], retrainings, group)])
    return at_usual_noise(found, model) if kind == "FM" else found


def at_usual_noise(found, model):
    """An FM's prior grows with the noise of its own chain."""
    factor = model.prior().base / model.calibration.base
    return found._replace(**{name: factor * getattr(found, name) for name in ("change", "lead", "error")})


def summary(prior, parts):
    """The scale and the levels are those of all cases together. The doubt reaches to the worst case's."""
    pooled = learn(joined(parts), Calibration(0.01, 0.05, 0.05, 0.0, 0.0, ()))
    pooled = with_levels(Calibration(*SCALES[prior], ()), joined(parts)) if prior in SCALES else pooled
    deciding = tuning.LEVELS.index(tuning.CONFIDENCE)
    each = (with_levels(pooled, part) for part in parts)
    doubt = max(one.errors[deciding] + one.doubt for one in (pooled, *each)) - pooled.errors[deciding]
    errors = [round(error, 1) for error in pooled.errors]
    if prior in AT_LEAST:
        (*_, doubt), least = tuning.PRIORS[AT_LEAST[prior]]
        errors[deciding:] = map(max, errors[deciding:], least[deciding:])
    return (*astuple(pooled)[:5], round(DOUBTS.get(prior, doubt), 1)), tuple(errors)


if __name__ == "__main__":
    for prior in sys.argv[1:] or CASES:
        print(f'"{prior}": {summary(prior, [evidence(prior, *case) for case in CASES[prior]])},', flush=True)
