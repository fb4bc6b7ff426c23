"""The oracle itself, against the original ACCENT implementation."""

import numpy as np
import pytest
import torch

from oracle import Oracle, Ratings, iterative_greedy
from oracle_reference import WEIGHT_DECAY, original_answers, public_data, reference_weights


def test_oracle_gives_the_original_answers():
    data = public_data("ml-100k-accent")
    oracle = Oracle(reference_weights("ncf-published"), Ratings.of(data), len(data) * WEIGHT_DECAY / 2)
    for answer in original_answers():
        user = answer["user"]
        items, scores = oracle.top(user, 5)
        assert items.tolist() == answer["top"]
        assert scores.tolist() == pytest.approx(answer["scores"], abs=1e-5)

        # The original stops its solver early, so its influence is only close to an exact solve.
        original = torch.tensor(answer["influence"])[:, np.argsort(answer["history"])]
        assert (oracle.influence(user, items) - original).norm() < 0.1 * original.norm()
        expected = (answer["top"][0], answer["removed"], answer["replacement"])
        assert oracle.explain(user, iterative_greedy) == expected
