"""Fidelity of orderings (Barkan et al., 2024): remove a history tenth by tenth, and watch the first item."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from torch import Tensor

from cfrec_fast import progress
from cfrec_fast.data import ids
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.notes import counted, note
from cfrec_fast.errors import InputError
from cfrec_fast.models import checks
from cfrec_fast.models.audience import Audience
from cfrec_fast.models.base import Model, trained
from cfrec_fast.models.rows import as_tensor
from cfrec_fast.models.users import Candidates, UserBatch
from cfrec_fast.ops.native import Device, choose_device
from cfrec_fast.ops.spans import Lists, Spans, pieces
from cfrec_fast.results.orderings import read_orderings

BINS = 10
_INTERACTIONS_AT_ONCE = 1 << 18
_SHOWN_RANKS = (5, 10, 20)


@dataclass(frozen=True, eq=False)
class Fidelity:
    """The arrays are [users, 11]: no bin, one bin, and so on to all. Each metric is a plain mean of one."""

    users: np.ndarray = field(repr=False)
    ranks: np.ndarray = field(repr=False)
    """Of the target, from 1, once the first bins are removed."""
    scores: np.ndarray = field(repr=False)
    reverse_ranks: np.ndarray = field(repr=False)
    """The same, removing from the other end."""
    inserted_scores: np.ndarray = field(repr=False)
    """With only the first bins."""

    def pos(self, k: int) -> float:
        """POS@k. Lower is better."""
        return float((self.ranks <= checks.whole("k", k)).mean())

    def neg(self, k: int) -> float:
        """NEG@k. Higher is better."""
        return float((self.reverse_ranks <= checks.whole("k", k)).mean())

    @property
    def deletion(self) -> float:
        """DEL. Lower is better."""
        return float(self.scores.mean(dtype=np.float64))

    @property
    def insertion(self) -> float:
        """INS. Higher is better."""
        return float(self.inserted_scores.mean(dtype=np.float64))

    @property
    def cdcg(self) -> float:
        """Lower is better."""
        return float((1 / np.log2(1 + self.ranks)).mean())

    def to_dict(self) -> dict[str, float]:
        at = {
            f"{name}@{k}": share(k)
            for name, share in (("POS", self.pos), ("NEG", self.neg))
            for k in _SHOWN_RANKS
        }
        return at | {"DEL": self.deletion, "INS": self.insertion, "CDCG": self.cdcg}

    def __getitem__(self, metric: str) -> float:
        """By its published name, such as "POS@10"."""
        name, _, k = metric.upper().partition("@")
        if name in ("POS", "NEG") and k.isdecimal():
            return (self.pos if name == "POS" else self.neg)(int(k))
        return self.to_dict()[metric.upper()]

    def __repr__(self) -> str:
        figures = ", ".join(f"{name} {value:.3f}" for name, value in self.to_dict().items())
        return f"{counted(len(self.users), 'user')}: {figures}."


def fidelity(
    model: Model,
    orderings: Any,
    users: Any = None,
    *,
    histories: Any = None,
    candidates: Any = None,
    seed: int = 0,
    device: Device = "auto",
) -> Fidelity:
    """How fast each user's first item sinks as their history is removed in the order given.

    `orderings` is `reasons(n=1, size=None)`; a table or file with the columns `user` and `reasons`;
    {user: items, most important first}; {user: {item: weight}}; or a baseline, "cosine" or "random". The
    model stays as it is. `histories` and `candidates` are as for `recommend`, and `users` picks some.
    """
    everyone = trained(model).kept_users(choose_device(device))
    table = None if isinstance(orderings, str) and orderings in _BASELINES else read_orderings(orderings)
    if table is not None:
        if users is not None:
            table = table.take(_rows_for(table, users))
        users = table["user"]
    audience = Audience(everyone, users, histories, [candidates]).all_known()
    batch, allowed = audience.batch.rescored(), audience.candidates(candidates)
    targets = batch.top(1, allowed)[0][:, 0]
    judged = ((targets >= 0) & (batch.spans.length > 0)).nonzero()[:, 0]
    if len(judged) == 0:
        raise InputError("There is no user with both a history and a recommendation to judge.")
    if len(judged) < len(batch):
        note(f"Left out {counted(len(batch) - len(judged), 'user')} without a history or a recommendation.")
    batch, allowed, targets = batch[judged], allowed[judged], targets[judged]
    if table is None:
        weights = _BASELINES[orderings](model.data, batch, targets, checks.whole("seed", seed, least=0))
        places = _places_by_weight(batch, weights)
    else:
        table = table.take(judged.cpu().numpy())
        places = _places_as_listed(batch, table)
        if "item" in table.column_names and table["item"].null_count == 0:
            targets = _as_stated(batch, allowed, targets, table["item"])
    curves = _curves(batch, allowed, targets, as_tensor(places, batch.device))
    return Fidelity(batch.data.user_ids[batch.rows.cpu().numpy()], *(each.cpu().numpy() for each in curves))


def _curves(users: UserBatch, candidates: Candidates, targets: Tensor, places: Tensor) -> list[Tensor]:
    """Each user occurs three times for each step: without the first bins, the last ones, and the others."""
    histories, each, found = Spans.packed(users.spans.length), 3 * (BINS + 1), []
    copies = torch.arange(len(users) * each, device=users.device)
    costs = users.spans.length + (0 if candidates.own is None else candidates.own.length)
    for own in pieces(costs[copies // each], _INTERACTIONS_AT_ONCE):
        progress.report("Removing", int(own[0]), len(copies))
        user, way, step = own // each, own % each // (BINS + 1), own % (BINS + 1)
        spans = histories[user]
        cut = step * (spans.length // BINS) + (spans.length % BINS).minimum(step)
        low = torch.where(way == 0, 0, torch.where(way == 1, spans.length - cut, cut))
        high, owners, place = cut.where(way == 0, spans.length), spans.owners(), places[spans.indices()]
        gone = (place >= low[owners]) & (place < high[owners])
        after = users[user].without(Lists.of_mask(gone, Spans.packed(spans.length)))
        ranks = torch.zeros_like(own)
        if len(ranked := (way < 2).nonzero()[:, 0]):
            ranks[ranked] = after[ranked].ranks(targets[user[ranked]], candidates[user[ranked]])
        found.append((ranks, after.scores(targets[user, None])))
    progress.report("Removing", len(copies), len(copies))
    (ranks, reverse_ranks, _), (scores, _, inserted) = (
        torch.cat(parts).view(-1, 3, BINS + 1).unbind(1) for parts in zip(*found, strict=True)
    )
    if not ((ranks > 0).all() and (reverse_ranks > 0).all() and (scores + inserted).isfinite().all()):
        raise InputError(
            "The model gives no finite score for some shortened histories. Fidelity goes down to the empty "
            "one, so have the model score that too."
        )
    return [ranks, scores, reverse_ranks, inserted]


def _as_stated(users: UserBatch, candidates: Candidates, firsts: Tensor, items: pa.ChunkedArray) -> Tensor:
    """An ordering may be for any of the items that tie for first place."""
    stated = as_tensor(users.data.item_rows(items), users.device).int()
    is_first = users.ranks(stated, candidates) == 1
    if others := int((~is_first).sum()):
        note(
            f"{counted(others, 'ordering')} for another item than the first, which is the one judged. "
            "Is this the same model, with the same candidates and the claim 'rescored'?"
        )
    return stated.where(is_first, firsts)


def _rows_for(table: pa.Table, users: Any) -> np.ndarray:
    distinct, first = np.unique(table["user"].to_numpy().astype(str), return_index=True)
    return first[ids.rows_of(distinct, users, "user")]


def _entries(users: UserBatch) -> tuple[np.ndarray, np.ndarray]:
    """The histories end to end: whose each interaction is, and its item."""
    owners, items = Lists(users.spans, users.items).entries()
    return owners.cpu().numpy(), items.cpu().numpy()


def _places_by_weight(users: UserBatch, weights: np.ndarray) -> np.ndarray:
    owners, _ = _entries(users)
    return np.lexsort((-weights, owners)).argsort() - owners.searchsorted(owners)


def _places_as_listed(users: UserBatch, table: pa.Table) -> np.ndarray:
    data, lists = users.data, table["reasons"].combine_chunks()
    (owners, items), listers = _entries(users), lists.value_parent_indices().to_numpy()
    keys = listers * data.n_items + data.item_rows(lists.flatten())
    sizes, lengths, order = (
        np.bincount(listers, minlength=len(users)),
        users.spans.length.cpu().numpy(),
        keys.argsort(),
    )
    wrong = sizes != lengths
    if not wrong.any():
        wrong[owners[keys[order] != owners * data.n_items + items]] = True
    if wrong.any():
        at = int(wrong.argmax())
        raise InputError(
            f"The ordering of user {table['user'][at].as_py()!r} must name each of the {lengths[at]:,} items "
            f"of their history once, and nothing else. It has {sizes[at]:,}. From reasons, ask with "
            "size=None; for new histories, give them here too."
        )
    return order - owners.searchsorted(owners)


def _cosine(data: Interactions, users: UserBatch, targets: Tensor, seed: int) -> np.ndarray:
    """Of each item with the target, by who has had them in the model's data."""
    had = scipy.sparse.csr_array(
        (np.ones(len(data), np.float32), data.items, data.offsets), (data.n_users, data.n_items)
    )
    by_item, (owners, items) = had.T.tocsr(), _entries(users)
    distinct, which = np.unique(targets.cpu().numpy(), return_inverse=True)
    together, order = np.empty(len(items)), which[owners].argsort(kind="stable")
    for target, own in zip(distinct, np.split(order, np.bincount(which[owners]).cumsum()), strict=False):
        together[own] = had[by_item[[target]].indices].sum(0)[items[own]]
    return together / np.sqrt(np.diff(by_item.indptr).clip(1))[items]


def _random(data: Interactions, users: UserBatch, targets: Tensor, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random(users.spans.total)


_BASELINES: Mapping[str, Any] = {"cosine": _cosine, "random": _random}
