"""A sample of the rows, and the leverage of all rows from that of the sample (csrc/core/sampled_rows.h)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cfrec_fast.ops.head import Head
from cfrec_fast.ops.kernels import SPANS, SPANS_RULE, floats, ints, longs
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.signature import Fit, call, define
from cfrec_fast.ops.spans import Lists, Spans

_SAMPLE = {**SPANS, "chance": floats("M"), "items": ints("R", least=0, below="M")}
define(
    "sample_rows",
    {
        **_SAMPLE,
        "start": longs("B", least=0, below=2**62, optional=True),
        "count": longs("B", written=True),
        "sampled": ints("S", written=True),
    },
    [
        SPANS_RULE,
        (lambda s: s["start"] is None or Fit("start", "count", s["S"]), "sampled is too short"),
    ],
    ragged=False,
)
define(
    "spread_leverage",
    {
        **_SAMPLE,
        "start": longs("B", least=0, below=2**62),
        "known_begin": longs("B", least=0, below="S"),
        "known": floats("S"),
        "of_user": floats("B"),
        "of_item": floats("M"),
        "leverage": floats("L", written=True),
    },
    [
        SPANS_RULE,
        (lambda s: Fit("start", "length", s["L"]), "leverage is too short"),
    ],
    ragged=False,
)


def sample_rows(histories: Lists, chance: Tensor) -> Lists:
    """Each history's items that are in the sample, which holds a row with its item's `chance`."""
    spans, items = histories.spans, histories.values
    given = {**spans.arguments, "chance": chance, "items": items, "count": torch.empty_like(spans.length)}
    call("sample_rows", given, start=None, sampled=items.new_empty(0))
    own = Spans.packed(given["count"])
    call("sample_rows", given, start=own.begin, sampled=(sampled := items.new_empty(own.total)))
    return Lists(own, sampled)


@dataclass(frozen=True)
class ItemRidge:
    """The items' ridge regressions on their raters' factors and a constant, as far as leverage needs them."""

    users: Tensor
    """[factors, anything], padded to four. The users' own vectors serve, so that they need no copy."""
    dim: int
    constant: float
    penalty: float

    def leverage(self, raters: Lists, weights: Tensor, destination: Tensor, out: Tensor) -> Tensor:
        """As `Problems.leverage`. Returns each item's variance."""
        head = Head.dot(self.users, weights.new_zeros(len(self.users)))
        loss = Loss(raters.values, weights, self.penalty, curvature=weights)
        anywhere = weights.new_zeros(len(raters), self.users.shape[1])
        call(
            "leverage",
            Problems(anywhere, raters.spans, head, loss).arguments,
            destination=destination,
            item_leverage=out,
            item_variance=(variance := weights.new_zeros(len(raters))),
            constant_column=self.dim,
            constant=self.constant,
        )
        return variance


@dataclass(frozen=True)
class SampledLeverage:
    """It is `known` for the rows of a sample. That of another is its user's number times its item's."""

    chance: Tensor
    known: Tensor
    """User after user, with a spare value at the end."""
    known_begin: Tensor
    of_user: Tensor
    of_item: Tensor

    def of(self, users: Tensor, problems: Problems) -> Lists:
        """For these users, whose problems span the data that was sampled."""
        own = Spans.packed(problems.spans.length)
        leverage = self.of_user.new_empty(own.total)
        call(
            "spread_leverage",
            problems.spans.arguments,
            chance=self.chance,
            items=problems.loss.rows,
            start=own.begin,
            known_begin=self.known_begin.index_select(0, users),
            known=self.known,
            of_user=self.of_user.index_select(0, users),
            of_item=self.of_item,
            leverage=leverage,
        )
        return Lists(own, leverage)
