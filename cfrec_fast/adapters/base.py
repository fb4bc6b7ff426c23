"""What the wrapped models share: settings that state the library's objective, and its own trainer."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from threading import Lock
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.data.notes import note
from cfrec_fast.errors import CfrecError
from cfrec_fast.models.base import Retrainer, Weights, unknown_protocol
from cfrec_fast.models.calibration import Calibration
from cfrec_fast.models.factor import health
from cfrec_fast.models.factor.base import FactorModel

# Outside trainers draw from global generators and bring their own threads.
_ONE_AT_A_TIME = Lock()


class Wrapped(FactorModel):
    """Subclasses are dataclasses of their settings. They import their library only to retrain."""

    converged = False
    is_dot_product = True
    protocols: ClassVar[tuple[str, ...]] = ("warm", "scratch")
    library: ClassVar[tuple[str, str] | None] = None
    """What retraining imports, and the package that provides it."""

    @abstractmethod
    def retrained(self, kept: np.ndarray, *, warm: bool, epochs: int | None) -> Weights:
        """The weights that the library's trainer gives on the `kept` interactions."""

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self)  # type: ignore[call-overload]

    def prior(self) -> Calibration | None:
        if self.training():
            return Calibration.prior("sampled" if self.is_dot_product else "sampled network", self.data)
        return Calibration.prior("steady" if self.protocol == "scratch" else "unsettled", self.data)

    @abstractmethod
    def retraining_cost(self) -> float:
        """In seconds of a usual core, worked out from the size of the work."""

    def spare_retrainings(self) -> int:
        if not self.has_trainer:
            return 0
        if (affordable := int(tuning.WRAP_BUDGET / self.retraining_cost())) >= tuning.LEAST_RETRAININGS:
            return affordable
        note(
            "Retraining this model is too much work to do unasked, so its confidence rests on cautious "
            "figures from other data. cf.calibrate(model) measures its own."
        )
        return 0

    def require_trainer(self) -> None:
        if self.library and find_spec(self.library[0]) is None:
            raise CfrecError(
                f"Verifying this model takes its own library's trainer: pip install {self.library[1]}. "
                "Explaining works without it."
            )

    def retrainer(self, protocol: str, steps: int | None, device: torch.device) -> Retrainer:
        if protocol not in self.protocols:
            raise unknown_protocol(self, protocol, *self.protocols)
        self.require_trainer()

        def run(dropped: Tensor) -> Iterator[Weights]:
            for kept in ~dropped.cpu().numpy():
                with _ONE_AT_A_TIME:
                    weights = self.retrained(kept, warm=protocol == "warm", epochs=steps)
                health.require_finite(weights, "Check the settings of the model's own trainer.")
                yield {name: tensor.to(device) for name, tensor in weights.items()}

        return Retrainer(run, bytes_each=2**62)


def protocol_for(random_state: Any) -> str:
    """A replay from the same seed changes far less than training on does. From another, it changes more."""
    return "scratch" if isinstance(random_state, int | np.integer) else "warm"


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of torch and numpy, and give the caller's state back afterwards."""
    before = np.random.get_state()
    with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
        torch.manual_seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(before)
