"""Times every feature on inputs that nothing was tuned to, and again at ten times the size. Linux only.

`python bench/matrix.py [--write] [WORD ...] [--only WORD ...]` runs the cases whose names hold a word.
"""

import argparse
import copy
import logging
import re
import subprocess
import sys
import tempfile
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import scipy.sparse
import torch

import cfrec_fast as cf
from measure import SCALE, duration, scaled, share_explained, timed

PAGE = Path(__file__).parents[1] / "docs" / "timing-matrix.md"
HEADER = ["Case", "Feature", "Time", "At 10x", "Growth", "Users", "Explained", "First call", "Peak MB"]
ENOUGH_SECONDS = 0.03
"""A cell takes four times the users until it runs this long, or has them all."""
SWEEPS, STEPS = 6, 200
FOLDER = tempfile.TemporaryDirectory()


@lru_cache(4)
def ratings(name, times):
    def size(count):
        return scaled(count * times)

    if name == "usual":
        return cf.generate(size(1_000), 3_000, size(60_000), seed=7)
    if name == "catalogue":
        return cf.generate(10_000, size(100_000), 1_000_000 + size(100_000), seed=7)
    data = ratings("catalogue", times) if name == "text IDs" else cf.generate(3_000, 60_000, 300_000, seed=7)
    users, items, values = data.user_ids[data.users], data.item_ids[data.items], data.values
    if name == "text IDs":
        names = np.char.add("item-", data.item_ids.astype("U7"))
        users = np.char.add("user-", users.astype("U5"))
        return cf.Interactions.from_arrays(users, names[data.items], values, item_ids=names)
    rng, length = np.random.default_rng(7), size(5_000)
    heavy = np.zeros(length, int), rng.permutation(data.item_ids)[:length], rng.choice(values, length)
    return cf.Interactions.from_arrays(*map(np.concatenate, zip(heavy, (users, items, values), strict=True)))


def fitted(kind, *arguments, **settings):
    return lambda data: kind(*arguments, **settings).fit(data, device="cpu")


@cache
def tables(data):
    """Vectors with some taste in them, for the models that the package does not train."""
    weights = cf.ImplicitMF(32, 5.0, sweeps=3).fit(data, device="cpu").weights
    return {side: weights[side] for side in ("user", "item")}


def neighbours(data):
    """Cosines of the pairs of items that meet in a sample of the histories."""
    rng = np.random.default_rng(7)
    first = rng.integers(len(data), size=min(100 * data.n_items, 3_000_000))
    second = rng.integers(data.offsets[data.users[first]], data.offsets[data.users[first] + 1])
    rows, columns, counts = data.items[first], data.items[second], np.bincount(data.items)
    weights = (rows != columns) / np.sqrt(counts[rows] * counts[columns])
    matrix = scipy.sparse.csr_array((weights, (rows, columns)), (data.n_items, data.n_items))
    return cf.ItemItem.from_weights(data, matrix, binary=True)


def autoencoder(data):
    item = tables(data)["item"]
    return cf.wrap(
        lambda x: torch.tanh(torch.nn.functional.normalize(x) @ item) @ item.T,
        data,
        reads="history",
        binary=True,
    )


def sequence_model(data):
    item, recency = tables(data)["item"], 0.9 ** torch.arange(50.0).flip(0)

    def scores(sequences):
        return torch.tanh((item[sequences] * (recency * (sequences >= 0))[..., None]).sum(1)) @ item.T

    return cf.wrap(scores, data, reads="sequence", length=50)


def asking(method="refit", question=lambda model, users: {}, *, most=None, call="explain", **settings):
    """A feature: model -> (users -> the call to time), and the most users to give it."""

    def feature(model):
        explainer = cf.Explainer(model, method, device="cpu", **settings)
        return lambda users: partial(getattr(explainer, call), users, **question(model, users)), most

    return feature


def histories(model, users):
    """Copies of these users, as strangers."""
    data = model.data
    spans = {user: slice(*data.offsets[row : row + 2]) for row, user in enumerate(users.tolist())}
    own = {
        user: dict(zip(data.item_ids[data.items[span]].tolist(), data.values[span].tolist(), strict=True))
        for user, span in spans.items()
    }
    return {"histories": own}


def ranked(rank):
    return lambda model, users: model.recommend(users, rank).items[:, -1]


def every(step, name):
    return lambda model, users: {name: model.data.item_ids[::step]}


def liked(model, users):
    return {"removable": lambda rating: rating >= 3}


def own_candidates(model, users):
    rng, items = np.random.default_rng(7), model.data.item_ids
    return {"candidates": {user: rng.choice(items, 100, replace=False) for user in users.tolist()}}


def own_top_n(model, users):
    return {"top_n": {user: (5, 10, 20)[at % 3] for at, user in enumerate(users.tolist())}}


def what_if(model):
    explainer = cf.Explainer(model, device="cpu")
    return lambda users: partial(explainer.what_if, users[0], model.data.history(users[0])[:3]), 1


def recommend(model):
    return lambda users: partial(model.recommend, users, 1000), None


def calibrate(model):
    return lambda users: partial(cf.calibrate, copy.copy(model), retrainings=2, device="cpu"), 1


def after(find, work, most=None):
    """The feature `work(model, results)`, whose results are found beforehand."""

    def feature(model):
        finder, _ = find(model)

        def call(users):
            results = finder(users)()
            return lambda: (work(model, results), results)[1]

        return call, most

    return feature


def write_csv(model, results):
    results.write(Path(FOLDER.name, "results.csv"))


REASONS = asking(call="reasons")
ORDERINGS = asking(question=lambda model, users: {"n": 1, "size": None}, call="reasons")
FEATURES = {
    "default": asking(),
    "default, one user": asking(most=1),
    "default, k=100": asking(k=100),
    "accent": asking("accent"),
    "accent, one user": asking("accent", most=1),
    "accent, k=100": asking("accent", k=100),
    "fia": asking("fia"),
    "db-fm": asking("db-fm", most=1),
    "full influence": asking(influence="full", most=1),
    "top_n=10": asking(question=lambda model, users: {"item": ranked(5)(model, users), "top_n": 10}),
    "top_n=1000": asking(question=lambda model, users: {"item": ranked(900)(model, users), "top_n": 1000}),
    "target": asking(question=lambda model, users: {"target": ranked(3)(model, users)}),
    "histories": asking(question=histories),
    "histories, one user": asking(question=histories, most=1),
    "half as candidates": asking(question=every(2, "candidates")),
    "half as candidates, one user": asking(question=every(2, "candidates"), most=1),
    "1 in 1000 as candidates, one user": asking(question=every(1000, "candidates"), most=1),
    "removable ratings, one user": asking(question=liked, most=1),
    "removable items, one user": asking(question=every(2, "removable"), most=1),
    "certify": asking(question=lambda model, users: {"certify": True}, most=1),
    "what_if, one user": what_if,
    "recommend, n=1000": recommend,
    "rescored": asking(claim="rescored"),
    "own candidates": asking(question=own_candidates),
    "own top_n": asking(question=own_top_n),
    "reasons": REASONS,
    "fidelity": after(ORDERINGS, partial(cf.fidelity, device="cpu")),
    "CSV": after(asking(), write_csv),
    "CSV of reasons": after(REASONS, write_csv),
    "sentence, one user": after(asking(), lambda model, why: str(why[0]), 1),
    "verify, in one group": after(asking(), lambda model, why: cf.verify(model, why, group=len(why)), 4),
    "calibrate, 2 retrainings (in all)": calibrate,
}
USUAL = ["default", "accent"]
ANY_MODEL = ["default", "default, one user", "top_n=10", "target", "histories", "own candidates", "own top_n"]
ANY_MODEL += ["reasons", "fidelity"]
SINGLE = [name for name in FEATURES if name.endswith("one user")]
VERIFY = "verify, in one group"
WHOLE_MODEL = ["db-fm", "full influence", "certify", VERIFY, "calibrate, 2 retrainings (in all)"]
CASES = {  # the data, how to make the model, the features
    "MF 48": ("usual", fitted(cf.MF, 48, sweeps=SWEEPS), [name for name in FEATURES if name != "db-fm"]),
    "MF 256": (
        "usual",
        fitted(cf.MF, 256, 20.0, sweeps=3),
        [*USUAL, "default, k=100", "histories", "reasons"],
    ),
    "ImplicitMF 100": ("usual", fitted(cf.ImplicitMF, 100, sweeps=SWEEPS), [*USUAL, "rescored", "reasons"]),
    "NCF 8": (
        "usual",
        fitted(cf.NCF, 8, steps=STEPS, batch_size=4_096),
        [*ANY_MODEL, "accent", "rescored", VERIFY],
    ),
    "NCF 64, five layers": (
        "usual",
        fitted(cf.NCF, 64, (128, 64, 64, 32, 16), steps=STEPS, batch_size=4_096),
        [*USUAL, "histories", "reasons"],
    ),
    "FM 8": ("usual", fitted(cf.FM, 8, sweeps=50, burn_in=50, samples=20), ["default", "reasons", "db-fm"]),
    "EASE": ("usual", fitted(cf.EASE, 200.0), [*ANY_MODEL, "rescored"]),
    "Sparse item-item": ("usual", neighbours, ANY_MODEL),
    "History function": ("usual", autoencoder, ANY_MODEL),
    "Sequence function": ("usual", sequence_model, ANY_MODEL),
    "LightGCN 32": ("usual", lambda data: cf.LightGCN.from_weights(data, tables(data)), [*ANY_MODEL, VERIFY]),
    "MF 32, long history": (
        "long history",
        fitted(cf.MF, 32, 5.0, sweeps=SWEEPS),
        ["default, one user", "accent, one user", "histories, one user", "what_if, one user"],
    ),
    "MF 32, catalogue": (
        "catalogue",
        fitted(cf.MF, 32, 5.0, sweeps=3),
        [*USUAL, "top_n=1000", "histories", "own candidates", "reasons", "fidelity", "CSV", *SINGLE[:1]],
    ),
    "Sparse item-item, catalogue": ("catalogue", neighbours, ["default", "top_n=10", "reasons", *SINGLE[:1]]),
    "MF 8, text IDs": ("text IDs", fitted(cf.MF, 8, 5.0, sweeps=3), ["default", "CSV", *SINGLE]),
}
COMMANDS = [
    "train ratings.csv --dim 48 --set sweeps=6 -o mf.safetensors",
    "train ratings.csv --model ease -o ease.safetensors",
    "history mf.safetensors --user 8",
    "explain mf.safetensors --user 8",
    "explain mf.safetensors -o why.csv",
    "explain ease.safetensors -o shards/",
    "explain mf.safetensors --histories ratings.csv -o new.parquet",
    "recommend mf.safetensors --reasons 3 -o reasons.csv",
    "verify mf.safetensors why.csv --sample 16 --group 16",
    "report mf.safetensors why.csv -o report.html",
]


class Cell(NamedTuple):
    seconds: float
    users: int | None = None
    explained: float | None = None
    first: float | None = None
    peak: int | None = None


def megabytes(field):
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def start_peak():
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def peak_since(before):
    return max(0, megabytes("VmHWM") - before)


def explained(results):
    if isinstance(results, cf.Reasons):
        return float((pc.list_value_length(results.to_arrow()["reasons"]).to_numpy() > 0).mean())
    return share_explained(results) if isinstance(results, cf.Explanations) else None


def quickest(work, least):
    """The first run's seconds, and the best run. Work that is quick once warm runs five times."""
    runs = []
    while len(runs) < least or (
        len(runs) < 5 and sum(run.seconds for run in runs[least - 1 :]) < 3 * ENOUGH_SECONDS
    ):
        runs.append(timed(work, 1))
    return runs[0].seconds, min(runs, key=lambda run: run.seconds)


def time_feature(name, model):
    before, everyone = start_peak(), model.data.user_ids
    setup, (call, most) = timed(partial(FEATURES[name], model), 1)
    most = most or len(everyone)
    count = min(most, 8)
    first, run = quickest(call(everyone[:count]), 1 if name in WHOLE_MODEL else 2)
    while count < most and run.seconds < ENOUGH_SECONDS:
        count = min(4 * count, most)
        _, run = quickest(call(everyone[:count]), 1)
    users = None if "in all" in name else count
    return Cell(run.seconds / count, users, explained(run.result), setup + first, peak_since(before))


def time_case(case, only, times):
    name, make, features = CASES[case]
    data, before = ratings(name, times), start_peak()
    seconds, model = timed(partial(make, data), 1)
    yield "making the model (in all)", Cell(seconds, peak=peak_since(before))
    for feature in features:
        if any(word in feature for word in only):
            yield feature, time_feature(feature, model)


def time_commands(only, times):
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(ratings("usual", times).to_arrow(), Path(folder, "ratings.csv"))
        for command in COMMANDS:
            words = command.split()
            is_needed = words[0] == "train" or words[-2:] == ["-o", "why.csv"]  # by the others
            if is_needed or any(word in command for word in only):
                arguments = [sys.executable, "-m", "cfrec_fast", *words]
                run = timed(
                    partial(subprocess.run, arguments, check=True, capture_output=True, cwd=folder), 1
                )
                read = {"explain": cf.read_explanations, "recommend": cf.read_reasons}.get(words[0])
                share = explained(read(Path(folder, words[-1]))) if read and "-o" in words else None
                yield f"`{command}` (in all)", Cell(run.seconds, explained=share)


def line(*cells):
    return f"| {' | '.join(cells)} |"


def rows(case, cells):
    for (feature, small), (_, large) in zip(list(cells(1)), cells(10), strict=True):
        yield line(
            case,
            feature,
            duration(small.seconds),
            duration(large.seconds),
            f"{large.seconds / small.seconds:.1f}x",
            "" if large.users is None else f"{small.users:,} / {large.users:,}",
            "" if large.explained is None else f"{small.explained:.0%} / {large.explained:.0%}",
            "" if large.first is None else duration(large.first),
            "" if large.peak is None else str(large.peak),
        )


def write(new, order):
    """Rows of the page that this run did not measure stay."""
    text, table = PAGE.read_text().split("## Results\n")
    by_name = {tuple(row[2:].split(" | ")[:2]): row for row in [*table.strip().splitlines()[2:], *new]}
    kept = [row for case in order for (own, _), row in by_name.items() if own == case]
    PAGE.write_text(
        "\n".join([f"{text}## Results\n", line(*HEADER), line(*["---"] * len(HEADER)), *kept, ""])
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--only", nargs="+", default=[""], help="the features whose names hold one of these")
    parser.add_argument("--write", action="store_true", help="put the rows into docs/timing-matrix.md")
    options = parser.parse_args()
    if options.write and SCALE != 1:
        parser.error("the page holds only runs at full scale")
    logging.getLogger("cfrec_fast").setLevel(logging.ERROR)
    cases = {case: partial(time_case, case) for case in CASES} | {"Command line": time_commands}
    print(line(*HEADER), line(*["---"] * len(HEADER)), sep="\n")
    for case, cells in cases.items():
        if any(word in case for word in options.words):
            for row in rows(case, partial(cells, options.only)):
                print(row, flush=True)
                if options.write:
                    write([row], cases)


if __name__ == "__main__":
    main()
