"""The (operations, bytes) that a call of each kernel cannot do without, from its arguments once it has run.

A multiply-add is two operations, and a symmetric or triangular matrix counts half. A table's rows count once,
however often they are read. Selecting, sorting and searching count nothing, and nor do attempts that fail.
"""

from itertools import pairwise

import torch

from cfrec_fast.ops.head import Head
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.spans import Spans


def rows(call):
    return float(call["length"].sum())


def network(call):
    return 2 * sum(inputs * outputs for inputs, outputs in pairwise(call["widths"]))


def score(call):
    return 2 * (call["features"].shape[1] - sum(call["widths"][:1])) + network(call)


def jacobian(call):
    return score(call) + network(call) + 2 * sum(call["widths"][:1]) * len(call["lift_transposed"])


def table(call):
    return 4 * call["features"].shape[1] * min(len(call["features"]), rows(call))


def systems(call, solves):
    """Each problem's system, of its rows or its unknowns if those are fewer, and solves with its factor."""
    size, length = call["vectors"].shape[1], call["length"].double()
    order = length.clamp(max=size)
    return rows(call) * jacobian(call) + float(
        (length * size * order + order**3 / 3 + solves * order**2).sum()
    )


def scan(call):
    """The dot products of the items that the bounds leave open, and the network of those listed."""
    vectors, (bound, radius), linear = call["vectors"], call["ceiling"].T, (score(call) - network(call)) // 2
    shared = (call[name] for name in ("network", "lift", "lift_transposed", "widths"))
    centre = Head(call["centre"][None], vectors.new_zeros(1), *shared)
    once = Spans.packed(torch.ones_like(call["length"]))
    loss = Loss(torch.zeros_like(once.length, dtype=torch.int32), vectors.new_zeros(len(vectors)), 0.0)
    needed = call["scores"][:, -1] - Problems(vectors, once, centre, loss).scores()
    apart = (vectors[:, :linear] - call["typical"][:linear]) * call["spread"][:linear]
    excess = (apart.norm(dim=1) - 1).clamp(min=0)
    items = 128 * float((bound + excess[:, None] * radius > needed[:, None]).sum())
    operations = 2 * linear * items + call["scores"].numel() * network(call)
    return operations, 4 * rows(call) + vectors.nbytes + 2 * call["scores"].nbytes


def refit_search(call):
    """A pass over the history for each removal in the answer, and on a network one refit of each schedule,
    in its first layer alone."""
    size, length, pool = call["vectors"].shape[1], call["length"], call["pool"].shape[1]
    operations = systems(call, length + pool) + 4 * size * float(
        (call["size"].clamp(min=1) * (length + pool)).sum()
    )
    if call["widths"]:
        operations += float(call["schedules"][:, 3].sum()) * rows(call) * 4 * call["features"].shape[1]
    return operations, 12 * rows(call) + table(call)


def train_ncf(call):
    """Three passes through the later layers for each rating; the first layer and Adam for each vector."""
    ratings = float(call["bounds"].diff()[call["batches"]].sum())
    dim, first, entities = call["tables"].shape[3] // 2, call["widths"][0], call["offsets"].shape[1] - 1
    by_step = entities * (6 * dim * first + 20 * dim)
    operations = ratings * 3 * (network(call) + 2 * (dim + first)) + len(call["rates"]) * by_step
    return operations, 12 * len(call["targets"]) + 2 * call["tables"].nbytes


LEAST_WORK = {
    "top_items": scan,
    "review": scan,
    "refit_search": refit_search,
    "train_ncf": train_ncf,
    "leverage": lambda call: (systems(call, call["length"]), 12 * rows(call) + table(call)),
    "newton_step": lambda call: (systems(call, 2), 8 * rows(call) + table(call)),
    "influence": lambda call: (
        systems(call, 2 * call["items"].shape[1]) + 2 * call["influence"].numel() * call["vectors"].shape[1],
        8 * rows(call) + call["influence"].nbytes + table(call),
    ),
    "grams": lambda call: (
        rows(call) * (jacobian(call) + call["vectors"].shape[1] ** 2),
        4 * rows(call) + table(call) + call["grams"].nbytes / 2,
    ),
    "item_term": lambda call: (
        rows(call) * (jacobian(call) + (size := call["vectors"].shape[1]) ** 2)
        + len(call["grams"]) * size**3 / 3,
        12 * rows(call) + table(call),
    ),
    "ridge_steps": lambda call: (
        rows(call) * call["factors"].shape[1] * (4 * call["steps"] + 2),
        8 * rows(call) + 2 * call["factors"].nbytes + call["other_factors"].nbytes,
    ),
    "greedy_search": lambda call: (0, call["influence"].nbytes),
    "sample_rows": lambda call: (0, 4 * rows(call) + call["sampled"].nbytes),
    "spread_leverage": lambda call: (0, 8 * rows(call)),
    "next_items": lambda call: (0, 20 * len(call["users"])),
}
