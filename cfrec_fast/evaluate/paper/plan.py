"""Which models the experiments train, and how."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from cfrec_fast import tuning
from cfrec_fast.errors import InputError
from cfrec_fast.evaluate.paper.sources import Source
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model
from cfrec_fast.models.factor import ncf_published, ncf_schedule
from cfrec_fast.models.factor.fm import FM
from cfrec_fast.models.factor.ncf import NCF
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.native import Device, choose_device
from cfrec_fast.ops.ncf_training import Trainer

TABLE_DIM = 16
TABLE_KS = (5, 10, 20)
FIGURE_DIMS = (8, 16, 20, 24, 28, 32)
DECAY = 1e-3
"""The original code's, on weights and embeddings alike."""
_FM_DIM = 8


@dataclass(frozen=True)
class Setting:
    """The defaults are the paper's, but for `group`."""

    protocol: str = "published"
    users: int = 100
    group: int = 10
    seed: int = 0
    ncf_steps: int = ncf_published.STEPS
    """In training, and in each run of the protocol `published`."""
    fm_sweeps: int = 2000
    t2: int = 20

    def __post_init__(self) -> None:
        if self.protocol not in ("published", "warm"):
            raise InputError(
                f"The experiments have no protocol {self.protocol!r}. Use 'published' or 'warm'."
            )
        checks.whole("seed", self.seed, least=0)
        for name in ("users", "group", "ncf_steps", "fm_sweeps", "t2"):
            checks.whole(name, getattr(self, name))


QUICK = Setting("warm", users=20, ncf_steps=15_000, fm_sweeps=500, t2=3)


class Study(NamedTuple):
    """One model, and the explainers to judge on it."""

    source: Source
    kind: str
    dim: int
    methods: tuple[str, ...]
    ks: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.source.name}, {self.kind} of dimension {self.dim}"

    def users(self, setting: Setting) -> np.ndarray:
        drawn = np.random.default_rng(setting.seed).permutation(self.source.train.user_ids)
        return np.sort(drawn[: setting.users])

    def untrained(self, setting: Setting) -> FM | NCF:
        """NCF's `fit` only draws the initial weights."""
        if self.kind == "FM":
            return FM(self.dim, setting.seed, sweeps=setting.fm_sweeps, burn_in=setting.fm_sweeps // 10)
        return NCF(self.dim, (self.dim, self.dim // 2), DECAY, DECAY, setting.seed, steps=0)

    def train(self, setting: Setting, device: Device) -> Model:
        model = self.untrained(setting).fit(self.source.train, device)
        return _trained_ncf(model, setting, choose_device(device)) if isinstance(model, NCF) else model


def studies(movielens: Source, yelp: Source | None) -> list[Study]:
    """Those of Table 2, and then the figures' other dimensions."""
    found = []
    for source in filter(None, (movielens, yelp)):
        found.append(Study(source, "NCF", TABLE_DIM, ("accent", "fia", "refit"), TABLE_KS))
        found.append(Study(source, "FM", _FM_DIM, ("db-fm", "refit"), TABLE_KS))
    others = (dim for dim in FIGURE_DIMS if dim != TABLE_DIM)
    return found + [Study(movielens, "NCF", dim, ("accent", "refit"), TABLE_KS[:1]) for dim in others]


def _trained_ncf(initial: NCF, setting: Setting, device: torch.device) -> NCF:
    rows = Rows.of(initial.data, device)
    start = partial(Trainer, weight_decay=DECAY, embedding_decay=DECAY)
    trainer = start(initial.weights_on(device), ncf_published.Epochs(rows, setting.seed))
    weights = ncf_schedule.constant(trainer, setting.ncf_steps, ncf_published.RATE)
    # That ends at a constant rate, far from an optimum, and `warm` needs one.
    if setting.protocol == "warm":
        weights = ncf_schedule.until_settled(
            weights,
            partial(start, batches=ncf_schedule.batches(rows, None, setting.seed)),
            partial(initial.scorer, device),
            rate=tuning.NCF_RATE,
            warm_rate=tuning.NCF_WARM_RATE,
            ratings=len(initial.data),
            quiet=True,  # the results give each model's placebo
        )
    return NCF.from_weights(initial.data, weights, weight_decay=DECAY)
