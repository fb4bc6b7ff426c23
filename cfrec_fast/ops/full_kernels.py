"""The signatures of the kernels on the system over all parameters (csrc/core/full).

In shapes: T users and items, P a vector's size, L its linear part, R rows, N panels of W right-hand sides.
"""

from itertools import pairwise

from cfrec_fast.ops.kernels import WIDTHS_RULE, floats, ints, longs, round_up
from cfrec_fast.ops.native import row_width
from cfrec_fast.ops.signature import Arguments, Array, Rule, Size, Sizes, define

DENSE_TILE = 16
_ENTITY_TILE = 8


def _first(sizes: Sizes) -> int:
    return sum(sizes["widths"][:1])


def _embedded(sizes: Sizes) -> int:
    return sizes["P"] - sizes["L"]


def _tail(sizes: Sizes) -> int:
    widths = sizes["widths"]
    return (
        sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths)) + widths[-1] + 4 if widths else 0
    )


def dense_size(sizes: Sizes) -> int:
    return (2 * _embedded(sizes) + 1) * _first(sizes) + sizes["L"] + _tail(sizes) if sizes["widths"] else 0


def panel_rows(sizes: Sizes) -> dict[str, int]:
    """The rows of each tensor that holds right-hand sides."""
    parameters = sizes["T"] * sizes["P"] + dense_size(sizes)
    return {
        **dict.fromkeys(("direction", "image", "solution", "residual"), parameters),
        "tangents": sizes["R"],
        "heads": sizes["T"] * (_first(sizes) + sizes["L"]),
        "tails": -(-sizes["R"] // max(sizes["chunk_rows"], 1)) * _tail(sizes),
        "partial": -(-sizes["T"] // _ENTITY_TILE) - (-dense_size(sizes) // DENSE_TILE),
        "scalars": 4,
    }


def _panels(*names: str) -> dict[str, Array]:
    def rows(name: str) -> Size:
        return lambda sizes: panel_rows(sizes)[name]

    return {
        name: floats("N", rows(name), lambda s: row_width(s["vectors"].device), written=True)
        for name in names
    }


SOLVER_ONLY = ("solution", "residual", "scalars")
_SYSTEM: Arguments = {
    "vectors": floats("T", "P"),
    "partners": floats("T", "L"),
    "users": int,
    "widths": list,
    "lifts": floats(2, _first, _embedded),
    "lifts_transposed": floats(2, _embedded, _first),
    "scale": floats(lambda s: s["L"] if s["widths"] else 0),
    "row_users": ints("R", least=0, below="T"),
    "activations": floats("R", lambda s: sum(s["widths"])),
    "deltas": floats("R", lambda s: sum(s["widths"])),
    "offsets": longs(lambda s: s["T"] + 1, least=0, below=lambda s: 2 * s["R"] + 1),
    "members": ints(lambda s: 2 * s["R"], least=0, below="R"),
    "others": ints(lambda s: 2 * s["R"], least=0, below="T"),
    "chunk_rows": int,
    "penalty": float,
    "dense_penalty": float,
    **_panels("direction", "image", "tangents", "heads", "tails", "partial"),
}
_RULES: list[Rule] = [
    WIDTHS_RULE,
    (
        lambda s: (
            s["P"] % 4 == s["L"] % 4 == 0 and s["L"] <= s["P"] and (s["L"] < s["P"]) == bool(s["widths"])
        ),
        "vectors and partners must be multiples of 4 wide, and differ only for a network",
    ),
    (
        lambda s: 0 <= s["users"] <= s["T"] and 0 < s["chunk_rows"] < 2**31,
        "users must fit the vectors, and chunk_rows must be positive",
    ),
]

define("full_product", _SYSTEM, _RULES, ragged=False)
define(
    "full_solve",
    {
        **_SYSTEM,
        **_panels(*SOLVER_ONLY),
        "inverses": floats("T", "P", lambda s: round_up(s["P"], 32)),
        "dense_inverses": floats("G", "S", "S"),
        "tolerance": float,
        "steps": int,
    },
    [
        *_RULES,
        (
            lambda s: s["S"] % DENSE_TILE == 0 and s["G"] * s["S"] >= dense_size(s),
            "dense_inverses must cover the dense parameters, in blocks of a multiple of 16",
        ),
    ],
    ragged=False,
)
