"""LightGCN of the library RecBole. A repeated pair is one edge, and all layers weigh alike.

RecBole adds 1e-7 to each degree. That changes an edge by less than float32 resolves, and is left out.
"""

from typing import Any

from cfrec_fast.adapters.recbole_data import matrix_data, scoring_alike
from cfrec_fast.models.base import Model
from cfrec_fast.models.graph.lightgcn import LightGCN


def wrap_lightgcn(model: Any, data: Any) -> Model:
    source = matrix_data(model, data)
    tables = {side: getattr(model, f"{side}_embedding").weight[rows] for side, rows in source.inner.items()}
    return scoring_alike(LightGCN.from_weights(source.data, tables, model.n_layers), model, source)
