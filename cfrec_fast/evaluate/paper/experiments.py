"""Runs the studies. Each finished piece is kept in a folder, under a name that all its inputs determine."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cfrec_fast import progress
from cfrec_fast.atomic import replacing
from cfrec_fast.cluster import map_tasks
from cfrec_fast.evaluate.accuracy import accuracy
from cfrec_fast.evaluate.comparison import compare
from cfrec_fast.evaluate.paper.plan import Setting, Study
from cfrec_fast.evaluate.verification import Verification
from cfrec_fast.evaluate.verify import verify
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.explain.paper.custom import InfluenceFunction
from cfrec_fast.identity import digest, release
from cfrec_fast.models import storage
from cfrec_fast.models.base import Model
from cfrec_fast.models.file import MODELS, load
from cfrec_fast.ops.native import Device
from cfrec_fast.results.explanations import Explanations

Row = dict[str, Any]
"""The figures of one method on one model at one K."""
_METRICS = ("esp", "aes", "esp_pairwise", "displacement", "placebo", "explained")


@dataclass(frozen=True)
class Experiments:
    folder: Path
    setting: Setting
    device: Device = "auto"
    client: Any = None

    def is_trained(self, study: Study) -> bool:
        return self._model_path(study).is_file()

    def is_done(self, study: Study) -> bool:
        return self._rows_path(study).is_file()

    def run(self, studies: Sequence[Study]) -> list[Row]:
        untrained = [study for study in studies if not self.is_trained(study)]
        progress.report("Training the models", 0, len(untrained))
        trained = map_tasks(_train, (self.setting, self.device), untrained, self.client)
        for done, (position, model) in enumerate(trained, 1):
            model.save(self._model_path(untrained[position]))
            progress.report("Training the models", done, len(untrained))
        rows = []
        for done, study in enumerate(studies):
            progress.report("Judging the explainers", done, len(studies))
            if not self.is_done(study):
                text = json.dumps(self._judge(study, load(self._model_path(study), MODELS)))
                with replacing(self._rows_path(study)) as temporary:
                    temporary.write_text(text, "utf-8")
            rows += json.loads(self._rows_path(study).read_text("utf-8"))
        progress.report("Judging the explainers", len(studies), len(studies))
        return rows

    def _judge(self, study: Study, model: Model) -> list[Row]:
        users, cells = study.users(self.setting), list(product(study.methods, study.ks))
        influence = self._data_influence(study, model) if "db-fm" in study.methods else None
        why = Explanations.concat(
            Explainer(
                model, method, k=k, device="cpu", influence=influence if method == "db-fm" else None
            ).explain(users)
            for method, k in cells
        )
        # An FM has no optimum to start from. Its `warm` is a fresh chain.
        protocol = self.setting.protocol if study.kind == "NCF" else "warm"
        verdicts = verify(
            model,
            why,
            protocol=protocol,
            group=self.setting.group,
            steps=self.setting.ncf_steps if protocol == "published" else None,
            device=self.device,
            client=self.client,
            checkpoints=self.folder / "retrainings",
        )
        by_cell = {cell: verdicts[n * len(users) : (n + 1) * len(users)] for n, cell in enumerate(cells)}
        about = {"data": study.source.name, "model": study.kind, "dim": study.dim}
        quality = accuracy(model, study.source.test)._asdict()
        return [
            {**about, "method": method, "k": k, **quality, **_figures(own, by_cell["refit", k])}
            for (method, k), own in by_cell.items()
        ]

    def _data_influence(self, study: Study, model: Model) -> InfluenceFunction:
        """It costs a short chain for each interaction, so it is computed once, for the largest K."""
        users, k = study.users(self.setting).tolist(), max(study.ks)
        about = {"model": digest(model), "t2": self.setting.t2, "k": k}
        paths = {user: self._path("influence", {}, {**about, "user": user}, "safetensors") for user in users}
        missing = [user for user in users if not paths[user].is_file()]
        shared = model, k, self.setting.t2, self.device
        for done, (position, block) in enumerate(map_tasks(_influence, shared, missing, self.client), 1):
            storage.write(
                paths[missing[position]], {"influence": torch.from_numpy(block).contiguous()}, about
            )
            progress.report("Data-based influence", len(users) - len(missing) + done, len(users))

        def data(user: Any, _history: np.ndarray, items: np.ndarray) -> np.ndarray:
            return storage.read(paths[user])[0]["influence"][: len(items)].numpy()

        return data

    def _model_path(self, study: Study) -> Path:
        about = study.untrained(self.setting).settings
        if study.kind == "NCF":
            about |= {"steps": self.setting.ncf_steps, "protocol": self.setting.protocol}
        return self._path(study.kind.lower(), study.source.train.to_arrays()[0], about, "safetensors")

    def _rows_path(self, study: Study) -> Path:
        about = {**asdict(self.setting), "model": self._model_path(study).name}
        about |= {"data": study.source.name, "methods": study.methods, "ks": study.ks}
        return self._path("figures", study.source.test.to_arrays()[0], about, "json")

    def _path(self, what: str, arrays: dict[str, np.ndarray], about: dict[str, Any], ending: str) -> Path:
        return self.folder / f"{what}-{digest([arrays, about, release()])[:24]}.{ending}"


def _train(shared: tuple[Setting, Device], study: Study) -> Model:
    return study.train(*shared)


def _influence(shared: tuple[Model, int, int, Device], user: Any) -> np.ndarray:
    model, k, t2, device = shared
    return Explainer(model, "db-fm", steps=t2, device=device).influence(user, model.recommend(user, k).items)


def _figures(own: Verification, refit: Verification) -> Row:
    low, high = own.interval()
    paired = compare(own, refit)
    return {
        "protocol": own.protocol,
        "users": len(own.holds),
        "group": own.group,
        **{name: getattr(own, name) for name in _METRICS},
        "esp_low": low,
        "esp_high": high,
        "p_against_refit": paired.esp_p_value,
        "shared_with_refit": paired.shared,
        "size_on_shared": paired.shared_size[0],
        "refit_size_on_shared": paired.shared_size[1],
    }
