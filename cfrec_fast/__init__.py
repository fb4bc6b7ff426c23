"""Counterfactual explanations for recommenders."""

from importlib import import_module
from pkgutil import extend_path
from typing import Any

__version__ = "0.1.0"

# Python started in a clone imports this folder, and the compiled modules lie in the installed copy.
__path__ = extend_path(__path__, __name__)

# Names load on first use, so that `cfrec --help` does not import torch.
_HOMES = {
    "CfrecError": "errors",
    "Explainer": "explain.explainer",
    "Explanation": "explain.results",
    "Explanations": "explain.results",
    "FM": "models.fm",
    "ImplicitMF": "models.implicit_mf",
    "Interactions": "data.interactions",
    "MF": "models.mf",
    "NCF": "models.ncf",
    "explain_in_shards": "batch.shards",
    "explain_to": "batch.folder",
    "accuracy": "evaluate.accuracy",
    "compare": "evaluate.comparison",
    "generate": "data.generator",
    "load": "adapters.file",
    "random_sets": "evaluate.comparison",
    "random_split": "data.splits",
    "read_explanations": "explain.files",
    "read_interactions": "data.reader",
    "read_item_features": "data.features",
    "read_user_features": "data.features",
    "temporal_split": "data.splits",
    "verify": "evaluate.verify",
    "wrap": "adapters.wrap",
    "write_report": "report.page",
}
__all__ = sorted([*_HOMES, "datasets"])


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module(f"{__name__}.data.datasets")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
