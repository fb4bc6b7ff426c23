"""The kernels of item-item models (csrc/core/additive), and their signatures.

In shapes: B users, R interactions of all users, K items for each user.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cfrec_fast.ops.head import pad
from cfrec_fast.ops.kernels import (
    ANSWERS,
    ANSWERS_RULE,
    LARGEST_COUNT,
    REASONS,
    SPANS,
    SPANS_RULE,
    array,
    floats,
    ints,
    longs,
    round_up,
)
from cfrec_fast.ops.signature import Arguments, Fit, Rule, Sizes, call, define
from cfrec_fast.ops.spans import Lists, Spans

TILE = 128
"""`item_sums` takes at least this many columns."""


@dataclass(frozen=True)
class ItemWeights:
    """W, dense as `weights`, or with `offsets` and `neighbours` in CSR form with sorted rows."""

    tensors: Mapping[str, Tensor]
    count: int
    binary: bool

    @property
    def is_sparse(self) -> bool:
        return "offsets" in self.tensors

    @cached_property
    def arguments(self) -> dict[str, Any]:
        offsets = self.tensors.get("offsets")
        return {
            "weights": self.tensors["weights"].view(-1),
            "offsets": offsets,
            "neighbours": self.tensors.get("neighbours"),
            "n_items": self.count,
            "longest_row": self.count if offsets is None else int(offsets.diff().max()),
            "binary": self.binary,
        }

    @cached_property
    def diagonal(self) -> Tensor:
        return pad(self.tensors["diagonal"], 32)

    @cached_property
    def largest_diagonal(self) -> float:
        return float(self.diagonal.max())

    @cached_property
    def depth(self) -> Tensor:
        """[2, items]: how far each column reaches below zero, and from zero either way."""
        weights = self.tensors["weights"]
        if self.is_sparse:
            zeros, columns = weights.new_zeros(self.count), self.tensors["neighbours"].long()
            low, high = (zeros.scatter_reduce(0, columns, weights, end) for end in ("amin", "amax"))
        else:
            low, high = weights.amin(0).clamp(max=0), weights.amax(0)
        return torch.stack([-low, torch.maximum(-low, high)])


def lists(name: str, given: Lists | None) -> dict[str, Tensor | None]:
    """The three arguments that hold a list for each user."""
    if given is None:
        return dict.fromkeys([name, f"{name}_begin", f"{name}_length"])
    begin, length = given.spans.begin.contiguous(), given.length.contiguous()
    return {name: given.values.int().contiguous(), f"{name}_begin": begin, f"{name}_length": length}


def sums_width(items: int) -> int:
    return round_up(items, 32) + TILE


def gram(by_item: Spans, users: Tensor, source: Tensor, by_user: Spans, had: Tensor, x: Tensor) -> Tensor:
    """The upper triangle of XᵀX in float64. `source` is where an item's rows stand in `had` and x."""
    product = x.new_zeros(len(by_item), len(by_item), dtype=torch.float64)
    ends = by_user.begin + by_user.length
    call(
        "item_gram",
        **by_item.arguments,
        users=users,
        source=source,
        user_end=ends,
        had=had,
        x=x,
        gram=product,
    )
    return product


def _lists(name: str, least: int, below: str | int) -> tuple[Arguments, Rule]:
    begin, length = f"{name}_begin", f"{name}_length"
    arguments: Arguments = {
        name: ints(f"all {name}", least=least, below=below, optional=True),
        begin: longs("B", least=0, below=2**62, optional=True),
        length: longs("B", least=-(name == "allowed"), below=LARGEST_COUNT, optional=True),
    }

    def holds(s: Sizes) -> bool | Fit:
        missing = [s[each] is None for each in arguments]
        return all(missing) or (not any(missing) and Fit(begin, length, len(s[name])))

    return arguments, (holds, f"{begin} + {length} must stay within {name}")


def _is_matrix(s: Sizes) -> bool:
    if s["offsets"] is None:
        return s["neighbours"] is None and s["W"] == s["n_items"] ** 2
    return (
        s["neighbours"] is not None and s["diagonal"] is None and s["sums"] is None and s["longest_row"] >= 0
    )


_MODEL: Arguments = {
    "weights": floats("W"),
    "offsets": longs(lambda s: s["n_items"] + 1, least=0, below=lambda s: s["W"] + 1, optional=True),
    "neighbours": ints("W", least=0, below="n_items", optional=True),
    "diagonal": floats(lambda s: round_up(s["n_items"], 32), optional=True),
    "n_items": int,
    "longest_row": int,
    "binary": bool,
    **SPANS,
    "had": ints("R", least=0, below="n_items"),
    "values": floats("R"),
}
_MODEL_RULES: list[Rule] = [
    SPANS_RULE,
    (lambda s: 0 < s["n_items"] <= LARGEST_COUNT and _is_matrix(s), "weights must be n_items by n_items"),
]
_ALLOWED, _ALLOWED_RULE = _lists("allowed", 0, "n_items")
_REMOVED, _REMOVED_RULE = _lists("removed", 0, LARGEST_COUNT)
_NAMED, _NAMED_RULE = _lists("named", 0, "n_items")
_SCORER: Arguments = {
    **_MODEL,
    "sums": floats("S", lambda s: sums_width(s["n_items"]), optional=True),
    "sums_row": longs("B", least=0, below="S", optional=True),
    **_ALLOWED,
}
_SCORER_RULES: list[Rule] = [
    *_MODEL_RULES,
    _ALLOWED_RULE,
    (lambda s: (s["sums"] is None) == (s["sums_row"] is None), "sums and sums_row go together"),
]

define(
    "item_gram",
    {
        "begin": longs("I", least=0, below=2**62),
        "length": longs("I", least=0, below=2**31),
        "user_end": longs("U", least=0, below=lambda s: s["R"] + 1),
        "users": ints("R", least=0, below="U"),
        "source": ints("R", least=0, below="R"),
        "had": ints("R", least=0, below="I"),
        "x": floats("R"),
        "gram": array(torch.float64, "I", "I", written=True),
    },
    [SPANS_RULE],
)
define(
    "item_sums",
    {**_MODEL, "sums": floats("B", lambda s: sums_width(s["n_items"]), written=True)},
    [*_MODEL_RULES, (lambda s: s["n_items"] >= TILE, f"weights must have {TILE} columns")],
    ragged=False,
)
define(
    "item_look",
    {
        **_SCORER,
        **_REMOVED,
        **_NAMED,
        "top_items": ints("B", "K", written=True),
        "top_scores": floats("B", "K", written=True),
        "named_scores": floats(lambda s: s.get("all named", 0), written=True),
        "ranks": longs("B", written=True, optional=True),
    },
    [*_SCORER_RULES, _REMOVED_RULE, _NAMED_RULE],
)
define(
    "item_reasons",
    {**_SCORER, **REASONS, "pool": ints("B", "K", least=-1, below="n_items"), "rounding": float},
    [*_SCORER_RULES, (lambda s: s["offsets"] is None, "weights must be dense")],
)
define(
    "item_influence",
    {
        **_SCORER,
        "items": ints("B", "K", least=-1, below="n_items"),
        "start": longs("B", least=0, below=2**62),
        "influence": floats("I", written=True),
    },
    [
        *_SCORER_RULES,
        (lambda s: Fit("start", "length", s["I"] // max(s["K"], 1)), "influence is too short"),
    ],
)
define(
    "item_search",
    {
        **_SCORER,
        **ANSWERS,
        "pool": ints("B", "K", least=-1, below="n_items"),
        "focus": ints("B", least=0, below="n_items"),
        "depth": floats(2, "n_items"),
        "need": int,
        "targeted": bool,
        "subsets": int,
        "rounding": float,
        "bend": float,
        "largest_diagonal": float,
        "proved": array(torch.bool, "B", written=True),
    },
    [*_SCORER_RULES, ANSWERS_RULE, (lambda s: 0 < s["need"] < s["K"], "pool must be wider than need")],
)
