"""Verification (paper, 5.1): retrain without each set, and count how often the explanation comes true."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from cfrec_fast.data.notes import counted
from cfrec_fast.errors import InputError
from cfrec_fast.evaluate.checkpoints import look_with_checkpoints
from cfrec_fast.evaluate.groups import share_out
from cfrec_fast.evaluate.ownership import check_made_by, shared_candidates, uses_shared
from cfrec_fast.evaluate.spread import look_on_cluster
from cfrec_fast.evaluate.statements import read_claims
from cfrec_fast.evaluate.verification import Verification
from cfrec_fast.explain.claims import Claims, Seen, after_retraining, look_after_retraining
from cfrec_fast.models import checks
from cfrec_fast.models.base import Model, trained
from cfrec_fast.models.users import UserBatch
from cfrec_fast.ops.native import Device, choose_device
from cfrec_fast.results.columns import column
from cfrec_fast.results.explanations import Explanations
from cfrec_fast.results.reading import read_explanations

log = logging.getLogger("cfrec_fast")

_AT_ONCE_ON_A_GPU = 128


def verify(
    model: Model,
    explanations: Any,
    *,
    protocol: str | None = None,
    sample: int | None = None,
    group: int = 1,
    seed: int = 0,
    steps: int | None = None,
    candidates: Any = None,
    device: Device = "auto",
    client: Any = None,
    checkpoints: str | os.PathLike[str] | None = None,
) -> Verification:
    """Judge explanations by retraining all of the model's parameters without each set.

    `explanations` may be any table, or file, of `user, item, removed, replacement`. `protocol` is "warm"
    (train on to convergence), "scratch" (replay the training) or "published" (as the original ACCENT code
    does); by default, the model's `protocol`, which its claims are about.
    `sample` checks that many, drawn with `seed`. `group` users share a retraining, and identical sets
    always do. `steps` overrides the protocol's steps or sweeps. A `rescored` claim is judged by the model as
    it is, on the shorter history. With a Dask `client`, its workers retrain. With a folder
    of `checkpoints`, the same call continues after an interruption.
    """
    look = look_after_retraining if client is None else partial(look_on_cluster, client, device)
    model, device = trained(model), choose_device(device if client is None else "cpu")
    if checkpoints is not None:
        look = partial(look_with_checkpoints, look, Path(checkpoints).expanduser(), _at_once(device, client))
    group, steps = checks.whole("group", group), None if steps is None else checks.whole("steps", steps)
    if not isinstance(explanations, Explanations):
        explanations = read_explanations(explanations)
    if len(explanations) == 0:
        raise InputError("There are no explanations to verify. Of reasons, only decisive ones make a claim.")
    indices = np.arange(len(explanations))
    if sample is not None and checks.whole("sample", sample) < len(indices):
        indices = np.sort(
            np.random.default_rng(checks.whole("seed", seed, least=0)).choice(indices, sample, replace=False)
        )
    explanations = explanations[indices]
    check_made_by(model, explanations, candidates)
    table, everyone = explanations.table, model.users(device)
    # A replay of another length would give another model, whatever is removed.
    protocol = protocol or (model if steps is None else type(model)).protocol
    known = pc.invert(pc.is_in(table["cause"], pa.array(["unknown_user"]))).to_numpy()
    judges = np.where(table["claim"].to_numpy() == "rescored", "rescored", protocol)
    judges = np.where(column(table, "history").is_valid().to_numpy(zero_copy_only=False), "fold-in", judges)
    shared, is_shared = shared_candidates(explanations, candidates), uses_shared(table)
    verdicts = [np.zeros(len(table), dtype) for dtype in (int, bool, bool, bool, bool, np.float32, int)]
    for judge, restricted in sorted(set(zip(judges[known].tolist(), is_shared[known].tolist(), strict=True))):
        own = np.flatnonzero(known & (judges == judge) & (is_shared == restricted))
        claims, histories = read_claims(model, table.take(own), shared if restricted else None, device)
        users = everyone[claims.users] if histories is None else everyone.fold_in(histories)
        if judge in ("rescored", "fold-in"):
            before = placebo = claims.look(users.rescored())
            after = claims.look(users.without(claims.sets))
        else:
            before, groups = claims.look(users), share_out(claims, group, users)
            after, placebo = after_retraining(
                model, claims, groups, protocol=protocol, steps=steps, look=look
            )
        for whole, part in zip(verdicts, _verdicts(claims, users, before, after, placebo), strict=True):
            whole[own] = part.cpu().numpy()
    named, group = " and ".join(np.unique(judges)), group if protocol in judges else 1
    judged: dict[str, Any] = {"explanations": explanations, "fingerprint": model.fingerprint()}
    return Verification(named, group, indices, table["user"].to_numpy(), *verdicts, **judged)


def _verdicts(
    claims: Claims, users: UserBatch, before: Seen, after: Seen, placebo: Seen
) -> tuple[Tensor, ...]:
    """The arrays of a `Verification`."""
    places, has_set = claims.top_n.clamp(min=1), claims.sets.length > 0
    unfounded = has_set & (before.item_rank >= places)
    if count := int(unfounded.sum()):
        log.warning(
            f"{counted(count, 'explanation')} with an item that this model does not recommend to the user: "
            "counted as not holding."
        )
    fair = has_set & ~unfounded
    return (
        claims.sets.length,
        fair & claims.hold(after),
        fair & after.passed,
        fair & (after.item_rank >= places),
        torch.where(
            claims.top_n > 0,
            (before.item_rank < places) & (placebo.item_rank >= places),
            placebo.first != before.first,
        ),
        before.lead.nan_to_num(torch.inf, torch.inf),
        users.spans.length,
    )


def _at_once(device: torch.device, client: Any) -> int:
    """Enough retrainings to keep the machines busy between two checkpoints."""
    if client is not None:
        return 2 * max(1, sum(client.nthreads().values()))
    return _AT_ONCE_ON_A_GPU if device.type == "cuda" else torch.get_num_threads()
