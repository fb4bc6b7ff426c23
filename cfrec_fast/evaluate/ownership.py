"""Whether explanations belong to a model."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast import limits
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import Model
from cfrec_fast.results.columns import column
from cfrec_fast.results.explanations import Explanation, Explanations
from cfrec_fast.results.narrator import Narrator
from cfrec_fast.results.wording import NOT_RECOMMENDED

_USERS_AT_ONCE = 4096
_PAST_THE_END = 5
_TIE = 1e-5  # Scores this close, in proportion, may be ranked either way by another program or device.


def check_made_by(model: Model, explanations: Explanations, candidates: Any = None) -> np.ndarray:
    """Refuse rows with another model's fingerprint, or with a set that is not from their user's history.

    Rows without a fingerprint are put to the model. The result marks those whose item it does not recommend.
    `candidates` stands in for the shared candidates, which only Parquet files hold.
    """
    table = explanations.table
    if others := set(table["fingerprint"].unique().to_pylist()) - {None, model.fingerprint()}:
        raise InputError(
            f"These explanations were made by another model: its fingerprint is {min(others)}, and this "
            f"one's is {model.fingerprint()}. Give the model that made them."
        )
    shared = shared_candidates(explanations, candidates)
    unsigned, has_history = table["fingerprint"].is_null(), column(table, "history").is_valid()
    _check_sets(model, table.filter(pc.and_not(unsigned, has_history)))

    says_item = pc.and_not(table["item"].is_valid(), pc.is_in(table["cause"], pa.array(NOT_RECOMMENDED)))
    asked, is_shared = pc.and_(unsigned, says_item).to_numpy(), uses_shared(table)
    alone = asked & np.asarray(pc.or_(has_history, column(table, "candidates").is_valid()))
    parts = list(np.flatnonzero(alone)[:, None])
    for alike in (is_shared, ~is_shared):
        positions = np.flatnonzero(asked & ~alone & alike)
        parts += [positions[at : at + _USERS_AT_ONCE] for at in range(0, len(positions), _USERS_AT_ONCE)]

    unfounded, rescored = np.zeros(len(table), bool), pc.equal(table["claim"], "rescored").to_numpy()
    for part in parts:
        first = explanations[part[0]]
        allowed = shared if is_shared[part[0]] else first.candidates
        unfounded[part] = ~_recommends(model, table.take(part), allowed, histories_of(first))
        # A rescored claim starts from the history folded in, which can rank otherwise than a trained vector.
        if first.history is None and len(again := part[unfounded[part] & rescored[part]]):
            folded = model.data.of_users(table["user"].take(again))
            unfounded[again] = ~_recommends(model, table.take(again), allowed, folded)
    return unfounded


def histories_of(why: Explanation) -> dict | None:
    """The `histories=` that this row's question had."""
    if why.history is None:
        return None
    return {why.user: dict(zip(why.history, why.history_values or [1.0] * len(why.history), strict=False))}


def uses_shared(table: pa.Table) -> np.ndarray:
    """The rows that shared candidates apply to. Where no row says, all without a list of their own."""
    restricted = column(table, "restricted")
    restricted = restricted.fill_null(restricted.null_count == len(table))
    return pc.and_(restricted, column(table, "candidates").is_null()).to_numpy(zero_copy_only=False)


def shared_candidates(explanations: Explanations, given: Any) -> Any:
    table, shared = explanations.table, explanations.candidates if given is None else given
    if shared is None and column(table, "restricted").filter(uses_shared(table)).true_count:
        raise InputError(
            "These explanations were made with candidates=, which their file does not hold. "
            "Give the same candidates again."
        )
    return shared


def _check_sets(model: Model, table: pa.Table) -> None:
    removed = column(table, "removed")
    if (strange := np.isnan(Narrator(model.data).values(table, "removed"))).any():
        first = strange.argmax()
        user = table["user"][removed.value_parent_indices()[first].as_py()].as_py()
        raise InputError(
            f"The explanation of user {user!r} removes item {removed.flatten()[first].as_py()!r}, which is "
            "not in their history. Is it for another model? Give the model that made these explanations."
        )


def _recommends(model: Model, table: pa.Table, candidates: Any, histories: Any) -> np.ndarray:
    places = column(table, "top_n").fill_null(1).to_numpy()
    n = min(int(places.max()) + _PAST_THE_END, limits.LIMITS["n"])
    items, scores = model.recommend(column(table, "user"), n, candidates, histories=histories)
    wanted = model.data.item_ids[model.data.item_rows(column(table, "item"))]
    least = np.where(np.arange(scores.shape[1]) < places[:, None], scores, np.inf).min(1, initial=np.inf)
    with np.errstate(invalid="ignore"):
        level = ~(scores < (least - _TIE * np.abs(least))[:, None])
    # Where the tie runs on past the end, the item may be in it.
    return ((items == wanted[:, None]) & level).any(1) | ((level & np.isfinite(scores)).sum(1) == n)
