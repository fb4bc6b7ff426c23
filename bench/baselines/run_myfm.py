"""Trains myFM in an environment of its own: `python run_myfm.py IN.npz OUT.npz`."""

import sys
import time

import myfm
import numpy as np
from scipy import sparse


def main(source, destination):
    given = np.load(source)
    users = sparse.identity(int(given["n_users"]), format="csr")
    items = sparse.hstack([sparse.identity(len(given["genres"])), given["genres"]], format="csr")
    groups = [count for count in (users.shape[0], *given["genres"].shape) if count]

    def design(part):
        """One flat matrix, or myFM's relation blocks, which spare it work on repeated features."""
        sides = (given[f"{part}_users"], users), (given[f"{part}_items"], items)
        if given["blocks"]:
            return {"X": None, "X_rel": [myfm.RelationBlock(rows, table) for rows, table in sides]}
        return {"X": sparse.hstack([table[rows] for rows, table in sides], format="csr")}

    model, train = myfm.MyFMRegressor(int(given["rank"])), design("train")
    start = time.perf_counter()
    model.fit(
        **train,
        y=given["ratings"],
        n_iter=int(given["burn_in"] + given["sweeps"]),
        n_kept_samples=int(given["sweeps"]),
        group_shapes=groups,
        callback=lambda *_: (False, None),
    )
    np.savez(destination, seconds=time.perf_counter() - start, predicted=model.predict(**design("test")))


if __name__ == "__main__":
    main(*sys.argv[1:])
