"""The signatures of `torch.ops.cfrec`. Each kernel's header in csrc/core gives its formula.

In shapes, capital letters are sizes: B problems in the batch, P a vector's size, E its embedded part,
M rows of the feature table, R rows of all problems, K items per problem.
"""

from functools import partial
from itertools import pairwise

import torch

from cfrec_fast.ops.signature import Arguments, Array, Fit, Rule, Size, Sizes, define, value_range

LARGEST_COUNT = 2**24
"""The kernels keep positions in a history or in the catalogue as float32."""


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def network_size(widths: list[int]) -> int:
    return sum((2 * inputs + 1) * outputs for inputs, outputs in pairwise(widths)) + sum(widths[-1:])


def array(dtype: torch.dtype, *shape: Size, **options: object) -> Array:
    return Array(dtype, shape, **options)  # type: ignore[arg-type]


floats, ints, longs = partial(array, torch.float32), partial(array, torch.int32), partial(array, torch.int64)
flags = partial(array, torch.bool, optional=True)


def _first(sizes: Sizes) -> int:
    return sum(sizes["widths"][:1])


def _units(sizes: Sizes) -> int:
    return sum(sizes["widths"])


def _features(sizes: Sizes) -> int:
    return _first(sizes) + sizes["P"] - sizes["E"]


def _padded(sizes: Sizes) -> int:
    return round_up(sizes["P"], 32)


def _interactions(sizes: Sizes) -> int:
    return sizes["R"] // max(sizes.get("per", 1), 1)


WIDTHS_RULE: Rule = (
    lambda s: len(s["widths"]) <= 8 and all(width > 0 and width % 4 == 0 for width in s["widths"]),
    "widths must be at most 8 positive multiples of 4",
)
_HEAD: Arguments = {
    "vectors": floats("B", "P"),
    "widths": list,
    "network": floats(lambda s: network_size(s["widths"])),
    "lift": floats(_first, lambda s: round_up(s["E"], 32)),
    "lift_transposed": floats("E", lambda s: round_up(_first(s), 32)),
}
_HEAD_RULES: list[Rule] = [
    WIDTHS_RULE,
    (
        lambda s: (
            s["P"] % 4 == s["E"] % 4 == 0 and s["E"] <= s["P"] > 0 and bool(s["E"]) == bool(s["widths"])
        ),
        "both parts of a vector must be multiples of 4, and only a network reads an embedded part",
    ),
]
_TABLE: Arguments = {"features": floats("M", _features), "bias": floats("M"), "band": float}
SPANS: Arguments = {
    "begin": longs("B", least=0, below=2**62),
    "length": longs("B", least=0, below=LARGEST_COUNT),
}
SPANS_RULE: Rule = (
    lambda s: Fit("begin", "length", _interactions(s)),
    "begin + length must stay within the rows",
)
_PROBLEM: Arguments = {
    **_HEAD,
    **_TABLE,
    **SPANS,
    "rows": ints("R", least=0, below="M"),
    "against": ints("R", least=0, below="M", optional=True),
    "target": floats("R"),
    "curvature": floats("R", optional=True),
    "precision": floats("P", _padded, optional=True),
    "penalty": float,
    "penalty_share": float,
    "damping": float,
    "per": int,
    "logistic": bool,
}
_PROBLEM_RULES: list[Rule] = [
    *_HEAD_RULES,
    (
        lambda s: 1 <= s["per"] <= 100 and s["M"] > 0,
        "per must be from 1 to 100, and features must have a row",
    ),
    SPANS_RULE,
]
_REFIT: Arguments = {
    "item_leverage": floats("L", optional=True),
    "item_variance": floats(lambda s: s["M"] * max(_first(s), 1), optional=True),
    "item_feedback": floats("M", optional=True),
    "schedules": floats("O", 7, on_host=True),
    "reach": float,
    "anchored": bool,
    "samples": floats("S", lambda s: s["M"] + s["P"], "Q", optional=True),
    "sample_bias": floats("S", lambda s: s["M"] + s["P"], optional=True),
    "readout": ints("P", least=0, below=lambda s: s["M"] + s["P"], optional=True),
    "prior_means": floats("B", "S", "Q", optional=True),
}
_REFIT_RULE: Rule = (lambda s: s["O"] in (1, 2), "schedules must have one row or two")
_LEVERAGE_RULE: Rule = (
    lambda s: (
        s.get("L", s["R"]) == s["R"]
        if s.get("leverage_begin") is None
        else Fit("leverage_begin", "length", s.get("L", 0) // s["per"])
    ),
    "item_leverage must cover the rows",
)
_SAMPLES_RULE: Rule = (
    lambda s: (
        s["samples"] is None
        or (
            min(s["S"], s["Q"]) > 0 == s["Q"] % 4
            and all(s[name] is not None for name in ("sample_bias", "readout"))
            and (s["per"], s["widths"]) == (1, [])
            and s["precision"] is None
        )
    ),
    "samples need sample_bias, readout, rows padded to 4, and a plain dot head",
)
ANSWERS: Arguments = {
    "removable": flags(_interactions),
    "max_size": int,
    "room": longs("B", least=0, below=2**62),
    "removed": ints("A", written=True),
    "size": ints("B", written=True),
    "slot": ints("B", written=True),
    "lead": floats("B", written=True),
    "status": array(torch.int8, "B", written=True),
}
ANSWERS_RULE: Rule = (
    lambda s: 0 < s["max_size"] <= LARGEST_COUNT and Fit("room", "length", s["A"], s["max_size"]),
    "max_size must be positive, and removed must have room for each set",
)
_START: Arguments = {"start": longs("B", least=0, below=2**62)}
_START_RULE: Rule = (
    lambda s: s["K"] > 0 and Fit("start", "length", s["I"] // s["K"]),
    "influence is too short",
)

_SCAN: Arguments = {
    **_HEAD,
    **_TABLE,
    **SPANS,
    "rows": ints("R", least=0, below="M"),
    "catalogue": floats("C", lambda s: _features(s) + 1 + bool(s["widths"]), 32),
    "centre": floats(_features),
    "typical": floats(lambda s: round_up(s["P"] - s["E"], 32)),
    "spread": floats(lambda s: round_up(s["P"] - s["E"], 32)),
    "ceiling": floats(lambda s: s["C"] // 4, 2),
    "place_of_item": ints("M", least=-1, below=lambda s: 32 * s["C"]),
    "item_at_place": ints(lambda s: 32 * s["C"]),
    "items": ints("B", "K", written=True),
    "scores": floats("B", "K", written=True),
}
_SCAN_RULES: list[Rule] = [
    *_HEAD_RULES,
    SPANS_RULE,
    (lambda s: s["C"] % 4 == 0 and 32 * s["C"] <= LARGEST_COUNT, "catalogue must be padded to 128 items"),
    (lambda s: s["K"] > 0, "items must have a column"),
]
define("top_items", _SCAN, _SCAN_RULES, ragged=False)
define(
    "ranks",
    {**_SCAN, "item": ints("B", least=-1, below="M")},
    [*_SCAN_RULES, (lambda s: s["K"] == 1, "items must have one column")],
    ragged=False,
)
define(
    "review",
    {
        **_SCAN,
        "item": ints("B", least=-1, below="M"),
        "room": longs("B", least=0, below=2**62),
        "removed": ints("A"),
        "size": ints("B", least=0, below=LARGEST_COUNT),
        "named": floats("B", 2, written=True),
    },
    [
        *_SCAN_RULES,
        (lambda s: s["M"] > 0, "features must have a row"),
        (lambda s: Fit("room", "size", s["A"]), "removed must hold each set"),
    ],
    ragged=False,
)
define(
    "jacobians",
    {
        **_PROBLEM,
        "scores": floats("R", written=True),
        "jacobians": floats("R", "P", written=True, optional=True),
    },
    _PROBLEM_RULES,
)
define("grams", {**_PROBLEM, "grams": floats("B", "P", _padded, written=True)}, _PROBLEM_RULES)
define("block_inverses", {**_PROBLEM, "inverses": floats("B", "P", _padded, written=True)}, _PROBLEM_RULES)
define(
    "activations",
    {**_PROBLEM, **dict.fromkeys(("activations", "deltas"), floats("R", _units, written=True))},
    _PROBLEM_RULES,
)
define(
    "leverage",
    {
        **_PROBLEM,
        "destination": ints("R", least=0, below="D"),
        "item_leverage": floats("D", written=True),
        "item_variance": floats(lambda s: s["B"] * max(_first(s), 1), written=True, optional=True),
        "constant_column": int,
        "constant": float,
    },
    [*_PROBLEM_RULES, (lambda s: -1 <= s["constant_column"] < s["P"], "constant_column must be a column")],
)
define(
    "newton_step",
    {
        **_PROBLEM,
        "replicas": int,
        "dropped": flags("replicas", "R"),
        "relaxation": float,
        "moved": floats("B", "P", written=True),
    },
    [
        *_PROBLEM_RULES,
        (
            lambda s: (
                s["replicas"] > 0
                and s["B"] % s["replicas"] == 0
                and (
                    s["replicas"] == 1
                    or (
                        s["against"] is None
                        and (not s["R"] or value_range(s["rows"])[1] < s["M"] // s["replicas"])
                    )
                )
            ),
            "vectors and features must hold a whole model for each replica",
        ),
    ],
)
define(
    "influence",
    {
        **_PROBLEM,
        **_START,
        "items": ints("B", "K", least=-1, below="M"),
        "shift": floats("B", "K", optional=True),
        "offset": floats("B", "K", optional=True),
        "decay": float,
        "influence": floats("I", written=True),
    },
    [*_PROBLEM_RULES, _START_RULE],
)
define(
    "item_term",
    {
        **_HEAD,
        **_TABLE,
        "grams": floats("B", "P", _padded),
        "owner": ints("S", least=0, below="B"),
        "begin": longs("S", least=0, below=2**62),
        "length": longs("S", least=1, below=LARGEST_COUNT),
        "partner": ints("R", least=0, below="M"),
        "shift": floats("R"),
        "terms": floats("R", written=True),
    },
    [*_HEAD_RULES, SPANS_RULE],
)
define(
    "next_items",
    {
        "place": longs("M", least=0, below=2**62, written=True),
        "items": ints("R", least=0, below="M"),
        "values": floats("R"),
        "cursor": longs("B", least=0, below=lambda s: s["R"] + 1, written=True),
        "end": longs("B", least=0, below=lambda s: s["R"] + 1),
        "bound": int,
        "users": ints("T", written=True),
        "source": ints("T", written=True),
        "moved_values": floats("T", written=True),
    },
    ragged=False,
)
define(
    "greedy_search",
    {
        "scores": floats("B", "K"),
        **SPANS,
        **_START,
        "influence": floats("I"),
        "iterative": bool,
        **ANSWERS,
        "removable": flags("R"),
    },
    [_START_RULE, ANSWERS_RULE, (lambda s: s["removable"] is None or SPANS_RULE[0](s), SPANS_RULE[1])],
)
define(
    "refit_vector",
    {
        **_PROBLEM,
        **_REFIT,
        "absent": flags(_interactions),
        "rounds": int,
        "whole_system": bool,
        "moved": floats("B", "P", written=True),
    },
    [*_PROBLEM_RULES, _REFIT_RULE, _LEVERAGE_RULE, _SAMPLES_RULE],
)
_CHOSEN: Arguments = {
    "removable": flags(_interactions),
    "positions": ints("B", "N", "Z", written=True),
    "falls": floats("B", "N", "Z", written=True),
}
REASONS: Arguments = {
    **_CHOSEN,
    "surplus": floats("B", "N", written=True),
    "entering": ints("B", "N", written=True),
}
define(
    "strongest",
    {**SPANS, **_START, "influence": floats("I"), **_CHOSEN, "removable": flags("R")},
    [
        (lambda s: s["N"] > 0 and Fit("start", "length", s["I"] // s["N"]), "influence is too short"),
        (lambda s: s["removable"] is None or SPANS_RULE[0](s), SPANS_RULE[1]),
    ],
)
_ESTIMATE: Arguments = {
    "pool": ints("B", "K", least=-1, below="M"),
    "leverage_begin": longs("B", least=0, below=2**62, optional=True),
    "margins": floats("B", 3),
    "temperature": float,
    "overshoot": float,
}
define(
    "refit_reasons",
    {
        **_PROBLEM,
        **_REFIT,
        **_ESTIMATE,
        **REASONS,
    },
    [
        *_PROBLEM_RULES,
        _REFIT_RULE,
        _LEVERAGE_RULE,
        (lambda s: (s["per"], s["widths"]) == (1, []), "the problems must be quadratic"),
    ],
)
define(
    "refit_search",
    {
        **_PROBLEM,
        **_REFIT,
        **ANSWERS,
        **_ESTIMATE,
        "k": int,
        "subject": ints("B", least=0, below="k", optional=True),
        "moved": floats("B", "P", written=True),
        "surplus": floats("B", written=True),
        "change": floats("B", written=True),
    },
    [
        *_PROBLEM_RULES,
        _REFIT_RULE,
        _LEVERAGE_RULE,
        _SAMPLES_RULE,
        ANSWERS_RULE,
        (lambda s: 0 < s["k"] < LARGEST_COUNT, "k must be positive"),
    ],
)
