"""Opening a model file as the kind of model that it holds."""

import os
from typing import Any

from cfrec_fast.data.interactions import Interactions
from cfrec_fast.errors import InputError, ModelFileError
from cfrec_fast.models import storage
from cfrec_fast.models.base import Model
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor.fm import FM
from cfrec_fast.models.factor.implicit_mf import ImplicitMF
from cfrec_fast.models.factor.mf import MF
from cfrec_fast.models.factor.ncf import NCF
from cfrec_fast.models.history.ease import EASE

MODELS: dict[str, type[Model]] = {model.kind: model for model in (MF, ImplicitMF, NCF, FM, EASE)}


def load(path: str | os.PathLike[str], kinds: dict[str, type[Model]]) -> Model:
    """`cf.load` adds the kinds of wrapped models to the package's own."""
    try:
        _untrained(path, storage.describe(path), kinds)  # settings past a limit are refused unread
        tensors, description = storage.read(path)
        arrays = {
            name.removeprefix("data."): tensors.pop(name).numpy()
            for name in list(tensors)
            if name.startswith("data.")
        }
        calibration = description.get("calibration")
        calibration = calibration and Calibration.from_stored(tensors, calibration)
        model = _untrained(path, description, kinds)
        model.adopt(Interactions.from_stored(arrays, description["data"]), tensors)
        model.replayable = description.get("replayable", False)
        model.protocol = description.get("protocol", model.protocol)
        model.calibration = calibration
        return model
    except (InputError, KeyError, TypeError) as error:
        raise ModelFileError(f"{path} is damaged: {error}") from error


def _untrained(path: object, description: dict[str, Any], kinds: dict[str, type[Model]]) -> Model:
    if description["model"] not in kinds:
        raise ModelFileError(
            f"{path} holds a {description['model']!r} model, which this version lacks. Upgrade cfrec_fast."
        )
    return kinds[description["model"]](**description["settings"])
