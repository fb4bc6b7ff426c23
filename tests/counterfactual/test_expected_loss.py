"""The moves of the expected loss, against the loss over all pairs written out in float64."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.autograd.functional import hessian, jacobian
from torch.nn.functional import softplus

import cfrec_fast as cf
from cfrec_fast import tuning
from cfrec_fast.counterfactual.goal import Goal
from cfrec_fast.counterfactual.vector.expected import ExpectedRefit
from cfrec_fast.counterfactual.vector.expected_loss import ExpectedLoss
from cfrec_fast.explain.loop import grow_and_prune
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor.sampling import Training
from cfrec_fast.models.factor.scorer import Scorer
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.models.rows import Rows
from cfrec_fast.models.users import ALL_ITEMS
from cfrec_fast.ops.head import Head
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.status import Status

SIZE = 8
TRAININGS = {
    "pairwise": {"pairwise": True, "decay": 0.3, "adam_restraint": 1.0, "repeats": True},
    "pairwise, skipping": {"pairwise": True, "redraws": False, "decay_share": 0.02, "restraint": 1.0},
    "pointwise": {"pairwise": False, "ratio": 3, "restraint": 2.0},
}


class Case:
    def __init__(self, options, device, items=90):
        generator = torch.Generator().manual_seed(0)
        self.data = data = cf.generate(30, items, 900)
        features, bias, vectors = (
            0.5 * torch.randn(shape, generator=generator)
            for shape in ((data.n_items, SIZE), data.n_items, (data.n_users, SIZE))
        )
        self.features, self.bias, self.vectors = features.double(), bias.double(), vectors.double()
        self.training = Training(chances=1 + torch.rand(data.n_items, generator=generator), **options)
        side, head = Rows.of(data, device).by_user, Head.dot(features.to(device), bias.to(device))
        self.problems = Problems(vectors.to(device), side.spans, head, Loss(side.others, side.values, 0.0))
        self.users, self.loss = (
            VectorBatch.of(data, self.problems, Scorer(self.problems), None),
            ExpectedLoss(self.training, side),
        )

    def objective(self, user, vector, present, drawn):
        """Of the history, `present` weighs the positives, and `drawn` the chances of being a negative."""
        training, own = self.training, slice(*self.data.offsets[user : user + 2])
        history, scores = torch.tensor(self.data.items[own]).long(), self.features @ vector + self.bias
        counts = present * (torch.tensor(self.data.values[own]) if training.repeats else 1)
        chances = training.chances * torch.ones_like(scores).scatter(0, history, drawn)
        chances = chances / (chances if training.redraws else training.chances).sum()
        if training.pairwise:
            loss = counts @ softplus(scores - scores[history, None]) @ chances
        else:
            loss = counts @ (softplus(-scores[history]) + training.ratio * chances @ softplus(scores))
        return loss + (training.decay + training.decay_share * present.sum()) * vector @ vector / 2

    def expected(self, user):
        training, vector = self.training, self.vectors[user]
        removed = torch.zeros(int(self.problems.spans.length[user]), dtype=torch.float64)

        def objective(vector, removed=removed):
            return self.objective(user, vector, 1 - removed, removed)

        system, decay = hessian(objective, vector), training.decay + training.decay_share * len(removed)
        system += (training.restraint + training.adam_restraint * (system.diag() - decay).sqrt()).diag()
        step = -tuning.SAMPLING_GAIN * system.inverse()
        return hessian(objective, (vector, removed))[1][0] @ step, jacobian(objective, vector) @ step


@pytest.mark.parametrize("training", TRAININGS)
@pytest.mark.parametrize(("items", "tolerance"), [(90, 1e-4), (1_000, 0.2)], ids=["whole", "sampled"])
def test_moves_and_drift(training, items, tolerance, device):
    case = Case(TRAININGS[training], torch.device(device), items)
    users = [7, 0, int(np.diff(case.data.offsets).argmax())]
    batch = case.users[torch.tensor(users, device=device)]
    ours = case.loss.expand(batch.problems, batch.top(tuning.HARD_NEGATIVES)[0])
    moves, drift = zip(*map(case.expected, users), strict=True)
    for found, expected in zip(ours, (torch.cat(moves), torch.stack(drift)), strict=True):
        assert (found.cpu() - expected).norm() < tolerance * expected.norm()


def test_a_found_set_also_wins_after_the_drift(device):
    case = Case(TRAININGS["pointwise"], torch.device(device))
    model = SimpleNamespace(
        data=case.data,
        calibration=Calibration(0.01, 1e-9, 1e-9, 0, 0, (1.0,) * 11),
        protocol="warm",
        states_items=False,
        training=lambda: case.training,
    )
    users, refit = case.users, ExpectedRefit(model, case.users)
    pool, removable = users.top(48)[0], users.items % 5 > 0
    goal = Goal(users, ALL_ITEMS, removable, pool, k=5, max_size=20, caution=1.0)
    answers, _, after, *_ = grow_and_prune(goal, refit.proposer(goal))
    assert removable[answers.sets.within(users.spans)].all()
    moved = after.problems.vectors
    torch.testing.assert_close(moved, refit.without(users, answers.sets).problems.vectors)

    replacement = pool.gather(1, answers.slot.long()[:, None])
    found, weak = (answers.status == status for status in (Status.found, Status.weak))
    wins, wins_after_drift = (
        (users.at(vectors).top(1)[0] == replacement)[:, 0]
        for vectors in (moved, moved + refit.expand(users).drift)
    )
    assert found.sum() >= 5 and wins[found | weak].all() and wins_after_drift[found].all()
    assert not wins_after_drift[weak].all()
