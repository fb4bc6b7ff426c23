"""Which number a torch module takes for each of the data's IDs."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cfrec_fast.adapters import self_check
from cfrec_fast.data import ids
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError

Call = Callable[[Tensor, Tensor], Tensor]


def numbering(call: Call, data: Interactions, stated: dict[str, Any], *, rated: bool) -> dict[str, Tensor]:
    """By side: the `stated` numbers, or those of the usual schemes under which the module knows the data.

    Where the data cannot tell, they are the IDs, or else row numbers if the module has just that many rows.
    """
    schemes, known = {}, {"user": data.user_ids, "item": data.item_ids}
    for (side, own), others in zip(known.items(), reversed(known.values()), strict=True):
        given = _usual(own, others) if stated[side] is None else [_stated(side, own, stated[side])]
        distinct = {numbers.tobytes(): numbers for numbers in given}.values()
        schemes[side] = [torch.tensor(one) for one in distinct if _takes(call, side, one.min(), one.max())]
        if not schemes[side]:
            raise _unclear(side, own, "too few rows")

    def lead(pair: tuple[Tensor, ...]) -> float:
        def score(users: np.ndarray, items: np.ndarray) -> np.ndarray:
            return call(pair[0][users], pair[1][items]).numpy()

        leads = [self_check.lead_over_strangers(score, data, side, rated=rated) for side in known]
        return sum(leads) if all(leads) else 0.0

    pairs = list(product(*schemes.values()))
    leads = [lead(pair) for pair in pairs] if len(pairs) > 1 else [0.0]
    chosen = dict(zip(known, pairs[np.argmax(leads)], strict=True))
    for side, own in known.items():
        is_evident = max(leads) or stated[side] is not None or np.array_equal(chosen[side], own)
        if not is_evident and _takes(call, side, len(own)):
            raise _unclear(side, own, "other rows than one each")
    return chosen


def _usual(own: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
    """The IDs or row numbers, from 0 or after a padding row, or after the other side's in a shared table."""
    rows = np.arange(len(own))
    schemes = [rows, rows + 1, rows + len(others), rows + len(others) + 1]
    if own.dtype.kind == "i":
        last = int(others[-1]) if others.dtype.kind == "i" else len(others)
        schemes = [own, *schemes, own - 1, *(own + last + step for step in (-1, 0, 1))]
    return schemes


def _stated(side: str, own: np.ndarray, given: Any) -> np.ndarray:
    if hasattr(given, "keys"):
        listed, numbers = list(given.keys()), np.array([number for _, number in given.items()])
    elif hasattr(given, "__len__") and not isinstance(given, str | set | frozenset):
        listed, numbers = given, np.arange(len(given))
    else:
        raise InputError(f"{side}_rows must map IDs to rows, or list the IDs in the order of the rows.")
    if numbers.dtype.kind not in "iu" or len(np.unique(numbers)) < len(numbers) or numbers.min(initial=0) < 0:
        raise InputError(f"{side}_rows must give each ID a row of its own, as a whole number from 0.")
    places = ids.find(own, listed, side)
    counts = np.bincount(places[places >= 0], minlength=len(own))
    if (wrong := np.flatnonzero(counts != 1)).size:
        raise InputError(
            f"{side}_rows must name each of the data's {side}s once, but it names "
            f"{own[wrong[0]].item()!r} {counts[wrong[0]]} times."
        )
    return numbers[places >= 0][places[places >= 0].argsort()].astype(np.int64)


def _takes(call: Call, side: str, *numbers: int) -> bool:
    own = torch.tensor([*numbers, *numbers])
    try:
        call(*((own, own * 0) if side == "user" else (own * 0, own)))
    except (IndexError, RuntimeError):
        return False
    return min(numbers) >= 0


def _unclear(side: str, own: np.ndarray, fault: str) -> InputError:
    return InputError(
        f"The module has {fault} for the data's {len(own):,} {side}s, from {own[0].item()!r} to "
        f"{own[-1].item()!r}. Give the data that it was trained on, and the row of each ID as {side}_rows=."
    )
