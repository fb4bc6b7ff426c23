"""Gradient influence (paper, 4.2.1): an item's score minus its estimated score without one interaction.

An estimator returns one flat tensor, in which each user has a block [items, history] in turn.
"""

import math
from collections.abc import Callable
from functools import cached_property
from threading import Lock
from typing import Protocol

import torch
from torch import Tensor

from cfrec_fast.errors import InputError
from cfrec_fast.explain.full_influence import FullInfluence
from cfrec_fast.explain.question import Question
from cfrec_fast.models.base import Model
from cfrec_fast.models.factor.linearised import ModuleProblems
from cfrec_fast.ops import native
from cfrec_fast.ops.kernels import round_up
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.spans import Spans

_PAIR_DAMPING = 1e-6
_ANCHOR_RATIO = 1.2
_LEVELS = 2048  # more powers of that ratio than float32 holds


class Estimator(Protocol):
    def __call__(self, question: Question, items: Tensor) -> Tensor:
        """`items` is int32 [users, k], with −1 past a user's last."""


def _solve(
    problems: Problems,
    items: Tensor,
    shift: Tensor | None = None,
    offset: Tensor | None = None,
    decay: float = 0.0,
) -> Tensor:
    if isinstance(problems, ModuleProblems):
        parts = []
        for which in problems.pieces(items.shape[1]):
            own_shift, own_offset = (None if given is None else given[which] for given in (shift, offset))
            parts.append(_solve(*problems[which].linearised(items[which]), own_shift, own_offset, decay))
        return torch.cat(parts)
    influence = problems.vectors.new_empty(problems.spans.total * items.shape[1])
    start = Spans.packed(problems.spans.length).begin
    torch.ops.cfrec.influence(
        **problems.arguments,
        start=start,
        items=items,
        shift=shift,
        offset=offset,
        decay=decay,
        influence=influence,
    )
    return influence


class UserInfluence:
    """The paper's equation 3 on the user's block of the Gauss-Newton matrix."""

    def __init__(self, model: Model, device: torch.device) -> None:
        pass

    def __call__(self, question: Question, items: Tensor) -> Tensor:
        return _solve(question.problems, items, decay=question.problems.loss.penalty_share)


class PairInfluence:
    """What the original ACCENT code computes: a block for the user and one for the item being scored."""

    def __init__(self, model: Model, device: torch.device) -> None:
        items = model.item_side(device)
        if items is None:
            raise InputError(
                "Influence 'pair' needs the items' side of the model, "
                f"which {type(model).__name__} does not state. Use influence='user'."
            )
        self.items = items
        self.half_decay = items.loss.penalty / len(model.data) + items.loss.penalty_share
        self.lock = Lock()
        self.slot_of_item = torch.full((len(items),), -1, dtype=torch.int32, device=device)
        self.slots_used = 0

    @cached_property
    def store(self) -> tuple[Tensor, Tensor]:
        """The vectors and Gram matrices of items that were needed before. When full, it starts afresh."""
        vectors, size = self.items.vectors, self.items.vectors.shape[1]
        slots = min(
            len(vectors), max(1, native.working_memory(vectors.device) // (4 * size * round_up(size, 32)))
        )
        return vectors.new_empty(slots, size), vectors.new_empty(slots, size, round_up(size, 32))

    def __call__(self, question: Question, items: Tensor) -> Tensor:
        if question.folded_in:
            raise InputError(
                "Influence 'pair' needs users that the model was trained on. With histories=, "
                "use refit or influence='user'."
            )
        problems, known = question.problems, items.clamp(min=0).long()
        rows = (problems.spans.length[:, None] + self.items.spans.length[known]).clamp(min=1)
        shift = rows.float() * (self.half_decay + _PAIR_DAMPING / 2)
        partners = question.users.int().repeat_interleave(items.shape[1])
        with self.lock:
            terms = self._item_terms(known.flatten(), partners, shift.flatten())
        return _solve(problems, items, shift, self.half_decay * terms.view_as(shift), self.half_decay)

    def _item_terms(self, items: Tensor, partners: Tensor, shift: Tensor) -> Tensor:
        """An item's pairs whose shifts round to the same anchor share a system; see csrc/core/item_term.h."""
        (vectors, grams), terms = self.store, torch.empty_like(shift)
        levels = (shift.double().log() / math.log(_ANCHOR_RATIO)).round_().long() + _LEVELS // 2
        keys, order = (items * _LEVELS + levels).sort()
        systems, counts = keys.unique_consecutive(return_counts=True)
        needed, systems_each = (systems // _LEVELS).unique_consecutive(return_counts=True)
        done = first = 0
        for piece, each in zip(needed.split(len(grams)), systems_each.split(len(grams)), strict=True):
            if len(piece) == 0:
                break
            self._keep(piece)
            own = slice(done, done := done + int(each.sum()))
            runs = Spans.packed(counts[own])
            pairs = order[first : (first := first + runs.total)]
            head, partner, found = self.items.head, partners[pairs], shift.new_empty(len(pairs))
            if isinstance(self.items, ModuleProblems):
                head = self.items.tangents(items[pairs], partner)
                partner = torch.arange(len(pairs), dtype=torch.int32, device=items.device)
            torch.ops.cfrec.item_term(
                **head.arguments,
                **runs.arguments,
                vectors=vectors,
                grams=grams,
                owner=self.slot_of_item[systems[own] // _LEVELS],
                anchor=(_ANCHOR_RATIO ** (systems[own] % _LEVELS - _LEVELS // 2).double()).float(),
                partner=partner,
                shift=shift[pairs],
                terms=found,
            )
            terms[pairs] = found
        return terms

    def _keep(self, items: Tensor) -> None:
        vectors, grams = self.store
        missing = items[self.slot_of_item[items] < 0]
        if self.slots_used + len(missing) > len(grams):
            self.slot_of_item.fill_(-1)
            self.slots_used, missing = 0, items
        if len(missing):
            first, self.slots_used = self.slots_used, self.slots_used + len(missing)
            problems = self.items[missing]
            vectors[first : self.slots_used] = problems.vectors
            problems.grams(out=grams[first : self.slots_used])
            self.slot_of_item[missing] = torch.arange(
                first, self.slots_used, dtype=torch.int32, device=items.device
            )


ESTIMATORS: dict[str, Callable[[Model, torch.device], Estimator]] = {
    "pair": PairInfluence,
    "user": UserInfluence,
    "full": FullInfluence,
}
