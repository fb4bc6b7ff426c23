"""NCF training with fused Adam, and warm retraining of NCF and MF."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import linear, mse_loss

from baselines.batching import Ragged, flushed_subnormals, gather, solve_shifted
from oracle import vectors

Weights = dict[str, Tensor]
PIECE = 8192
WARM_STEPS = {"MF": 12, "NCF": 600}


def cosine(rate: float, steps: int) -> list[float]:
    return [rate * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]


def _loss(w: Weights, hidden: Tensor, product: Tensor, values: Tensor) -> Tensor:
    """Σ r², from the first layer's output and the GMF product."""
    for n in range(1, sum(name.startswith("layers.") for name in w) // 2):
        hidden = linear(hidden.relu_(), w[f"layers.{n}.weight"], w[f"layers.{n}.bias"])
    scores = linear(torch.cat([hidden.relu_(), product], 1), w["out.weight"], w["out.bias"])
    return mse_loss(scores[:, 0], values, reduction="sum")


def _product(w: Weights, users: Tensor, items: Tensor) -> Tensor:
    return w["user_gmf"].index_select(0, users) * w["item_gmf"].index_select(0, items)


def _backward(w: Weights, users: Tensor, items: Tensor, values: Tensor) -> None:
    """Leaves the gradient of mean(r²) in the weights."""
    if len(users) <= len(w["user_mlp"]) + len(w["item_mlp"]):
        both = torch.cat([w["user_mlp"].index_select(0, users), w["item_mlp"].index_select(0, items)], 1)
        hidden = linear(both, w["layers.0.weight"], w["layers.0.bias"])
        (_loss(w, hidden, _product(w, users, items), values) / len(users)).backward()
        return
    # The first layer is cheaper on the tables, and a CPU is much quicker on pieces that stay in its cache.
    first_user, first_item = w["layers.0.weight"].split(w["user_mlp"].shape[1], 1)
    tables = linear(w["user_mlp"], first_user, w["layers.0.bias"]), linear(w["item_mlp"], first_item)
    user_part, item_part = (table.detach().requires_grad_() for table in tables)
    size = len(users) if users.is_cuda else max(PIECE, len(user_part) + len(item_part))
    for some, theirs, targets in zip(users.split(size), items.split(size), values.split(size), strict=True):
        hidden = user_part.index_select(0, some).add_(item_part.index_select(0, theirs))
        (_loss(w, hidden, _product(w, some, theirs), targets) / len(users)).backward()
    torch.autograd.backward(tables, (user_part.grad, item_part.grad))


def _batches(columns: tuple[Tensor, ...], batch_size: int | None) -> Iterator[tuple[Tensor, ...]]:
    size = len(columns[0])
    while True:
        if batch_size is None or batch_size >= size:
            yield columns
        else:
            order = torch.randperm(size, device=columns[0].device)[: size - size % batch_size]
            yield from zip(*(column[order].split(batch_size) for column in columns), strict=True)


def train_ncf(
    weights: Weights,
    data,
    rates: Iterable[float],
    weight_decay: float,
    embedding_decay: float,
    batch_size: int | None = None,
    device: str = "cpu",
) -> Weights:
    """One Adam step at each of `rates`, starting from `weights`; full batches without `batch_size`."""
    w = {name: tensor.to(device, copy=True).requires_grad_() for name, tensor in weights.items()}
    groups = [
        ([t for name, t in w.items() if name.startswith(("user_", "item_"))], embedding_decay),
        ([t for name, t in w.items() if name.endswith(".weight")], weight_decay),
        ([t for name, t in w.items() if name.endswith(".bias")], 0.0),
    ]
    optimizer = torch.optim.Adam([{"params": ts, "weight_decay": decay} for ts, decay in groups], fused=True)
    ratings = Ragged.by_user(data, torch.device(device))
    batches = _batches((ratings.owners().long(), ratings.partners.long(), ratings.values), batch_size)
    with flushed_subnormals():
        for rate, batch in zip(rates, batches, strict=False):
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.zero_grad()
            _backward(w, *batch)
            optimizer.step()
    return {name: tensor.detach().cpu() for name, tensor in w.items()}


@torch.inference_mode()
def train_mf(weights: Weights, data, regularization: float, sweeps: int, device: str = "cpu") -> Weights:
    """ALS sweeps from `weights`, users first."""
    p, q = vectors(weights, "user").to(device), vectors(weights, "item").to(device)
    mean, width, shift = float(weights["mean"]), p.shape[1], torch.tensor(regularization, device=device)
    by_user = Ragged.by_user(data, p.device)
    by_item = by_user.transposed(len(q))
    user_buckets, item_buckets = (list(side.buckets(width, width**2)) for side in (by_user, by_item))
    for own, other, buckets in [(p, q, user_buckets), (q, p, item_buckets)] * sweeps:
        own.zero_()
        for owners, _, partners, values, real in buckets:
            rows = gather(other, partners)
            targets = values - mean - rows[..., -1]
            rows[..., -1] = 1
            rows *= real[..., None]
            own[owners] = solve_shifted(rows.mT @ rows, shift, (targets[:, None] @ rows)[:, 0])
    p, q = p.cpu(), q.cpu()
    return weights | {"user": p[:, :-1], "user_bias": p[:, -1], "item": q[:, :-1], "item_bias": q[:, -1]}


def retrain_warm(model, kept, device: str = "cpu") -> Weights:
    """The `warm` protocol on the interactions `kept`."""
    if "mean" in model.weights:
        return train_mf(model.weights, kept, model.regularization, WARM_STEPS["MF"], device)
    decays = model.weight_decay, model.embedding_decay
    return train_ncf(model.weights, kept, cosine(1e-3, WARM_STEPS["NCF"]), *decays, device=device)
