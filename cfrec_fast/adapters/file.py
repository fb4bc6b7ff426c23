"""Opening any model file, also that of a wrapped model, whose library need not be installed."""

import os

from cfrec_fast.adapters.implicit import ImplicitALS, ImplicitBPR
from cfrec_fast.adapters.recbole import RecBoleBPR, RecBoleNeuMF
from cfrec_fast.adapters.surprise import SurpriseSVD
from cfrec_fast.models import file
from cfrec_fast.models.base import Model
from cfrec_fast.models.graph.lightgcn import LightGCN
from cfrec_fast.models.history.item_item import ItemItem

WRAPPED: tuple[type[Model], ...] = (
    ImplicitALS,
    ImplicitBPR,
    SurpriseSVD,
    RecBoleBPR,
    RecBoleNeuMF,
    ItemItem,
    LightGCN,
)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a file that `model.save` wrote."""
    return file.load(path, {model.kind: model for model in WRAPPED} | file.MODELS)
