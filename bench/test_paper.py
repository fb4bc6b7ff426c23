"""The paper's own protocol, and influence over all parameters."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.counterfactual.vector.full_influence import full_system
from measure import Row, speedup
from oracle_cases import random_model
from oracle_full import FULL_SHAPES, full_error
from oracle_reference import reference_model
from workloads import some_users, trained

PAPERS_ESP = 0.54


def test_published_protocol(report):
    model = reference_model("ncf-published")
    why = cf.Explainer(model, "accent").explain(some_users(model.data, 100))
    result = cf.verify(model, why, protocol="published", group=10)
    ours = f"{result.esp_pairwise:.0%} (strict {result.esp:.0%}, placebo {result.placebo:.0%})"
    met = abs(result.esp_pairwise - PAPERS_ESP) <= 0.1
    report(
        Row(
            "accent, ncf-published, published: pairwise ESP",
            ours,
            "54% ± 10",
            met,
            explained=result.explained,
        )
    )


def test_scratch_protocol(report):
    """No target: these are the figures to read beside those of `warm`."""
    model = trained("NCF", "ml-100k")
    why = cf.Explainer(model).explain(some_users(model.data, 100))
    for protocol in ("warm", "scratch"):
        result = cf.verify(model, why, protocol=protocol, group=10)
        ours = f"{result.esp:.0%} (pairwise {result.esp_pairwise:.0%}, placebo {result.placebo:.0%})"
        report(
            Row(
                f"refit, NCF, ml-100k, {protocol} in groups of 10: ESP",
                ours,
                "",
                True,
                explained=result.explained,
            )
        )


def test_full_error(report):
    error = max(full_error(random_model(shape), "cpu") for shape in FULL_SHAPES)
    report(
        Row(
            "full, small models, against a dense solve: relative error",
            f"{error:.1e}",
            "≤ 1e-3",
            error <= 1e-3,
        )
    )


def test_full_speed(ours, report, tmp_path):
    """One user's top five. Ours is timed with its setup, and sets the residual that pyDVL's CG must reach."""
    if not (python := os.environ.get("CFREC_PYDVL_PYTHON")):
        pytest.skip("set CFREC_PYDVL_PYTHON to the python of an environment with pydvl[influence]")
    model = reference_model("ncf-converged")
    data = model.data
    items = torch.from_numpy(data.item_rows(model.recommend(data.user_ids[0], 5).items))

    def solve():
        system = full_system(model, torch.device("cpu"))
        right = system.gradients(items * 0, items)
        return system, right, system.solve(right, tolerance=1e-3, most_steps=2000).solution

    seconds, (system, right, solution) = ours(solve)
    residual = float(((system.multiply(solution)[0] - right).norm(dim=1) / right.norm(dim=1))[0, :5].max())
    problem = {
        "weights": model.weights,
        "pairs": torch.stack([torch.tensor(data.users), torch.tensor(data.items)], 1).long(),
        "asked": torch.stack([items * 0, items], 1),
        "damping": model.weight_decay,  # this model's one decay, on the mean loss
        "residual": residual,
        "most_steps": 250,  # a minute; if pyDVL is not there by then, the ratio is a lower bound
    }
    files = tmp_path / "problem.pt", tmp_path / "result.pt"
    torch.save(problem, files[0])
    subprocess.run([python, Path(__file__).parent / "baselines" / "pydvl_solve.py", *files], check=True)
    peer = torch.load(files[1])
    check = f"full, ncf-converged, 5 items to residual {residual:.1e}, against pyDVL ({peer['residual']:.1e})"
    report(speedup(check, seconds, peer["seconds"], 50))
