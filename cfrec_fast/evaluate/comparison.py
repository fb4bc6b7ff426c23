"""Setting a method beside another on the same users, and beside chance."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cfrec_fast.errors import InputError
from cfrec_fast.evaluate.verification import Verification, mean_or_nan, questions
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model, trained
from cfrec_fast.results.columns import column, with_columns
from cfrec_fast.results.explanations import Explanations
from cfrec_fast.results.reading import read_explanations

_OF_THE_REAL_SETS = ("margin", "confidence", "smallest", "rival_share", "resurfaces", "certified")


class Comparison(NamedTuple):
    """Each pair is (the first method's, the second's)."""

    esp: tuple[float, float]
    esp_p_value: float
    """McNemar's exact test, two-sided."""
    shared: int
    """The number of users for whom both hold."""
    shared_size: tuple[float, float]
    """Mean size on those users. Unlike AES, it does not flatter a method that fails on the hard ones."""
    size_p_value: float
    """Wilcoxon's signed-rank test on those sizes, two-sided."""


def compare(first: Verification, second: Verification) -> Comparison:
    """Paired tests of two methods' verdicts on the same users."""
    from scipy import stats

    if not (isinstance(first, Verification) and isinstance(second, Verification)):
        raise InputError("compare takes two results of verify.")
    if first.fingerprint != second.fingerprint:
        raise InputError("These verifications are of different models. A paired comparison needs one model.")
    second = second[_partners(first, second)]
    both, differing = first.holds & second.holds, first.holds != second.holds
    wins = int(first.holds[differing].sum())
    sizes = first.sizes[both], second.sizes[both]
    return Comparison(
        (first.esp, second.esp),
        float(stats.binomtest(wins, int(differing.sum())).pvalue) if differing.any() else 1.0,
        int(both.sum()),
        (mean_or_nan(sizes[0]), mean_or_nan(sizes[1])),
        1.0 if np.array_equal(*sizes) else float(stats.wilcoxon(*sizes).pvalue),
    )


def _partners(first: Verification, second: Verification) -> list[int]:
    """For each verdict of `first`, where `second` has its own on the same user's same question."""
    own, others = (questions(each.explanations.table) for each in (first, second))
    if Counter(own) != Counter(others):
        raise InputError(
            "A paired comparison needs the same users and the same questions. "
            "Explain the same users, and verify with the same sample and seed."
        )
    places = defaultdict(list)
    for place, question in enumerate(others):
        places[question].append(place)
    return [places[question].pop(0) for question in own]


def random_sets(model: Model, explanations: Any, seed: int = 0) -> Explanations:
    """The same claims, each about a random set of the same size from the user's history.

    Verifying them shows how much of an ESP is chance.
    """
    data, rng = trained(model).data, np.random.default_rng(checks.whole("seed", seed, least=0))
    why = explanations if isinstance(explanations, Explanations) else read_explanations(explanations)
    table = why.table
    folded_in = column(table, "history").to_pylist()
    sets = []
    for user, given, size in zip(table["user"].to_pylist(), folded_in, why.sizes, strict=True):
        history = data.history(user) if given is None else list(dict.fromkeys(given))
        if size > len(history):
            raise InputError(
                f"The set of user {user!r} is larger than their history. Is it for another model?"
            )
        sets.append(rng.permutation(history)[:size].tolist())
    removed = pa.array(sets).cast(table["removed"].type) if sets else table["removed"]
    table = table.select([name for name in table.column_names if name not in _OF_THE_REAL_SETS])
    table = with_columns(table, removed=removed)
    return Explanations(table, data=data, settings={"method": "random"}, candidates=why.candidates)
