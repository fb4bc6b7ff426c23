"""Catalogue scores and closed-form Jacobians of MF and NCF."""

from functools import cache

import torch
from torch import Tensor

from baselines.batching import budget, gather
from oracle import KINK_BAND, vectors

BLOCK = 64
"""Catalogue scores are padded with -inf to whole blocks of this many items."""


def _columns(table: Tensor, fill: float = 0.0) -> Tensor:
    """[items, n] as [n, padded items]."""
    return torch.nn.functional.pad(table.T, (0, -len(table) % BLOCK), value=fill).contiguous()


class Head:
    def __init__(self, weights: dict[str, Tensor], device: torch.device) -> None:
        self.weights = {name: tensor.to(device, torch.float32) for name, tensor in weights.items()}
        self.p, self.q = vectors(self.weights, "user"), vectors(self.weights, "item")


class MFHead(Head):
    def __init__(self, weights: dict[str, Tensor], device: torch.device) -> None:
        super().__init__(weights, device)
        self.slopes = {"user": self.q.clone(), "item": self.p.clone()}
        for table in self.slopes.values():
            table[:, -1] = 1
        self.item_base = self.q[:, -1] + self.weights["mean"].reshape(())
        self.item_columns = torch.cat([_columns(self.q[:, :-1]), _columns(self.item_base[:, None], -1e30)])

    def catalogue(self, users: slice) -> Tensor:
        """[users, padded items], less the user's bias, which no ranking or gap depends on."""
        return self.slopes["item"][users] @ self.item_columns

    def user_jacobian(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Scores [batch, n] and ∂f/∂p [batch, n, len(p)] for users [batch] and items [batch, n]."""
        rows = gather(self.slopes["user"], items)
        return (rows @ self.p[users, :, None])[..., 0] + self.item_base.take(items.long()), rows

    def item_jacobian(self, users: Tensor, items: Tensor) -> Tensor:
        """∂f/∂q, for users and items that broadcast."""
        return gather(self.slopes["item"], users)


def _tower(hidden: Tensor, floors: list[Tensor], layers: list[Tensor]) -> Tensor:
    """The MLP on [users, width, items]. relu(x + b) = max(x, −b) + b, so a bias costs no pass of its own."""
    for floor, layer in zip(floors, layers, strict=True):
        hidden = torch.maximum(hidden, floor[:, :, None])
        if len(layer) == 1 and torch.compiler.is_compiling():  # fuses with the maximum
            hidden = (layer.T * hidden).sum(1, keepdim=True)
        else:
            hidden = torch.bmm(layer.expand(len(floor), -1, -1), hidden)
    return hidden[:, 0]


@cache
def _compiled_tower():
    return torch.compile(_tower)


class NCFHead(Head):
    def __init__(self, weights: dict[str, Tensor], device: torch.device, compiled: bool = False) -> None:
        super().__init__(weights, device)
        w = self.weights
        self.tower = _compiled_tower() if compiled else _tower
        depth = sum(name.startswith("layers.") for name in w) // 2
        self.later = [(w[f"layers.{n}.weight"], w[f"layers.{n}.bias"]) for n in range(1, depth)]
        dim, gmf = w["user_mlp"].shape[1], w["user_gmf"].shape[1]
        self.first_user, self.first_item = w["layers.0.weight"].split(dim, 1)
        self.out_hidden, out_gmf = w["out.weight"][0, :-gmf], w["out.weight"][0, -gmf:]
        self.user_part = torch.addmm(w["layers.0.bias"], w["user_mlp"], self.first_user.T)
        self.item_part = w["item_mlp"] @ self.first_item.T
        self.user_gmf, self.item_gmf = w["user_gmf"] * out_gmf, w["item_gmf"] * out_gmf
        self.item_columns, self.gmf_columns = _columns(self.item_part), _columns(self.item_gmf)
        self.padding = _columns(torch.zeros_like(self.item_part[:, :1]), -torch.inf)

        self.layers = [weight for weight, _ in self.later] + [self.out_hidden[None]]
        self.floors = [-self.user_part]
        for weight, bias in self.later:
            self.floors.append(self.floors[-1] @ weight.T - bias)

    def catalogue(self, users: slice) -> Tensor:
        """[users, padded items], less a constant for each user, which no ranking or gap depends on."""
        scores = torch.addmm(self.padding, self.weights["user_gmf"][users], self.gmf_columns)
        step = max(budget(scores.device) // 4 // self.item_columns.numel(), 1)
        chunks = zip(scores.split(step), *(floor[users].split(step) for floor in self.floors), strict=True)
        for part, *floors in chunks:
            part += self.tower(self.item_columns, floors, self.layers)
        return scores

    def _backward(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """The MLP's share of the score, and its gradient at the first layer's output."""
        inputs = [gather(self.user_part, users) + gather(self.item_part, items)]
        for weight, bias in self.later:
            inputs.append(torch.nn.functional.linear(inputs[-1].relu(), weight, bias))
        scores = inputs[-1].relu() @ self.out_hidden
        # sign(softshrink(z)) is −1, 0 or 1, where ReLU's slope is 0, 1/2 or 1.
        doubled = [torch.nn.functional.softshrink(z, KINK_BAND).sign_().add_(1) for z in inputs]
        gradient = doubled.pop().mul_(self.out_hidden / 2 ** len(inputs))
        for weight, _ in reversed(self.later):
            gradient = doubled.pop().mul_(gradient @ weight)
        return scores, gradient

    def user_jacobian(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        scores, gradient = self._backward(users[:, None], items)
        gmf = gather(self.item_gmf, items)
        scores += (gmf @ self.weights["user_gmf"][users, :, None])[..., 0] + self.weights["out.bias"]
        return scores, torch.cat([gradient @ self.first_user, gmf], -1)

    def item_jacobian(self, users: Tensor, items: Tensor) -> Tensor:
        _, gradient = self._backward(users, items)
        gmf = gather(self.user_gmf, users).expand(*gradient.shape[:-1], -1)
        return torch.cat([gradient @ self.first_item, gmf], -1)


def head_of(weights: dict[str, Tensor], device: torch.device, compiled: bool = False) -> MFHead | NCFHead:
    """`compiled` passes NCF's catalogue scoring through torch.compile; MF's is one matrix product."""
    return MFHead(weights, device) if "mean" in weights else NCFHead(weights, device, compiled)
