"""Functions of the history against exhaustive greedy, on data that the search was not tuned on."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import cfrec_fast as cf
from baselines import networks
from baselines.exhaustive_greedy import lead_without, leave_the_top
from measure import Row, at_most, share_explained, speedup, timed
from oracle_reference import RATINGS, shared
from workloads import CACHE, some_users

TOP = 10
CASES = {  # the network, the data, the window, how many users, the least speedup
    "autoencoder": (networks.MultVAE, "ml-1m", None, 60, 5),
    "sasrec": (networks.SASRec, "ml-latest-small", 50, 100, 2),
}


@cache
def workload(case):
    kind, name, *_ = CASES[case]
    data = cf.read_interactions(shared("data", name, RATINGS[name][0]))
    key = hashlib.sha256(Path(networks.__file__).read_bytes()).hexdigest()[:12]
    if not (path := CACHE / f"{kind.__name__}-{name}-{key}.safetensors").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        save_file(networks.train(kind, data).state_dict(), path)
    network = kind(data.n_items).eval()
    network.load_state_dict(load_file(path))
    return network, data


@pytest.mark.parametrize("case", CASES)
def test_leaving_the_top_10(case, report):
    (network, data), (kind, name, length, count, least) = workload(case), CASES[case]
    users, passes = some_users(data, count), []
    rows = data.user_rows(users)
    peer = timed(lambda: [leave_the_top(network, data, row, TOP, length) for row in rows], rounds=1)
    theirs = np.array([len(removed or ()) for removed, _ in peer.result])

    def counted(x):
        passes.append(len(x) * (2 if x.requires_grad else 1))  # going back costs as much again
        return network(x)

    def without_gradients(x):
        return counted(x).numpy()

    reads = {"reads": "sequence", "length": length} if length else {"reads": "history", "binary": True}
    for function in [counted] if length else [counted, without_gradients]:
        explainer = cf.Explainer(cf.wrap(function, data, **reads))
        passes.clear()
        seconds, why = timed(lambda explainer=explainer: explainer.explain(users, top_n=TOP), rounds=1)
        label = f"{kind.__name__}{'' if function is counted else ' without gradients'}, {name}"
        both, explained, of_peer = (why.sizes > 0) & (theirs > 0), share_explained(why), (theirs > 0).mean()
        size, peers_size = why.sizes[both].mean(), theirs[both].mean()
        cost, peers_cost = sum(passes) / len(users), np.mean([count for _, count in peer.result])
        refuted = [
            lead_without(network, data, row, data.item_rows(one.removed), TOP, length) <= 0
            for row, one in zip(rows, why, strict=True)
            if one.removed
        ]
        ratio = size / peers_size
        report(speedup(f"{label}: time", seconds, peer.seconds, least, explained))
        report(
            Row(f"{label}: size", f"{size:.2f}", "≤ 0.97", ratio <= 0.97, f"{peers_size:.2f}", f"{ratio:.2f}")
        )
        report(
            Row(f"{label}: explained", f"{explained:.0%}", "as many", explained >= of_peer, f"{of_peer:.0%}")
        )
        report(Row(f"{label}: passes a user", f"{cost:.0f}", "fewer", cost < peers_cost, f"{peers_cost:.0f}"))
        report(at_most(f"{label}: sets that the network refutes", np.mean(refuted), 0))
