"""Protocol `published`: how the original ACCENT code retrains. It averages the scores of several runs."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from cfrec_fast.models.base import Weights
from cfrec_fast.models.factor import ncf_schedule
from cfrec_fast.models.rows import Rows
from cfrec_fast.ops.ncf_batches import Batches
from cfrec_fast.ops.ncf_training import Trainer

STEPS = 120_000
BATCH_SIZE = 1246
RATE = 1e-3
RUNS = 5


class Epochs(Batches):
    """One shuffle at a time, so that each rating comes once in an epoch, as in the original code.

    Batches drawn across shuffles are far noisier at a constant rate: with nothing removed, one run then
    changes three first items in four instead of about half.
    """

    def __init__(self, rows: Rows, seed: int) -> None:
        super().__init__(rows.users, rows.by_user.others, rows.by_user.values, rows.shape, BATCH_SIZE, seed)
        self.per_epoch = -(-len(rows.by_user.others) // BATCH_SIZE)

    def order(self, steps: int) -> Tensor:
        generator, epochs = torch.Generator().manual_seed(self.seed), -(-steps // self.per_epoch)
        shuffles = (len(self.arguments["bounds"]) - 1) // self.per_epoch
        firsts = self.per_epoch * torch.randint(shuffles, (epochs, 1), generator=generator)
        return (firsts + torch.rand(epochs, self.per_epoch, generator=generator).argsort(1)).flatten()[:steps]


def retrain(
    start: Callable[[Batches], Trainer], rows: Rows, *, steps: int | None, seed: int
) -> Iterator[Weights]:
    """For each replica of the trainer, the mean of runs that each have their own order of batches."""
    runs = []
    for run in range(1, RUNS + 1):
        trainer = start(Epochs(rows, seed + run))
        ncf_schedule.follow(trainer, torch.full((steps or STEPS,), RATE))
        runs.append([trainer.weights(replica) for replica in range(trainer.replicas)])
    return map(side_by_side, zip(*runs, strict=True))


def side_by_side(networks: Sequence[Weights]) -> Weights:
    """One wider NCF whose score is the mean of theirs."""
    dim = networks[0]["user_mlp"].shape[1]

    def joined(name: str, parts: list[Tensor]) -> Tensor:
        if name == "out.bias":
            return torch.stack(parts).mean(0)
        if name == "out.weight":
            return torch.cat(
                [part[:, :-dim] for part in parts] + [part[:, -dim:] for part in parts], 1
            ) / len(parts)
        if name == "layers.0.weight":
            sides = zip(*(part.split(dim, 1) for part in parts), strict=True)
            return torch.cat([torch.block_diag(*side) for side in sides], 1)
        return torch.block_diag(*parts) if name.endswith(".weight") else torch.cat(parts, -1)

    return {name: joined(name, [network[name] for network in networks]) for name in networks[0]}
