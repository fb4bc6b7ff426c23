"""Reads a torch module as one of the native heads, by what it computes and not by how it is written.

Cut at its ReLUs, a module of that form falls into affine pieces, whose derivatives are the head's weights.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cfrec_fast.limits import LIMITS
from cfrec_fast.models.factor.lookups import RELUS, Forward
from cfrec_fast.ops.head import Head, pad
from cfrec_fast.ops.precision import full_precision
from cfrec_fast.ops.problems import Loss, Problems
from cfrec_fast.ops.spans import Spans

_IN_PLACE_RELUS = (torch.relu_, Tensor.relu_)
_PAIRS_PER_CALL = 1 << 14
_TOLERANCE = 2e-5
# Vectors this much longer than the trained ones reach any clamp or saturation that those stay clear of.
_FAR = 10.0


class Reading(NamedTuple):
    head: Head
    linear: Tensor
    """The coordinates of the module's vector that go straight to the score."""
    embedded: Tensor
    """Those that go into the network."""

    def arranged(self, vectors: Tensor) -> Tensor:
        return torch.cat([pad(vectors[:, self.linear], 4), pad(vectors[:, self.embedded], 4)], 1)


class _Cutting(TorchFunctionMode):
    """Notes what goes into each ReLU that the vector reaches, and lets a variable of zeros come out."""

    def __init__(self) -> None:
        self.inputs, self.outputs = list[Tensor](), list[Tensor]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in RELUS + _IN_PLACE_RELUS or not args or not args[0].requires_grad:
            return func(*args, **kwargs or {})
        self.inputs.append(args[0].clone().reshape(len(args[0]), -1))
        self.outputs.append(torch.zeros_like(args[0], requires_grad=True))
        in_place = func in _IN_PLACE_RELUS or (kwargs or {}).get("inplace")
        return args[0].copy_(self.outputs[-1]) if in_place else self.outputs[-1].clone()


class _Pieces(NamedTuple):
    """By layer, from the vector to the score. Each output is affine in its input."""

    inputs: list[Tensor]
    outputs: list[Tensor]

    @classmethod
    def at_zero(cls, forward: Forward, others: Tensor) -> "_Pieces":
        vectors = others.new_zeros(len(others), forward.width, dtype=torch.float32).requires_grad_()
        parts = forward.parts(vectors, torch.arange(len(others), device=others.device))
        with _Cutting() as cuts:
            scores = forward.replaced(parts, others * 0, others)
        return cls([vectors, *cuts.outputs], [*cuts.inputs, scores[:, None]])

    def slopes(self, output: Tensor, layer: int) -> Tensor:
        total = output.sum() + 0 * self.inputs[layer].sum()  # the output need not depend on it
        slopes = torch.autograd.grad(total, self.inputs[layer], retain_graph=True)[0]
        return slopes.reshape(len(slopes), -1)


@torch.inference_mode(False)
@torch.enable_grad()
@full_precision()
def read_head(forward: Forward) -> Reading | None:
    """The head that the module is if it is one at all, which `is_native` tells. It must be frozen."""
    others = torch.arange(forward.others, device=forward.index[forward.side].device)
    widths = [output.shape[1] for output in _Pieces.at_zero(forward, others[:2]).outputs]
    if len(widths) - 1 > LIMITS["layers"] or max(widths) > LIMITS["hidden width"]:
        return None
    # With a pair for each unit, one backward pass gives a layer's whole matrix.
    pieces = _Pieces.at_zero(forward, others.new_zeros(max(2, *widths)))
    if [output.shape for output in pieces.outputs] != [(len(pieces.inputs[0]), width) for width in widths]:
        return None
    layers = [
        (pieces.slopes(output.diagonal(), n)[: widths[n]], output.detach()[0])
        for n, output in enumerate(pieces.outputs)
    ]
    by_row = []
    for part in others.split(_PAIRS_PER_CALL):
        pieces = _Pieces.at_zero(forward, part)
        first, score = pieces.outputs[0], pieces.outputs[-1]
        by_row.append((pieces.slopes(score, 0), first.detach(), score.detach()[:, 0]))
    features, first, bias = map(torch.cat, zip(*by_row, strict=True))

    every = torch.arange(forward.width, device=others.device)
    if len(layers) == 1:
        return Reading(Head.dot(features, bias), every, every[:0])
    (lift, _), *middle, (output, _) = layers
    linear, embedded = every[~lift.any(0)], every[lift.any(0)]
    if len(embedded) == 0:
        return None
    head = Head.mlp(
        linear=features[:, linear],
        first=first,
        bias=bias,
        lift=lift[:, embedded],
        layers=middle,
        output=output[0],
    )
    return Reading(head, linear, embedded)


def is_native(forward: Forward, own: Tensor, others: Tensor, *, networks: bool) -> bool:
    """Whether the head gives the module's scores for these pairs, near the trained vectors and far off."""
    try:
        reading = read_head(forward)
    except (RuntimeError, TypeError):  # a ReLU on something other than a row for each pair
        return False
    if reading is None or (reading.head.widths and not networks):
        return False
    trained, each = forward.trained_vectors()[own], torch.arange(len(own))
    noise = torch.empty_like(trained).normal_(generator=torch.Generator().manual_seed(0)) * trained.std()
    pairs = Problems(trained, Spans(each, each * 0 + 1), reading.head, Loss(others.int(), each.float(), 0.0))
    for vectors in (trained, noise, _FAR * noise):
        ours = replace(pairs, vectors=reading.arranged(vectors)).scores()
        theirs = forward.scores(vectors, own, each, others)
        tolerance = _TOLERANCE * max(1.0, float(theirs.abs().max()))
        if forward.probabilities:  # which have lost the logits' precision
            ours, theirs = ours.sigmoid(), theirs.sigmoid()
        if not (ours - theirs).abs().max() <= tolerance:
            return False
    return True
