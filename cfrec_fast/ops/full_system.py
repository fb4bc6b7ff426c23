"""The Gauss-Newton system over all parameters of a model with squared loss (csrc/core/full)."""

from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cfrec_fast.ops.full_kernels import DENSE_TILE, SOLVER_ONLY, dense_size, panel_rows
from cfrec_fast.ops.head import pad
from cfrec_fast.ops.kernels import round_up
from cfrec_fast.ops.native import row_width
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.spans import Spans

_DENSE_BLOCK = 768
_SAMPLED_ROWS = 4096
_STEPS_PER_CALL = 4


class Solved(NamedTuple):
    """Tensors are [panels, ..., width]: right-hand side i is column i % width of panel i // width."""

    solution: Tensor
    tangents: Tensor
    """J·solution: how each row's score moves."""
    converged: Tensor
    steps: int


class FullSystem:
    """A = JᵀJ + the problems' penalty on their vectors + `dense_penalty` on a network's weights and biases.

    `source` says where each of the items' rows stands among the users'. `scale` multiplies the products of
    the linear parts in a network.
    """

    def __init__(
        self, users: Problems, items: Problems, source: Tensor, scale: Tensor, dense_penalty: float
    ) -> None:
        self.users, self.items, self.device = users, items, users.device
        self.width = row_width(self.device)
        widths, rows = users.head.widths, len(source)
        first, embedded = sum(widths[:1]), len(users.head.lift_transposed)
        linear = users.vectors.shape[1] - embedded
        lifts = torch.stack([side.head.lift[:, :embedded] for side in (users, items)])
        of_items = items.vectors[:, :linear] if widths else users.head.features
        activations, deltas = self._linearise(users)
        lengths = torch.cat([users.spans.length, items.spans.length])
        self.arguments: dict[str, Any] = {
            "vectors": torch.cat([users.vectors, items.vectors]),
            "partners": torch.cat([items.head.features[:, first:], of_items]),
            "users": len(users),
            "widths": widths,
            "lifts": lifts,
            "lifts_transposed": lifts.mT.contiguous(),
            "scale": pad(scale, 4),
            "row_users": users.spans.owners().int(),
            "activations": activations,
            "deltas": deltas,
            "offsets": torch.nn.functional.pad(lengths.cumsum(0), (1, 0)),
            "members": torch.cat([torch.arange(rows, dtype=torch.int32, device=self.device), source]),
            "others": torch.cat([users.loss.rows + len(users), items.loss.rows]),
            "chunk_rows": max(256, -(-rows // 4096)),
            "penalty": users.loss.penalty,
            "dense_penalty": dense_penalty,
        }
        sizes = {**self.arguments, "T": len(lengths), "P": linear + embedded, "L": linear, "R": rows}
        self.dense, self.rows_of = dense_size(sizes), panel_rows(sizes)

    @property
    def bytes_per_panel(self) -> int:
        return 4 * self.width * (sum(self.rows_of.values()) + self.rows_of["residual"])

    def gradients(self, users: Tensor, items: Tensor) -> Tensor:
        """∂score/∂parameters of each pair, as right-hand sides [panels, parameters, width]."""
        of_user, of_item, of_dense = (part.float() for part in self._jacobian(users, items))
        size, pair = of_user.shape[1], torch.arange(len(users), device=self.device)[:, None]
        right = of_user.new_zeros(-(-len(users) // self.width), self.rows_of["residual"], self.width)
        panel, column, within = pair // self.width, pair % self.width, torch.arange(size, device=self.device)
        right[panel, users[:, None] * size + within, column] = of_user
        right[panel, (items[:, None] + len(self.users)) * size + within, column] = of_item
        right[panel[:, 0], right.shape[1] - self.dense :, column[:, 0]] = of_dense
        return right

    def multiply(self, direction: Tensor) -> tuple[Tensor, Tensor]:
        """A·direction and J·direction."""
        work = self._work(len(direction), without=("direction", *SOLVER_ONLY))
        torch.ops.cfrec.full_product(**self.arguments, **work, direction=direction)
        return work["image"], work["tangents"]

    def solve(self, right: Tensor, *, tolerance: float, most_steps: int) -> Solved:
        """Preconditioned CG, until the residual has fallen by `tolerance` in the preconditioner's norm."""
        work = {**self._work(len(right), without=("residual",)), "residual": right.clone()}
        alignment, goal = work["scalars"][:, 0], work["scalars"][:, 1]
        steps = 0
        while steps == 0 or (steps < most_steps and (alignment > goal).any()):
            torch.ops.cfrec.full_solve(
                **self.arguments, **self._preconditioner, **work, tolerance=tolerance, steps=_STEPS_PER_CALL
            )
            steps += _STEPS_PER_CALL
        solution, converged = work["solution"], (alignment <= goal) & goal.isfinite()
        del work
        return Solved(solution, self.multiply(solution)[1], converged, steps)

    def _work(self, panels: int, without: tuple[str, ...]) -> dict[str, Tensor]:
        return {
            name: self.users.vectors.new_zeros(panels, rows, self.width)
            for name, rows in self.rows_of.items()
            if name not in without
        }

    @staticmethod
    def _linearise(problems: Problems) -> tuple[Tensor, Tensor]:
        shape = len(problems.loss.rows), sum(problems.head.widths)
        activations, deltas = problems.vectors.new_empty(shape), problems.vectors.new_empty(shape)
        if problems.head.widths:
            torch.ops.cfrec.activations(**problems.arguments, activations=activations, deltas=deltas)
        return activations, deltas

    def _jacobian(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Rows of J for a few pairs: by the user's vector, by the item's, and by the dense parameters.

        In float64, so that every device and thread count rounds them alike.
        """
        both, head = (users, items + len(self.users)), self.users.head
        of_user, of_item = (self.arguments["partners"][side].double() for side in both[::-1])
        if not head.widths:
            return of_user, of_item, of_user[:, :0]
        loss = Loss(items.int(), head.bias.new_zeros(len(items)), penalty=0.0)
        pairs = Problems(self.users.vectors[users], Spans.packed(torch.ones_like(users)), head, loss)
        activations, deltas = (part.double().split(head.widths, 1) for part in self._linearise(pairs))
        linear, one = of_user.shape[1], of_user.new_ones(len(users), 1)
        user, item = (self.arguments["vectors"][side].double() for side in both)
        inputs = [torch.cat([user[:, linear:], item[:, linear:]], 1), *activations]
        layers = [
            (torch.cat([below, one], 1)[:, :, None] * delta[:, None]).flatten(1)
            for below, delta in zip(inputs, deltas, strict=False)
        ]
        by_scale = (user * item)[:, :linear]
        by_user_lift, by_item_lift = self.arguments["lifts"].double()
        return (
            torch.cat([of_user * self.arguments["scale"], deltas[0] @ by_user_lift], 1),
            torch.cat([of_item, deltas[0] @ by_item_lift], 1),
            torch.cat([layers[0], by_scale, *layers[1:], inputs[-1], pad(one, 4)], 1),
        )

    @cached_property
    def _preconditioner(self) -> dict[str, Tensor]:
        count, size = self.arguments["vectors"].shape
        inverses = self.users.vectors.new_empty(count, size, round_up(size, 32))
        for side, out in zip(
            (self.users, self.items), inverses.split([len(self.users), len(self.items)]), strict=True
        ):
            torch.ops.cfrec.block_inverses(**side.arguments, inverses=out)
        return {"inverses": inverses, "dense_inverses": self._dense_inverses()}

    def _dense_inverses(self) -> Tensor:
        """Equal blocks along the diagonal of the dense part of A, estimated from a sample of the rows."""
        if not self.dense:
            return self.users.vectors.new_empty(0, 0, 0)
        blocks, rows = -(-self.dense // _DENSE_BLOCK), len(self.users.loss.rows)
        size = round_up(-(-self.dense // blocks), DENSE_TILE)
        sample = torch.arange(0, rows, -(-rows // _SAMPLED_ROWS), device=self.device)
        grams = torch.zeros(blocks, size, size, dtype=torch.float64, device=self.device)
        for part in sample.split(512):
            pairs = self.arguments["row_users"][part].long(), self.users.loss.rows[part].long()
            jacobian = pad(self._jacobian(*pairs)[2], blocks * size).view(-1, blocks, size).transpose(0, 1)
            grams.baddbmm_(jacobian.mT, jacobian, alpha=rows / len(sample))
        grams.diagonal(dim1=1, dim2=2).add_(self.arguments["dense_penalty"])
        return torch.cholesky_inverse(torch.linalg.cholesky(grams)).float().contiguous()
