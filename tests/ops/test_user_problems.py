"""Every option of the user problem, against its objective written out in float64."""

from dataclasses import replace

import pytest
import torch

from cfrec_fast.counterfactual.vector.influence import solve_influence
from cfrec_fast.models.factor.scorer import dot_schedules
from cfrec_fast.ops.head import Head, pad
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.refit import Refit
from cfrec_fast.ops.spans import Spans

ITEMS, SIZE, LENGTHS = 60, 8, [9, 21]
OPTIONS = {
    "confidence": {"precision": True},
    "share and damping": {"penalty_share": 0.2, "damping": 1.5},
    "logistic": {"logistic": True, "per": 3, "damping": 0.5},
    "pairwise": {"logistic": True, "per": 4, "against": True, "penalty_share": 0.05},
}


class Case:
    def __init__(self, options, device):
        generator = torch.Generator().manual_seed(0)
        count = sum(LENGTHS) * options.get("per", 1)
        features, bias, vectors = (
            scale * torch.randn(shape, generator=generator)
            for scale, shape in ((0.6, (ITEMS, SIZE)), (0.1, ITEMS), (0.15, (len(LENGTHS), SIZE)))
        )
        rows, against = torch.randint(ITEMS, (2, count), generator=generator, dtype=torch.int32)
        curvature = 2 * torch.rand(count, generator=generator)
        target = curvature * torch.rand(count, generator=generator).round()
        tensors = {"rows": rows, "target": target, "curvature": curvature}
        if options.get("against"):
            tensors["against"] = against
        if options.get("precision"):
            tensors["precision"] = pad(features.T @ features / 8, 4, 32)
            curvature[::3], curvature[1] = 0.0, -0.5  # confidences of 1 and of less
        self.loss = Loss(penalty=1.0, **options | tensors)
        self.features, self.bias, self.vectors = features.double(), bias.double(), vectors.double()
        self.problems = Problems(
            vectors.to(device),
            Spans.packed(torch.tensor(LENGTHS, device=device)),
            Head.dot(features.to(device), bias.to(device)),
            replace(self.loss, **{name: tensor.to(device) for name, tensor in tensors.items()}),
        )

    def objective(self, user, vector, removed=()):
        """Half of it, and without the damping."""
        loss, scores = self.loss, self.features @ vector + self.bias
        kept = torch.tensor([sum(LENGTHS[:user]) + j for j in range(LENGTHS[user]) if j not in removed])
        own = (kept[:, None] * loss.per + torch.arange(loss.per)).flatten()
        score = scores[loss.rows[own]] - (0 if loss.against is None else scores[loss.against[own]])
        convex = torch.nn.functional.softplus(score) if loss.logistic else score**2 / 2
        prior = (loss.penalty + loss.penalty_share * len(kept)) * vector @ vector
        if loss.precision is not None:
            prior = prior + vector @ loss.precision[:, :SIZE].double() @ vector
        return (loss.curvature[own] * convex - loss.target[own] * score).sum() + prior / 2

    def gradient(self, user, vector, removed=()):
        return torch.autograd.functional.jacobian(lambda at: self.objective(user, at, removed), vector)

    def system(self, user, vector, removed=()):
        hessian = torch.autograd.functional.hessian(lambda at: self.objective(user, at, removed), vector)
        return hessian + self.loss.damping * torch.eye(SIZE)

    def refit(self, user, removed, anchored):
        start = vector = self.vectors[user]
        anchor = self.gradient(user, start) * anchored
        for _ in range(5):
            gradient = self.gradient(user, vector, removed) - anchor + self.loss.damping * (vector - start)
            vector = vector - torch.linalg.solve(self.system(user, vector, removed), gradient)
        return vector


@pytest.fixture(params=OPTIONS)
def case(request, backend):
    return Case(OPTIONS[request.param], backend)


def close(ours, expected, tolerance=1e-4):
    torch.testing.assert_close(ours.cpu().double(), expected, atol=tolerance, rtol=0)


def test_newton_step(case):
    for user, (moved, start) in enumerate(zip(case.problems.newton_step(), case.vectors, strict=True)):
        close(moved, start - torch.linalg.solve(case.system(user, start), case.gradient(user, start)))


def test_influence(case):
    device, vector = case.problems.device, case.vectors[0]
    first = torch.tensor([0], device=device)
    items = torch.tensor([[3, 4]], dtype=torch.int32, device=device)
    influence = solve_influence(case.problems[first], items, case.problems.loss.penalty_share)
    pulls = torch.stack([case.gradient(0, vector, [j]) - case.gradient(0, vector) for j in range(LENGTHS[0])])
    close(influence.view(2, -1), case.features[3:5] @ torch.linalg.solve(case.system(0, vector), pulls.T))


@pytest.mark.parametrize("anchored", [False, True])
def test_refit_without_some(case, anchored):
    absent = torch.zeros(sum(LENGTHS), dtype=torch.bool, device=case.problems.device)
    absent[[2, 5, LENGTHS[0] + 7]] = True
    moved = Refit(dot_schedules(case.problems), anchored=anchored).vectors(case.problems, absent)
    for user, removed in enumerate(([2, 5], [7])):
        close(moved[user], case.refit(user, removed, anchored), 5e-3)  # after a fixed number of steps


def test_search_reports_the_true_lead(case):
    pool = (case.vectors @ case.features.T + case.bias).topk(12).indices
    answers, *_ = Refit(dot_schedules(case.problems), anchored=True).search(
        case.problems,
        pool=pool.int().to(case.problems.device),
        k=5,
        max_size=10,
        margins=torch.tensor([0.002, 0.0, 0.0], device=case.problems.device).repeat(len(case.problems), 1),
        removable=None,
        subject=None,
        temperature=0.03,
        overshoot=0.0,
    )
    assert (answers.size > 0).all()
    for user, removed in enumerate(answers.sets.entries()[1].split(answers.size.tolist())):
        best = (case.features @ case.refit(user, removed.tolist(), True) + case.bias)[pool[user]].topk(2)
        assert best.indices[0] == int(answers.slot[user]) > 0
        close(answers.lead[user], best.values[0] - best.values[1], 3e-3)
