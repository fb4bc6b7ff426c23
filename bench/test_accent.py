"""ACCENT on the CPU: against the original implementation, the oracle and batched PyTorch."""

import pytest

import cfrec_fast as cf
from cfrec_fast.ops import native
from measure import FAST_LEVELS, Row, at_least, share_explained, speedup
from oracle_cases import SHAPES, answers_of, influence_error
from oracle_reference import original_answers, reference_model
from peers import pytorch_accent, same_as_pytorch
from workloads import trained


def test_original_answers(report):
    originals = original_answers()
    explainer = cf.Explainer(reference_model("ncf-published"), "accent", device="cpu")
    answers = answers_of(explainer.explain([original["user"] for original in originals]))
    same = sum(
        answer == (original["top"][0], original["removed"], original["replacement"])
        for answer, original in zip(answers, originals, strict=True)
    )
    report(Row("accent, ncf-published: the original's sets and replacements", str(same), "10", same == 10))


@pytest.mark.parametrize("level", native.simd_levels())
def test_error(level, report):
    with native.use_simd(level):
        error = max(influence_error(s, scope, "cpu") for s in SHAPES for scope in ("pair", "user"))
    report(Row(f"influence, random shapes, {level}: relative error", f"{error:.1e}", "≤ 1e-4", error <= 1e-4))


@pytest.mark.parametrize(
    ("kind", "name"), [("NCF", "ml-100k"), ("NCF", "ml-1m"), ("ncf-converged", "ml-100k-accent")]
)
@pytest.mark.parametrize("level", FAST_LEVELS)
def test_speed(kind, name, level, ours, report):
    """The peer keeps the processor's best instructions."""
    model = trained(kind, name)
    with native.use_simd(level):
        seconds, why = ours(lambda: cf.Explainer(model, "accent", device="cpu").explain(), rounds=7)
    peer = pytorch_accent(model, rounds=7)
    check = f"accent, {kind}, {name}, {level}"
    report(speedup(f"{check}: all users, against PyTorch", seconds, peer.seconds, 10, share_explained(why)))
    report(
        at_least(f"{check}: the same sets as PyTorch", same_as_pytorch(why, model.data, peer.result), 0.99)
    )
