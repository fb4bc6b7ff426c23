"""Counterfactual explanations for recommenders."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

from cfrec_fast import hooks

if TYPE_CHECKING:
    from cfrec_fast.adapters.file import load as load
    from cfrec_fast.adapters.wrap import wrap as wrap
    from cfrec_fast.batch.folder import explain_to as explain_to
    from cfrec_fast.batch.folder import reasons_to as reasons_to
    from cfrec_fast.batch.shards import explain_in_shards as explain_in_shards
    from cfrec_fast.batch.shards import reasons_in_shards as reasons_in_shards
    from cfrec_fast.data import datasets as datasets
    from cfrec_fast.data.generator import generate as generate
    from cfrec_fast.data.interactions import Interactions as Interactions
    from cfrec_fast.data.readers.features import read_item_features as read_item_features
    from cfrec_fast.data.readers.features import read_user_features as read_user_features
    from cfrec_fast.data.readers.interactions import read_interactions as read_interactions
    from cfrec_fast.data.splits import random_split as random_split
    from cfrec_fast.data.splits import temporal_split as temporal_split
    from cfrec_fast.errors import CfrecError as CfrecError
    from cfrec_fast.evaluate.accuracy import accuracy as accuracy
    from cfrec_fast.evaluate.calibrate import calibrate as calibrate
    from cfrec_fast.evaluate.comparison import compare as compare
    from cfrec_fast.evaluate.comparison import random_sets as random_sets
    from cfrec_fast.evaluate.fidelity import fidelity as fidelity
    from cfrec_fast.evaluate.verify import verify as verify
    from cfrec_fast.explain.explainer import Explainer as Explainer
    from cfrec_fast.models.factor.fm import FM as FM
    from cfrec_fast.models.factor.implicit_mf import ImplicitMF as ImplicitMF
    from cfrec_fast.models.factor.mf import MF as MF
    from cfrec_fast.models.factor.ncf import NCF as NCF
    from cfrec_fast.models.graph.lightgcn import LightGCN as LightGCN
    from cfrec_fast.models.history.ease import EASE as EASE
    from cfrec_fast.models.history.item_item import ItemItem as ItemItem
    from cfrec_fast.report.page import write_report as write_report
    from cfrec_fast.results.explanations import Explanation as Explanation
    from cfrec_fast.results.explanations import Explanations as Explanations
    from cfrec_fast.results.reading import read_explanations as read_explanations
    from cfrec_fast.results.reading import read_reasons as read_reasons
    from cfrec_fast.results.reasons import Reason as Reason
    from cfrec_fast.results.reasons import Reasons as Reasons

__version__ = "0.1.0"

# Python started in a clone imports this folder, and the compiled modules lie in the installed copy.
__path__ = extend_path(__path__, __name__)

# Names load on first use, so that `cfrec --help` does not import torch.
_HOMES = {
    "CfrecError": "errors",
    "EASE": "models.history.ease",
    "Explainer": "explain.explainer",
    "Explanation": "results.explanations",
    "Explanations": "results.explanations",
    "FM": "models.factor.fm",
    "ImplicitMF": "models.factor.implicit_mf",
    "Interactions": "data.interactions",
    "ItemItem": "models.history.item_item",
    "LightGCN": "models.graph.lightgcn",
    "MF": "models.factor.mf",
    "NCF": "models.factor.ncf",
    "Reason": "results.reasons",
    "Reasons": "results.reasons",
    "accuracy": "evaluate.accuracy",
    "calibrate": "evaluate.calibrate",
    "compare": "evaluate.comparison",
    "explain_in_shards": "batch.shards",
    "explain_to": "batch.folder",
    "fidelity": "evaluate.fidelity",
    "generate": "data.generator",
    "load": "adapters.file",
    "random_sets": "evaluate.comparison",
    "random_split": "data.splits",
    "read_explanations": "results.reading",
    "read_interactions": "data.readers.interactions",
    "read_item_features": "data.readers.features",
    "read_reasons": "results.reading",
    "read_user_features": "data.readers.features",
    "reasons_in_shards": "batch.shards",
    "reasons_to": "batch.folder",
    "temporal_split": "data.splits",
    "verify": "evaluate.verify",
    "wrap": "adapters.wrap",
    "write_report": "report.page",
}
_NAMES = sorted([*_HOMES, "datasets"])


def _load(name: str) -> Any:
    if name == "datasets":
        return import_module(f"{__name__}.data.datasets")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return _NAMES


def _calibrate_unasked(model: Any, device: Any) -> None:
    import_module(f"{__name__}.evaluate.calibrate").calibrate_unasked(model, device)


hooks.after_training.append(_calibrate_unasked)

if not TYPE_CHECKING:  # A type checker would take any misspelt name for granted.
    __all__, __getattr__ = _NAMES, _load
