"""`verify`: its speed, and that its verdicts depend neither on its shortcuts nor on its trainer."""

import pytest

import cfrec_fast as cf
from baselines.training import WARM_STEPS
from measure import at_least, at_most, speedup, timed
from peers import pytorch_verdicts
from workloads import some_users, trained

MODELS = [("MF", "ml-100k"), ("NCF", "ml-100k"), ("ncf-converged", "ml-100k-accent")]


def with_sets(model, count):
    """Refit's explanations for a sample of the users who have one."""
    why = cf.Explainer(model, device="cpu").explain(some_users(model.data, 2 * count))
    return why[why.sizes > 0][: len(why) // 2]


def test_groups(report):
    model = trained("MF", "ml-100k")
    why = with_sets(model, 300)
    alone, grouped = (cf.verify(model, why, group=group, device="cpu").holds for group in (1, 10))
    report(
        at_least("verify, MF, ml-100k: the same verdicts in groups of 10", (alone == grouped).mean(), 0.97)
    )


@pytest.mark.parametrize(("kind", "name"), MODELS)
def test_doubled_steps(kind, name, report):
    model = trained(kind, name)
    why = with_sets(model, 300)
    doubled = 2 * WARM_STEPS["MF" if kind == "MF" else "NCF"]
    usual, longer = (
        cf.verify(model, why, steps=steps, group=10, device="cpu").holds for steps in (None, doubled)
    )
    report(
        at_most(
            f"verify, {kind}, {name}: verdicts changed by twice the steps, in groups of 10",
            (usual != longer).mean(),
            0.03,
        )
    )


@pytest.mark.parametrize(("kind", "name"), MODELS[:2])
def test_against_pytorch(kind, name, ours, report):
    model = trained(kind, name)
    why = with_sets(model, 100)
    seconds, verification = ours(lambda: cf.verify(model, why, device="cpu"), rounds=1)
    peer = timed(lambda: pytorch_verdicts(model, why), rounds=1)
    check = f"verify, {len(why)} {kind} explanations, {name}"
    report(
        at_least(f"{check}: the same verdicts as PyTorch", (verification.holds == peer.result).mean(), 0.95)
    )
    if kind == "NCF":
        report(speedup(f"{check}: against PyTorch", seconds, peer.seconds, 10))
