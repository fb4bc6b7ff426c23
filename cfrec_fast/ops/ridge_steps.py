"""The operator for MF's inexact sweeps (csrc/core/training/ridge_steps.h)."""

from cfrec_fast.ops.kernels import SPANS, SPANS_RULE, flags, floats, ints
from cfrec_fast.ops.native import row_width
from cfrec_fast.ops.signature import define

define(
    "ridge_steps",
    {
        "factors": floats("B", "P", written=True),
        "bias": floats("B", written=True),
        "other_factors": floats("M", "P"),
        "other_bias": floats("M"),
        "typical": floats("P"),
        **SPANS,
        "rows": ints("R", least=0, below="M"),
        "target": floats("R"),
        "dropped": flags("R"),
        "mean": float,
        "penalty": float,
        "bias_penalty": float,
        "relaxation": float,
        "steps": int,
    },
    [SPANS_RULE, (lambda s: s["P"] % row_width(s["bias"].device) == 0, "factors must fill whole lanes")],
)
