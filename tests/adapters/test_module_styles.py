from functools import cache, partial

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from adapters.styles import STYLES, OneTable, Plain, Trial
from adapters.test_wrap_module import runs_natively
from adapters.wrapped_checks import answers
from cfrec_fast.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script_method`")  # from torch.compile

DATA = cf.generate(150, 100, 4_500).compact()
USERS = DATA.user_ids[:20]


@cache
def trial(name):
    return Trial(STYLES[name], DATA, steps=60)


@pytest.mark.parametrize("name", [name for name, style in STYLES.items() if not style.refusal])
def test_explained_rightly(name):
    own, wrapped = trial(name), trial(name).wrap()
    assert runs_natively(wrapped) == own.style.native
    why = cf.Explainer(wrapped).explain(USERS)
    assert [one.item for one in why] == [own.first(own.module, user) for user in USERS]
    found = [one for one in why if one.removed]
    assert len(found) >= 5
    assert own.share_that_holds(found[:10], group=5) >= 0.7


@pytest.mark.parametrize("name", [name for name, style in STYLES.items() if style.refusal])
def test_refused_with_the_cause(name):
    with pytest.raises(InputError, match=STYLES[name].refusal):
        trial(name).wrap()


def test_a_summed_loss_has_its_own_penalty():
    assert trial("summed loss").wrap().penalty == pytest.approx(trial("plain").wrap().penalty)


def test_max_norm_holds_for_vectors_that_are_too_long():
    module = Plain(DATA, max_norm=0.1)
    wrapped = cf.wrap(module, DATA, check_data=False)
    longer = {name: 3 * tensor for name, tensor in wrapped.weights.items()}
    module.load_state_dict(longer)
    pairs = torch.arange(50), torch.arange(50)
    ours = wrapped.scorer(torch.device("cpu"), longer).users.pair_scores(*pairs)
    torch.testing.assert_close(ours, module(*pairs).detach())


def test_text_ids_in_the_order_of_factorize():
    own, pandas = trial("other order, stated"), pytest.importorskip("pandas")
    frame = DATA.to_arrow().to_pandas().astype({"user": str, "item": str})
    users = pandas.Series(own.users.numpy(), DATA.user_ids.astype(str))
    items = pandas.factorize(DATA.item_ids[own.items.argsort()].astype(str).astype(object))[1]
    wrapped = cf.wrap(own.module, frame, user_rows=users, item_rows=items)
    assert int(wrapped.recommend("3", 1).items[0]) == own.first(own.module, 3)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (DATA.item_ids[1:], "names 1 0 times"),
        ([1, *DATA.item_ids], "names 1 2 times"),
        (dict.fromkeys(DATA.item_ids, 0), "a row of its own"),
        ({item: item + 0.5 for item in DATA.item_ids}, "whole number"),
        ({item: item for item in DATA.item_ids}, "too few rows"),
        (set(DATA.item_ids), "must map IDs to rows"),
    ],
)
def test_bad_maps(rows, cause):
    with pytest.raises(InputError, match=cause):
        cf.wrap(trial("plain").module, DATA, item_rows=rows)


def test_without_evidence_rows_are_not_guessed():
    with pytest.raises(InputError, match=r"share rows of 'nodes\.weight'"):
        cf.wrap(OneTable(DATA), DATA, check_data=False)
    text = DATA.to_arrow().to_pandas().assign(user=lambda frame: "u" + frame.user.astype(str))
    with pytest.raises(InputError, match="user_rows="):
        cf.wrap(Plain(DATA, spare=7), text, check_data=False)


def test_a_bias_is_no_user_vector():
    with pytest.raises(InputError, match="do not change the order"):
        cf.wrap(trial("plain").module, DATA, user_tables="user_bias")


def test_retrain_may_compile():
    own = trial("torch.compile")
    wrapped = cf.wrap(torch.compile(own.module), DATA, retrain=lambda module, _: torch.compile(module))
    assert cf.verify(wrapped, cf.Explainer(wrapped).explain(USERS[:2])).placebo == 0


@pytest.mark.parametrize("name", ["plain", "tanh tower"])
def test_the_callers_precision_does_not_reach_the_module(name, request):
    expected = answers(cf.Explainer(trial(name).wrap()).explain(USERS))
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    seen = set()

    def score(module, users, items):
        seen.add((matmul.fp32_precision, torch.is_autocast_enabled("cpu")))
        return module(users, items)

    with torch.autocast("cpu"):
        wrapped = cf.wrap(trial(name).module, DATA, weight_decay=STYLES[name].decay(DATA), score=score)
        assert answers(cf.Explainer(wrapped).explain(USERS)) == expected
    assert seen == {("ieee", False)}
    assert matmul.fp32_precision == "tf32"


def test_a_module_with_nan():
    module = Plain(DATA)
    module.item.weight.data[:] = np.nan
    with pytest.raises(InputError, match="NaN"):
        cf.wrap(module, DATA)
