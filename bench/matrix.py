"""Times every feature on inputs that nothing was tuned to, and prints the table of docs/timing-matrix.md.

`python bench/matrix.py [WORD ...]` runs the cases whose names hold one of the words. Linux only.
"""

import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np

import cfrec_fast as cf
from cfrec_fast.ops import native
from measure import duration, share_explained, timed

LEVELS = [level for level in native.simd_levels() if level.startswith("avx")] or ["baseline"]
ENOUGH_SECONDS = 0.1
"""A cell takes four times the users until it runs this long, or has them all."""
SWEEPS, STEPS = 6, 200


@cache
def ratings(name):
    if name == "small":
        return cf.generate(2_000, 5_000, 160_000, seed=7)
    if name == "million items":
        return cf.generate(10_000, 1_000_000, 2_000_000, seed=7)
    data = ratings("million items") if name == "text IDs" else cf.generate(3_000, 60_000, 300_000, seed=7)
    users, items, values = data.user_ids[data.users], data.item_ids[data.items], data.values
    if name == "text IDs":
        names = np.char.add("item-", data.item_ids.astype("U7"))
        users = np.char.add("user-", users.astype("U5"))
        return cf.Interactions.from_arrays(users, names[data.items], values, item_ids=names)
    rng = np.random.default_rng(7)
    heavy = np.zeros(50_000, int), rng.permutation(data.item_ids)[:50_000], rng.choice(values, 50_000)
    return cf.Interactions.from_arrays(*map(np.concatenate, zip(heavy, (users, items, values), strict=True)))


def first_users(model, count):
    return model.data.user_ids[:count]


def asking(method="refit", question=lambda model, users: {}, *, most=None, **settings):
    """A feature: model -> (users -> the call to time), and the most users to give it."""

    def feature(model):
        explainer = cf.Explainer(model, method, device="cpu", **settings)

        def call(users):
            arguments = question(model, users)
            return lambda: explainer.explain(users, **arguments)

        return call, most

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


def what_if(model):
    explainer = cf.Explainer(model, device="cpu")
    return lambda users: lambda: explainer.what_if(users[0], model.data.history(users[0])[:3]), 1


def recommend(model):
    return lambda users: lambda: model.recommend(users, 1000), None


def verify(model):
    def call(users):
        why = cf.Explainer(model, "db-fm" if model.kind == "fm" else "refit", device="cpu").explain(users)
        return lambda: (cf.verify(model, why, group=len(why), device="cpu"), why)[1]

    return call, 16


FEATURES = {
    "refit": asking(),
    "refit, one user": asking(most=1),
    "refit, k=100": asking(k=100),
    "accent": asking("accent"),
    "accent, one user": asking("accent", most=1),
    "accent, k=100": asking("accent", k=100),
    "fia": asking("fia"),
    "db-fm": asking("db-fm", most=4),
    "full influence": asking(influence="full", most=4),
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
    "certify": asking(question=lambda model, users: {"certify": True}, most=4),
    "what_if, one user": what_if,
    "recommend, n=1000": recommend,
    "verify, in one group": verify,
}
USUAL = ["refit", "accent"]
QUESTIONS = [*USUAL, "refit, k=100", "accent, k=100", "top_n=10", "top_n=1000", "target", "histories"]
SINGLE = [name for name in FEATURES if name.endswith("one user")]
EVERYTHING = [name for name in FEATURES if name not in ("db-fm", "1 in 1000 as candidates, one user")]
CASES = {  # the data, the model, the features
    "MF 8": ("small", cf.MF(8, sweeps=SWEEPS), USUAL),
    "MF 48": ("small", cf.MF(48, sweeps=SWEEPS), EVERYTHING),
    "MF 256": ("small", cf.MF(256, sweeps=SWEEPS), QUESTIONS),
    "ImplicitMF 100": ("small", cf.ImplicitMF(100, sweeps=SWEEPS), [*USUAL, "histories"]),
    "NCF 8": ("small", cf.NCF(8, steps=STEPS), [name for name in EVERYTHING if name not in SINGLE[2:]]),
    "NCF 64, five layers": (
        "small",
        cf.NCF(64, (128, 64, 64, 32, 16), steps=STEPS, batch_size=4_096),
        [*USUAL, "histories"],
    ),
    "FM 8": ("small", cf.FM(8, sweeps=50, burn_in=50, samples=20), ["refit", "db-fm"]),
    "MF 32, a history of 50,000": ("long history", cf.MF(32, sweeps=SWEEPS), SINGLE[:3] + SINGLE[-1:]),
    "NCF 16, a history of 50,000": ("long history", cf.NCF(16, steps=STEPS), SINGLE[:2]),
    "MF 32, a million items": (
        "million items",
        cf.MF(32, regularization=5.0, sweeps=3),
        [*USUAL, "top_n=1000", "histories", "half as candidates", "recommend, n=1000", *SINGLE],
    ),
    "MF 8, a million text IDs": ("text IDs", cf.MF(8, regularization=5.0, sweeps=3), ["refit", *SINGLE]),
}
COMMANDS = [
    "train ratings.csv --dim 48 --set sweeps=6 -o model.safetensors",
    "explain model.safetensors --user 8",
    "explain model.safetensors -o why.csv",
    "explain model.safetensors -o shards/",
    "explain model.safetensors --histories ratings.csv -o new.parquet",
    "verify model.safetensors why.csv --sample 16 --group 16",
    "report model.safetensors why.csv -o report.html",
]


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def megabytes(field):
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def start_peak():
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def peak_since(before):
    return max(0, megabytes("VmHWM") - before)


def at_each_level(work, rounds):
    for level in LEVELS:
        with native.use_simd(level):
            run = timed(work, rounds)
        yield run


def time_feature(case, name, model):
    before = start_peak()
    start = time.perf_counter()
    call, most = FEATURES[name](model)
    count, most = 1, most or model.data.n_users
    call(first_users(model, count))()
    first = time.perf_counter() - start
    while (seconds := timed(work := call(first_users(model, count)), 1).seconds) < 1 and count < most:
        if seconds > ENOUGH_SECONDS and count >= 4:
            break
        count = min(4 * count, most)
    runs = list(at_each_level(work, rounds=1 if seconds > ENOUGH_SECONDS else 5))
    result = runs[-1].result
    share = f"{share_explained(result):.0%}" if isinstance(result, cf.Explanations) else ""
    each = (duration(run.seconds / count) for run in runs)
    row(case, name, f"{count:,}", *each, share, duration(first), peak_since(before))


def time_case(case, data, model, features):
    data, before = ratings(data), start_peak()
    runs = [duration(run.seconds) for run in at_each_level(lambda: model.fit(data, device="cpu"), 1)]
    row(case, "fit (in all)", f"{data.n_users:,}", *runs, "", "", peak_since(before))
    for name in features:
        time_feature(case, name, model)


def time_commands():
    with tempfile.TemporaryDirectory() as folder:
        for level in LEVELS:
            Path(folder, level).mkdir()
            ratings("small").to_arrow().to_pandas().to_csv(Path(folder, level, "ratings.csv"), index=False)

        def run(command, level):
            arguments = [sys.executable, "-m", "cfrec_fast", *command.split()]
            options = {"cwd": Path(folder, level), "env": os.environ | {"CFREC_SIMD": level}}
            return timed(lambda: subprocess.run(arguments, check=True, capture_output=True, **options), 1)

        for command in COMMANDS:
            runs = (duration(run(command, level).seconds) for level in LEVELS)
            row("Command line", f"`{command}` (in all)", "", *runs, "", "", "")


def main(words):
    logging.getLogger("cfrec_fast").setLevel(logging.ERROR)
    header = ["Case", "Feature", "Users", *LEVELS, "Explained", "First call", "Peak MB"]
    row(*header)
    row(*["---"] * len(header))
    for case, arguments in CASES.items():
        if any(word in case for word in words):
            time_case(case, *arguments)
    if any(word in "Command line" for word in words):
        time_commands()


if __name__ == "__main__":
    main(sys.argv[1:] or [""])
