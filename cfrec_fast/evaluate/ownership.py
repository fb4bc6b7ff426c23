"""Whether explanations belong to a model."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfrec_fast import limits
from cfrec_fast.errors import InputError
from cfrec_fast.models.base import Model
from cfrec_fast.results.columns import column
from cfrec_fast.results.explanations import Explanations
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
    # A history that came with the question is not the one that the model knows.
    doubted = pc.and_(table["fingerprint"].is_null(), column(table, "history").is_null())
    _check_sets(model, table.filter(doubted))

    says_item = pc.and_not(table["item"].is_valid(), pc.is_in(table["cause"], pa.array(NOT_RECOMMENDED)))
    asked = np.flatnonzero(pc.and_(doubted, says_item))
    unfounded = np.zeros(len(table), bool)
    own = column(table, "candidates")
    has_own = own.is_valid().to_numpy(zero_copy_only=False)
    is_free = ~uses_shared(table)
    for position in asked[has_own[asked]]:
        unfounded[position] = not _recommends(model, table.slice(position, 1), own[position].as_py())[0]
    for alike, allowed in ((is_free & ~has_own, None), (~is_free & ~has_own, shared)):
        positions = asked[alike[asked]]
        for start in range(0, len(positions), _USERS_AT_ONCE):
            part = positions[start : start + _USERS_AT_ONCE]
            unfounded[part] = ~_recommends(model, table.take(part), allowed)
    return unfounded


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


def _recommends(model: Model, table: pa.Table, candidates: Any) -> np.ndarray:
    places = column(table, "top_n").fill_null(1).to_numpy()
    n = min(int(places.max()) + _PAST_THE_END, limits.LIMITS["n"])
    items, scores = model.recommend(column(table, "user"), n, candidates)
    wanted = model.data.item_ids[model.data.item_rows(column(table, "item"))]
    least = np.where(np.arange(scores.shape[1]) < places[:, None], scores, np.inf).min(1, initial=np.inf)
    with np.errstate(invalid="ignore"):
        level = ~(scores < (least - _TIE * np.abs(least))[:, None])
    # Where the tie runs on past the end, the item may be in it.
    return ((items == wanted[:, None]) & level).any(1) | ((level & np.isfinite(scores)).sum(1) == n)
