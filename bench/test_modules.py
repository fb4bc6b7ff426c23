"""Torch modules in many styles, judged by a retraining in plain torch. And the data check."""

from collections import defaultdict
from functools import cache

import numpy as np
import pytest

import cfrec_fast as cf
from adapters import mixing
from adapters.mixing import MIX_UPS, Recipe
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


RECIPES = [
    Recipe("mse", 24, steps=40),
    Recipe("mse", 2, steps=300, decay=3),
    Recipe("mse", 12, steps=300, decay=30),
    Recipe("mse", 8, steps=400, spread=1),
    Recipe("mse", 12, steps=200, hidden=16),
    Recipe("bpr", 3, steps=200),
    Recipe("bpr", 24, steps=200, decay=8),
    Recipe("bce", 12, steps=40),
    Recipe("bce", 12, steps=200, hidden=16),
]


def is_refused(module, data, **options):
    try:
        cf.wrap(module, data, **options)
    except cf.CfrecError:
        return True
    return False


@pytest.mark.parametrize("name", ["ml-100k-accent", "ml-1m 4%", "yelp-core40 30%"])
def test_data_check(name, report):
    """Models, seeds and samples that its constants were not chosen on. Users and items are mixed in turn."""
    data, random, refused = dataset(name), np.random.default_rng(70), defaultdict(list)
    for seed, recipe in enumerate(RECIPES, 70):
        module, most = mixing.trained(data, recipe, seed), data.select(random.random(len(data)) < 0.9)
        cases = {"right": (module, data), "right, less a tenth": (module, most)}
        for turn, (mix_up, mix) in enumerate(MIX_UPS.items(), seed):
            cases[mix_up] = mix(module, data, ("user", "item")[turn % 2], random)
        # The penalty leaves a few with biases alone, and those are refused with any data.
        if not is_refused(module, data, loss=recipe.loss, check_data=False):
            for case, given in cases.items():
                refused[case].append(is_refused(*given, loss=recipe.loss))
    for case, each in refused.items():
        target, met = ("", True) if case in MIX_UPS else ("none", not any(each))
        report(Row(f"data check, {name}, {case}: refused", f"{sum(each)} of {len(each)}", target, met))
