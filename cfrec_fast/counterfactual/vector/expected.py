"""Refit for trainers with sampled negatives: the kernel searches on the moves of expected_loss.py."""

from functools import cached_property

import torch

from cfrec_fast import tuning
from cfrec_fast.counterfactual.vector.correction import Corrector
from cfrec_fast.counterfactual.vector.expected_loss import Expansion, ExpectedLoss
from cfrec_fast.counterfactual.vector.unsettled import Guide, UnsettledRefit
from cfrec_fast.models.calibration import Correction
from cfrec_fast.models.factor.scorer import dot_schedules
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.head import Head
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.refit import Refit
from cfrec_fast.ops.spans import Lists, Spans


class ExpectedRefit(UnsettledRefit):
    """For any head."""

    @property
    def correction(self) -> Correction:
        return super().correction or Correction()

    def corrector(self) -> Corrector:
        return Corrector(self.everyone, averages=self.scorer.is_dot_product, needs_drift=False)

    @cached_property
    def loss(self) -> ExpectedLoss:
        training = self.model.training()
        assert training is not None
        return ExpectedLoss(training, Rows.of(self.model.data, self.everyone.device).by_user)

    def expand(self, users: VectorBatch) -> Expansion:
        return self.loss.expand(users.problems, users.top(tuning.HARD_NEGATIVES)[0])

    def without(self, users: VectorBatch, sets: Lists) -> VectorBatch:
        moves = self.expand(users).moves[sets.within(Spans.packed(users.spans.length))]
        return users.at(users.problems.vectors + sets.spans.sums(moves))

    def guide(self, users: VectorBatch) -> Guide:
        """Under the penalty 1, a row of slope 1 and no curvature moves the vector by its features when it
        leaves."""
        (moves, drift), spans = self.expand(users), Spans.packed(users.spans.length)
        zeros, rows = moves.new_zeros(len(moves)), torch.arange(len(moves), device=moves.device)
        loss = Loss(rows.int(), target=zeros - 1, penalty=1.0, curvature=zeros)
        problems = Problems(torch.zeros_like(drift), spans, Head.dot(moves, zeros), loss)
        trains_on = self.model.protocol == "warm"
        return Guide(problems, Refit(dot_schedules(problems), anchored=True), drift if trains_on else None)
