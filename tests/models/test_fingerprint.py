from pathlib import Path

import numpy as np

import cfrec_fast as cf
from cfrec_fast.models.fingerprint import fingerprint


def test_a_stored_models_fingerprint_never_changes():
    assert (
        cf.load(Path(__file__).parents[1] / "released/20ee5a2/mf.safetensors").fingerprint()
        == "m033e30c7c15ee8a"
    )


def test_every_number_and_id_counts_but_titles_do_not():
    def data(users=("a", "bc"), values=(1, 2)):
        return cf.Interactions.from_arrays(list(users), [1, 2], values)

    weights = np.random.default_rng(0).random((300, 64), np.float32)
    nudged = weights.copy()
    nudged[100, 7] = np.nextafter(nudged[100, 7], np.float32(2))
    usual = fingerprint(data(), [weights])
    assert fingerprint(data().with_titles({1: "Alien"}), [weights.copy()]) == usual
    others = [fingerprint(data(), [each]) for each in (nudged, weights[[1, 0, *range(2, 300)]])]
    others += [fingerprint(each, [weights]) for each in (data(users=("ab", "c")), data(values=(2, 1)))]
    assert len({usual, *others}) == 5
