"""Finds out by trial calls how a torch module uses its users and items, and whether it can be explained."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from cfrec_fast.adapters.numbering import numbering
from cfrec_fast.adapters.recognition import is_native
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError
from cfrec_fast.models.factor.lookups import OTHER, Forward, Watching
from cfrec_fast.ops.precision import full_precision

Score = Callable[[nn.Module, Tensor, Tensor], Tensor]
Tables = dict[str, Tensor]
_TRIALS = 512
_PAIRS_PER_CALL = 1 << 16
_CPU = torch.device("cpu")
READS = (
    "For an autoencoder, a sequential model or any other function from a history to the scores of all items, "
    "pass reads='history' or reads='sequence'."
)
NO_USER_VECTOR = (
    "Wrapped like this, a module needs a vector of the user's own to refit. "
    + READS
    + " The graph model LightGCN has cf.LightGCN.from_weights."
)


def call_forward(module: nn.Module, users: Tensor, items: Tensor) -> Tensor:
    return module(users, items)


@dataclass(frozen=True, eq=False)
class Anatomy:
    score: Score
    tables: dict[str, Tables]
    """By side, like the next two: the parameters that have a row for each of its members, and those rows."""
    index: dict[str, Tensor]
    native: dict[str, bool]
    """Whether that side sees one of the heads that the native kernels take as they are."""
    probabilities: bool
    has_user_features: bool = False

    def forward(self, module: nn.Module, side: str, device: torch.device = _CPU) -> Forward:
        tables, index = (
            {name: rows.to(device) for name, rows in one.items()} for one in (self.tables[side], self.index)
        )
        return Forward(module, self.score, side, tables, index, self.probabilities)


@torch.no_grad()
@full_precision()
def inspect_module(
    module: nn.Module,
    data: Interactions,
    score: Score,
    user_tables: Sequence[str] | str | None,
    rows: dict[str, Any],
    loss: str,
) -> Anatomy:
    """With the loss "bce", a module that returns probabilities is taken to end in a sigmoid."""

    def call(users: Tensor, items: Tensor) -> Tensor:
        return score(module, users, items).reshape(len(users)).float()

    try:
        call(torch.tensor([0, 1, 1, 0, 1]), torch.tensor([1, 1, 0, 0, 0]))
    except (TypeError, IndexError, RuntimeError, AttributeError, ValueError) as error:
        raise InputError(
            f"The module must give one score for each pair in module(users, items), two int64 vectors, but: "
            f"{error}. For another call, pass score=lambda module, users, items: ... "
            f"{READS}"
        ) from error
    index = numbering(call, data, rows, rated=loss == "mse")
    generator = torch.Generator().manual_seed(0)
    trials = {side: torch.randint(len(index[side]), (_TRIALS,), generator=generator) for side in OTHER}
    scores = call(*(index[side][trials[side]] for side in OTHER))
    if not scores.isfinite().all():
        raise InputError("The module's scores hold NaN or infinity.")
    found = {side: _own_rows(module, call, index, side) for side in OTHER}
    whole = Anatomy(score, found, index, {}, loss == "bce" and bool(((scores >= 0) & (scores <= 1)).all()))
    frozen = copy.deepcopy(module).requires_grad_(False)
    trainable = [name for name, one in module.named_parameters() if one.requires_grad]
    items_mix = _check_users(whole, frozen, trials, trainable or list(dict(module.named_parameters())))

    tables = {side: {n: own[n] for n in own if n in trainable} or own for side, own in found.items()}
    if user_tables is not None:
        tables["user"] = _named(user_tables, found["user"])
    anatomy = replace(whole, tables=tables | ({"item": {}} if items_mix else {}))
    features = {}
    for side, other in OTHER.items():
        forward, pairs = anatomy.forward(frozen, side), (trials[side], trials[other])
        features[side] = not forward.tables or _has_features(forward, *pairs)
        # The kernels compare pairs of items on dot heads only.
        anatomy.native[side] = not features[side] and is_native(forward, *pairs, networks=loss != "bpr")
    if not _reorders(anatomy.forward(frozen, "user"), trials["user"], trials["item"]):
        raise InputError(
            f"The module's user tables, {list(tables['user'])}, do not change the order of a user's items. "
            f"A bias explains nothing, and a user's vector must be a row of a parameter. {NO_USER_VECTOR}"
        )
    return replace(anatomy, has_user_features=features["user"])


def _own_rows(module: nn.Module, call: Callable[..., Tensor], index: Tables, side: str) -> Tables:
    """The parameters in which each of this side's members looks up a row of its own, and those rows."""
    batches = []
    for own in index[side].tensor_split(-(-len(index[side]) // _PAIRS_PER_CALL)):
        pairs = {side: own, OTHER[side]: index[OTHER[side]][:1].repeat(len(own))}
        with Watching(module, len(own)) as watched:
            call(pairs["user"], pairs["item"])
        batches.append(watched.lookups)
    columns = [(one[0][0], torch.cat([rows for _, rows in one])) for one in zip(*batches, strict=False)]
    found = {name: rows for name, rows in columns if len(rows.unique()) == len(index[side])}
    return {name: found[name] for name, _ in module.named_parameters() if name in found}


def _check_users(anatomy: Anatomy, module: nn.Module, trials: Tables, trainable: list[str]) -> bool:
    """Refuses a module in which training moves more of a user than their own rows. Tells if items mix."""
    users, items = (anatomy.forward(module, side) for side in OTHER)
    if not users.tables:
        raise InputError(f"The module looks up no parameter by the users that it is given. {NO_USER_VECTOR}")
    for name, rows in users.tables.items():
        if name in items.tables and torch.isin(rows, items.tables[name]).any():
            raise InputError(
                f"Users and items would share rows of {name!r}. If each has its own, state them with "
                f"user_rows= and item_rows=. {NO_USER_VECTOR}"
            )
    if _mixes(users, trials["user"], trials["item"]):
        raise InputError(f"A user's score depends on other users' vectors. {NO_USER_VECTOR}")
    items_mix = bool(items.tables) and _mixes(items, trials["item"], trials["user"])
    if _has_features(users, trials["user"], trials["item"]):
        # That is harmless if it is an age or a country, and not if it is a history or a missed user table.
        counts = [
            {0, len(side.index[side.side]), *(len(module.get_parameter(name)) for name in side.tables)}
            for side in (users, items)
        ]
        sizes = {a + b + padding for a in counts[0] for b in counts[1] for padding in range(3) if a + b}
        for name in trainable:
            is_plain = not items_mix if name in items.tables else name in users.tables
            if not is_plain and sizes & set(module.get_parameter(name).shape):
                raise InputError(
                    f"The module reads {name!r} for a user in another way than by looking up one row, as "
                    f"through a history, a graph or a one-hot product. {NO_USER_VECTOR}"
                )
    return items_mix


def _named(given: Sequence[str] | str, found: Tables) -> Tables:
    names = [given] if isinstance(given, str) else list(given)
    names = [name if name in found else f"{name}.weight" for name in names]
    if not names or not set(names) <= set(found):
        raise InputError(
            f"user_tables must name some of the tables looked up by user, {list(found)}, not {given!r}."
        )
    return {name: found[name] for name in names}


def _differ(ours: Tensor, theirs: Tensor) -> bool:
    return not (ours - theirs).abs().max() <= 1e-4 * theirs.std() + 1e-6 * theirs.abs().max()


def _mixes(forward: Forward, own: Tensor, others: Tensor) -> bool:
    """Whether this side's tables reach the score in another way than by the pair's own rows."""
    parts = forward.parts(forward.trained_vectors(), own)
    tables = [forward.module.get_parameter(name).requires_grad_() for name in forward.tables]
    with torch.enable_grad():
        total = forward.replaced([part.requires_grad_().clone() for part in parts], own, others).sum()
        gradients = torch.autograd.grad(total, tables, materialize_grads=True)
    forward.module.requires_grad_(False)
    return any(g.to_dense()[rows].any() for g, rows in zip(gradients, forward.tables.values(), strict=True))


def _has_features(forward: Forward, own: Tensor, others: Tensor) -> bool:
    """Whether the score depends on who it is, beyond the vector."""
    vectors, each = forward.trained_vectors()[own], torch.arange(len(own))
    return _differ(*(forward.scores(vectors, who, each, others) for who in (own, own.roll(1))))


def _reorders(forward: Forward, own: Tensor, others: Tensor) -> bool:
    """Whether some other vector turns around some pair of items."""
    trained, each = forward.trained_vectors()[own], torch.arange(len(own))
    noise = torch.randn(trained.shape, generator=torch.Generator().manual_seed(0))
    before, after = (
        forward.scores(vectors, own, each, others) - forward.scores(vectors, own, each, others.roll(1))
        for vectors in (trained, noise)
    )
    return bool((before * after < -1e-10 * before.var()).any())
