"""Torch modules in many styles on a part of ML-100K, judged by a retraining in plain torch."""

from functools import cache

import numpy as np
import pytest

import cfrec_fast as cf
from adapters.styles import STYLES, Trial
from measure import Row, share_explained
from workloads import dataset


@cache
def ratings():
    """The last 300 users' ratings of the 300 most rated films."""
    data = dataset("ml-100k")
    popular = np.bincount(data.items).argsort(kind="stable")[-300:]
    return data.select((data.users >= data.n_users - 300) & np.isin(data.items, popular)).compact()


@pytest.mark.parametrize("name", STYLES)
def test_style(name, report):
    trial, users = Trial(STYLES[name], ratings(), steps=200), ratings().user_ids[:40]
    if trial.style.refusal:
        with pytest.raises(cf.CfrecError, match=trial.style.refusal):
            trial.wrap()
        report(Row(name, "refused", "refused with the cause", True))
        return
    why, unchanged = cf.Explainer(trial.wrap(), device="cpu").explain(users), trial.retrained([])
    own = np.mean([one.item == trial.first(trial.module, one.user) for one in why])
    placebo = np.mean([one.item != trial.first(unchanged, one.user) for one in why])
    sets = [one for one in why if one.removed]
    held, least = trial.share_that_holds(sets, group=8), 0.8 * (1 - placebo)
    ours = f"own item {own:.0%}; of {len(sets)} sets, {held:.0%} hold (placebo {placebo:.0%})"
    report(
        Row(name, ours, f"100%; ≥ {least:.0%}", own == 1 and held >= least, explained=share_explained(why))
    )
