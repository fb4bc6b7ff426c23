"""Gradient influence (paper, 4.2.1): an item's score minus its estimated score without one interaction."""

from functools import cached_property
from threading import Lock

import torch
from torch import Tensor

from cfrec_fast import tuning
from cfrec_fast.errors import InputError
from cfrec_fast.models.factor.base import FactorModel
from cfrec_fast.models.factor.users import VectorBatch
from cfrec_fast.ops import native
from cfrec_fast.ops.kernels import round_up
from cfrec_fast.ops.problems import Problems
from cfrec_fast.ops.signature import call
from cfrec_fast.ops.spans import Spans, ascending

_LONGEST = 1 << 14  # longer histories are left out of order, which only costs time


def solve_influence(
    problems: Problems, items: Tensor, decay: float, shift: Tensor | None = None, offset: Tensor | None = None
) -> Tensor:
    influence, done = problems.vectors.new_empty(problems.spans.total * items.shape[1]), 0
    for which, part, slots in problems.natively(items):
        call(
            "influence",
            part.arguments,
            start=Spans.packed(part.spans.length).begin + done,
            items=slots,
            shift=None if shift is None else shift[which],
            offset=None if offset is None else offset[which],
            decay=decay,
            influence=influence,
        )
        done += part.spans.total
    return influence


def user_influence(users: VectorBatch, items: Tensor) -> Tensor:
    """The paper's equation 3 on the user's block of the Gauss-Newton matrix."""
    return solve_influence(users.problems, items, users.problems.loss.penalty_share)


class PairInfluence:
    """What the original ACCENT code computes: a block for the user and one for the item being scored."""

    def __init__(self, model: FactorModel, device: torch.device) -> None:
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

    def __call__(self, users: VectorBatch, items: Tensor) -> Tensor:
        problems, known = users.problems, items.clamp(min=0).long()
        lengths = problems.spans.length.unsqueeze(1)
        rows = self.items.spans.length.take(known).add_(lengths).clamp_(min=1)
        shift = rows.float().mul_(self.half_decay + tuning.PAIR_DAMPING / 2)
        order = ascending(lengths.clamp(max=_LONGEST - 1).add(known, alpha=_LONGEST).view(-1))
        partners = users.rows.take(order // items.shape[1]).int()
        with self.lock:
            terms = self._item_terms(known.take(order), partners, shift.take(order))
        offset = torch.empty_like(shift).put_(order, terms.mul_(self.half_decay))
        return solve_influence(problems, items, self.half_decay, shift, offset)

    def _item_terms(self, items: Tensor, partners: Tensor, shift: Tensor) -> Tensor:
        """For pairs in order of item, and then of shift; see csrc/core/item_term.h."""
        (vectors, grams), terms, done = self.store, torch.empty_like(shift), 0
        needed, counts = items.unique_consecutive(return_counts=True)
        for first in range(0, len(needed), len(grams)):
            piece, runs = needed[first : first + len(grams)], Spans.packed(counts[first : first + len(grams)])
            self._keep(piece)
            pairs = slice(done, done := done + runs.total)
            head, partner = self.items.pair_head(items[pairs], partners[pairs])
            call(
                "item_term",
                head.arguments,
                runs.arguments,
                vectors=vectors,
                grams=grams,
                owner=self.slot_of_item.take(piece),
                partner=partner,
                shift=shift[pairs].clone(),  # a GPU wants both aligned
                terms=(found := shift.new_empty(runs.total)),
            )
            terms[pairs] = found
        return terms

    def _keep(self, items: Tensor) -> None:
        vectors, grams = self.store
        missing = items[self.slot_of_item.take(items) < 0] if self.slots_used else items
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
