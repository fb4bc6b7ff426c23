"""Any callable that scores all items from a history or a sequence. Wrapping tries it, to learn its ways."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cfrec_fast import limits, tuning
from cfrec_fast.adapters.base import seeded
from cfrec_fast.adapters.callables import PrivateCopy
from cfrec_fast.data.readers.interactions import read_interactions
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.models import checks
from cfrec_fast.models.base import CPU
from cfrec_fast.models.fingerprint import fingerprint
from cfrec_fast.models.history.base import HistoryBatch
from cfrec_fast.models.history.function import FunctionModel, Habits, SequenceFunctionModel
from cfrec_fast.ops import native
from cfrec_fast.ops.spans import Lists

_PROBES, _JUDGED = 16, 256
_LIVE_TENSORS = 8
"""How many tensors of the largest size a forward pass is taken to hold at once."""
_CACHED_BYTES, _ROWS_FOR_SPEED = 4 << 20, 64
"""On a CPU larger tensors are slower, once there are enough rows to pay for reading the weights."""


def wrap_function(
    function: Any,
    data: Any,
    *,
    reads: str,
    length: int | None = None,
    binary: bool = False,
    batch_size: int | None = None,
    check_data: bool = True,
) -> FunctionModel:
    if not callable(function):
        raise InputError(f"reads= is for a function or a torch module, not a {type(function).__name__}.")
    if reads not in ("history", "sequence"):
        raise InputError(f"reads must be 'history' or 'sequence', not {reads!r}.")
    if (length is None) == (reads == "sequence"):
        raise InputError(
            "length=, how many of the latest events the function reads, goes with reads='sequence' and "
            "with nothing else."
        )
    if data is None:
        raise InputError(f"A function does not keep its data. Use cf.wrap(function, data, reads={reads!r}).")
    batch_size = checks.optional(checks.whole, "batch_size", batch_size)
    data, private = checks.interactions(read_interactions(data)), PrivateCopy(function)
    model = FunctionModel(private.function, Habits(private.device), bool(binary))
    if length is not None:
        model = SequenceFunctionModel(
            model.function, model.habits, True, length=limits.check("length", length)
        )
    everyone = model.adopt(data, {}).users(CPU)
    probes = _sample(everyone, _PROBES, least=1)

    with seeded(0), torch.no_grad():  # a random function must not use up the caller's random numbers
        _choose_input(model, _cut(probes, 1))
        model.habits.batch_size = batch_size or _batch_size(model, probes)
        scores = _require_repeatable(model, probes)
        # An empty sequence often leads to a bad index, from which a GPU does not recover.
        is_safe = length is None or private.device == CPU
        model.habits.takes_empty = is_safe and _works(lambda: model.score(_cut(probes, 0)))
        model.habits.has_gradients = length is None and _has_gradients(model, probes)
        if check_data:
            _require_fit(_sample(everyone, _JUDGED, least=2))
    model._fingerprint = fingerprint(data, [*map(_array, private.numbers), _conduct(model, scores)])
    return model


def _sample(everyone: HistoryBatch, count: int, least: int) -> HistoryBatch:
    rows = (everyone.spans.length >= least).nonzero()[:, 0]
    return everyone[rows[:: max(1, len(rows) // count)][:count]]


def _cut(users: HistoryBatch, kept: int) -> HistoryBatch:
    """The first user twice: whole, and with only so many interactions."""
    pair = users[users.rows.new_zeros(2)]
    removed = torch.arange(kept, int(pair.spans.length[0]))
    return pair.without(Lists.packed(torch.tensor([0, len(removed)]), removed))


def _works(attempt: Callable[[], Any]) -> bool:
    try:
        attempt()
    except Exception:  # somebody's function fails in its own way
        return False
    return True


def _choose_input(model: FunctionModel, users: HistoryBatch) -> None:
    """A tensor, or else a NumPy array."""
    try:
        model.call(model.inputs(users))
    except CfrecError:
        raise
    except Exception as error:
        model.habits.takes_arrays, inputs = True, model.inputs(users)
        if not _works(lambda: model.function(inputs.numpy())):
            form = "item rows, padded on the left with -1" if "length" in model.settings else "values by item"
            raise InputError(
                f"The function fails on {inputs.dtype} {list(inputs.shape)}, the {form} of this data's "
                f"{model.data.n_items:,} items: {type(error).__name__}: {error}"
            ) from error


class _Sizes(TorchFunctionMode):
    """Notes the bytes of the tensors that a function makes."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.seen.add(result.numel() * result.element_size())
        return result


def _batch_size(model: FunctionModel, probes: HistoryBatch) -> int:
    """By the largest tensor that grows with the batch, or by the scores where none can be seen."""
    sizes = []
    for count in (2, 3):
        inputs = model.inputs(probes[probes.spans.length.argmax().expand(count)])
        with _Sizes() as watched:
            model.call(inputs)
        sizes.append(watched.seen)
    largest = max([4 * model.data.n_items, *(size // 3 for size in sizes[1] - sizes[0])])
    most = max(1, native.working_memory(model.habits.device) // (_LIVE_TENSORS * largest))
    return min(most, max(_ROWS_FOR_SPEED, _CACHED_BYTES // largest)) if model.habits.device == CPU else most


def _require_repeatable(model: FunctionModel, probes: HistoryBatch) -> Tensor:
    """Measures the function's rounding too, and gives the scores."""
    scores = model.score(probes)
    if (broken := scores[:, 0].isnan() | scores.isneginf().all(1)).any():
        user = model.data.user_ids[int(probes.rows[broken][0])].item()
        raise InputError(
            f"The function gives NaN or infinity for {int(broken.sum())} of the {len(probes)} users tried, "
            f"such as {user!r}. Look for weights that diverged, or for a division by zero."
        )
    finite = scores.where(scores.isfinite(), torch.nan)
    spread = float((finite - finite.nanmean(1, keepdim=True)).abs().nanmean())
    allowed = tuning.MOST_NOISE * spread + tuning.ROUNDING * float(finite.nan_to_num().abs().max())

    def difference(others: Tensor) -> float:
        return float((others - scores).abs().where(others != scores, 0).nan_to_num(torch.inf).max())

    if (again := difference(model.score(probes))) > allowed:
        raise InputError(
            f"The function is random: two calls on the same histories differ by up to {again:.3g}. Switch "
            "off dropout and sampling, as `module.eval()` should, and take a variational model's mean."
        )
    parts = probes.positions.tensor_split([1, 4])
    apart = difference(torch.cat([model.score(probes[which.flip(0)]).flip(0) for which in parts]))
    if apart > allowed:
        raise InputError(
            f"A user's scores depend on the other users in the batch, by up to {apart:.3g}. Normalise "
            "each row by itself, use no statistics of the batch, and compute in float32."
        )
    model.habits.noise = tuning.NOISE_MARGIN * max(again, apart)
    return scores


def _has_gradients(model: FunctionModel, probes: HistoryBatch) -> bool:
    def attempt() -> None:
        slopes = probes.slopes(lambda scores, _: scores.amax(1) - scores.nan_to_num(0, 0, 0).mean(1))
        if slopes is None or not slopes.any():
            raise ArithmeticError

    model.habits.has_gradients = not model.habits.takes_arrays
    return _works(attempt)


def _require_fit(users: HistoryBatch) -> None:
    """Without a user's latest item, the function must rank it above chance, and above the next columns."""
    if len(users) < tuning.LEAST_JUDGED_USERS:
        return
    data = users.data
    latest = users.spans.begin + users.rows % users.spans.length
    if not data.log.fault:
        latest = torch.from_numpy(data.events.positions[data.events.offsets[users.rows.numpy() + 1] - 1])
    hidden, shares = users.without(Lists.of_padded((latest - users.spans.begin)[:, None])), []
    for which, part in hidden.dense_pieces():
        scores, seen = part.score_all(), part.matrix() != 0
        columns = (users.items[latest[which], None] + torch.tensor([0, -1, 1])) % data.n_items
        signs = (scores.gather(1, columns)[:, :, None] - scores[:, None]).nan_to_num().sign()
        beaten = (signs * ~seen[:, None]).sum(2) / (~seen).sum(1, keepdim=True)
        shares.append(beaten.where(~seen.gather(1, columns), beaten[:, :1]))

    def stands_out(gains: Tensor) -> bool:
        return bool(gains.mean() > tuning.STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)

    own, *beside = torch.cat(shares).T
    advice = (
        "Its columns must follow data.item_ids, of the data that it was trained on. For a model that has "
        "hardly been trained, pass check_data=False."
    )
    if any(stands_out(other - own) and stands_out(other) for other in beside):
        raise InputError(f"The function fits this data better with its items shifted by one. {advice}")
    if not stands_out(own):
        raise InputError(f"The function foresees a user's latest item no better than chance. {advice}")


def _array(numbers: Tensor | np.ndarray) -> np.ndarray:
    if isinstance(numbers, np.ndarray):
        return np.empty(0) if numbers.dtype.hasobject else numbers
    dense = numbers if numbers.layout == torch.strided else numbers.to_sparse_coo().coalesce().values()
    return (dense.float() if dense.is_floating_point() else dense).numpy(force=True)


def _conduct(model: FunctionModel, scores: Tensor) -> np.ndarray:
    """Stands for the code, whose bytes differ between versions. Too coarse to depend on the device."""
    best, items = scores.sort(descending=True, stable=True)
    told = f"{model.settings} {items[:, :3].tolist()} {float(best[:, 0].double().mean()):.3g}"
    return np.frombuffer(told.encode(), np.uint8)
