import re
from functools import cache

import numpy as np
import pytest

import cfrec_fast as cf
from adapters.mixing import MIX_UPS, Recipe, trained
from cfrec_fast.errors import InputError

DATA = cf.generate(400, 250, 14_000, seed=5).compact()
RECIPES = {
    "brief": Recipe("mse", 8, steps=25),
    "low rank": Recipe("bpr", 2, steps=150),
    "strong penalty": Recipe("bce", 8, steps=150, decay=2),
}


@cache
def module(name):
    return trained(DATA, RECIPES[name])


def refusal(name, mix_up, side):
    with pytest.raises(InputError, match="item_rows=") as caught:
        cf.wrap(*MIX_UPS[mix_up](module(name), DATA, side, np.random.default_rng(0)), loss=RECIPES[name].loss)
    return str(caught.value)


@pytest.mark.parametrize("name", RECIPES)
def test_weak_models_pass_with_their_data_alone(name):
    assert cf.wrap(module(name), DATA, loss=RECIPES[name].loss).data is DATA
    assert "rows of other items" in refusal(name, "a fifth at random", "item")
    assert "filtered out" in refusal(name, "one filtered out", "item")


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize(
    ("mix_up", "cause"),
    [
        ("sorted as text", "sorted as text"),
        ("first appearance", "in the order of their first appearance"),
        ("by frequency", "in the order of their frequency"),
    ],
)
def test_another_order_is_named(mix_up, cause, side):
    assert f"better with its {side}s {cause}" in refusal("brief", mix_up, side)


def test_text_ids_in_the_order_of_their_numbers():
    users = [f"u{user}" for user in DATA.user_ids]
    data = cf.Interactions.from_arrays(np.take(users, DATA.users), DATA.items, DATA.values)
    with pytest.raises(InputError, match="users sorted as numbers"):
        cf.wrap(module("brief"), data)
    right = cf.wrap(module("brief"), DATA).recommend(DATA.user_ids[20], 3).items
    assert (
        cf.wrap(module("brief"), data, user_rows=users).recommend(users[20], 3).items.tolist()
        == DATA.item_rows(right).tolist()
    )


def test_the_shifted_stretch_is_located():
    ends = re.search(r"users from about (\d+) to (\d+)", refusal("brief", "one filtered out", "user"))
    assert [int(end) - 10**6 for end in ends.groups()] == pytest.approx([301, 399], abs=25)


def test_a_model_of_part_of_the_interactions_passes():
    seen = DATA.select(np.random.default_rng(0).random(len(DATA)) < 0.8)
    assert cf.wrap(trained(seen, Recipe("mse", 8, steps=150)), DATA).data is DATA
