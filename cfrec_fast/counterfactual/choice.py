"""Which counterfactual answers each claim about each kind of model. A new kind registers itself here."""

from functools import singledispatch

from cfrec_fast.counterfactual.additive import Additive, RankTwoRefit
from cfrec_fast.counterfactual.base import Counterfactual
from cfrec_fast.counterfactual.graph import Propagation
from cfrec_fast.counterfactual.rescoring import Rescoring
from cfrec_fast.counterfactual.vector.expected import ExpectedRefit
from cfrec_fast.counterfactual.vector.posterior import PosteriorRefit
from cfrec_fast.counterfactual.vector.refit import VectorRefit
from cfrec_fast.counterfactual.vector.tangent import TangentRefit
from cfrec_fast.counterfactual.vector.unsettled import UnsettledRefit
from cfrec_fast.models.base import Model
from cfrec_fast.models.factor.base import FactorModel
from cfrec_fast.models.factor.fm import FM
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.models.graph.lightgcn import LightGCN
from cfrec_fast.models.history.additive import AdditiveModel
from cfrec_fast.models.history.ease import EASE
from cfrec_fast.models.users import UserBatch


@singledispatch
def retrained(model: Model, everyone: UserBatch) -> Counterfactual | None:
    """None for a model that cannot say what retraining would give."""
    return None


@singledispatch
def rescored(model: Model, everyone: UserBatch) -> Counterfactual:
    return Rescoring(model, everyone)


@retrained.register
def _(model: FactorModel, everyone: VectorBatch) -> Counterfactual:
    if model.training():
        return ExpectedRefit(model, everyone)
    is_unsettled = everyone.scorer.is_dot_product and not model.converged
    return (UnsettledRefit if is_unsettled else _plain_refit(everyone))(model, everyone)


@rescored.register
def _(model: FactorModel, everyone: VectorBatch) -> Counterfactual:
    return _plain_refit(everyone)(model, everyone, "rescored")


def _plain_refit(everyone: VectorBatch) -> type[VectorRefit]:
    return VectorRefit if everyone.scorer.is_native else TangentRefit


retrained.register(FM, PosteriorRefit)
rescored.register(FM, lambda model, everyone: PosteriorRefit(model, everyone, "rescored"))
retrained.register(EASE, RankTwoRefit)
rescored.register(AdditiveModel, Additive)
rescored.register(LightGCN, Propagation)
