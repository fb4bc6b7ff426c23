"""The one batched search loop, for every counterfactual whose search is not a kernel: grow, then prune."""

from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast.counterfactual.goal import Found, Goal, Proposer, Trials
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.status import Status


def grow_and_prune(goal: Goal, proposer: Proposer) -> Found:
    """The smallest accepted set wins. Failing that, the one with the largest positive lead is `weak`."""
    lengths, limit, rivals = goal.users.spans.length, goal.size_limit, goal.pool[:, goal.rank] >= 0
    best = proposer.start()
    current, stopped = best[rivals & (limit > 0)], torch.zeros_like(rivals)
    for _ in range(proposer.rounds):
        if len(current) == 0 or len(trials := proposer.propose(current)) == 0:
            break
        current = _best_of_each(proposer.confirm(trials))
        accepted, full = current.surplus > 0, current.size >= limit[current.owner]
        best = _with(best, current[accepted | (current.lead > best.lead[current.owner].clamp(min=0))])
        stopped[current.owner] = full
        current = current[~accepted & ~full]

    current = best[(best.surplus > 0) & (best.size > 1)]
    while proposer.prunes and len(current):
        current = _best_of_each(proposer.confirm(_without_each(current)))
        current = current[current.surplus > 0]
        best = _with(best, current)
        current = current[current.size > 1]

    status = proposer.status.masked_fill(stopped & (limit < lengths - 1), Status.at_limit)
    status[lengths == 0], status[~rivals] = Status.no_history, Status.no_candidates
    has_set = best.size > 0
    status[has_set] = torch.where(best.surplus > 0, Status.found, Status.weak).to(status)[has_set]
    answers = Answers.unwritten(goal.users.spans, goal.max_size)
    sets, lead = best.sets, best.lead.where(has_set, torch.nan)
    found = Answers(goal.max_size, sets.spans.begin, sets.values, sets.length.int(), best.slot, lead, status)
    answers.replace(best.owner, found)
    return Found(answers, best.surplus, proposer.after(best), change=proposer.change(best))


def _best_of_each(trials: Trials) -> Trials:
    """Each user's smallest accepted set, or else the closest, of those that lead if any does."""
    tier = trials.size.where(trials.surplus > 0, trials.removed.shape[1] + 2 - (trials.lead > 0).long())
    order = trials.surplus.nan_to_num(-torch.inf).argsort(descending=True, stable=True)
    order = order[(trials.owner * (trials.removed.shape[1] + 3) + tier)[order].argsort(stable=True)]
    return trials[order[trials.owner[order].diff(prepend=order.new_full((1,), -1)) > 0]]


def _without_each(sets: Trials) -> Trials:
    parents, places = (sets.removed >= 0).nonzero().T
    trials, columns = sets[parents], torch.arange(sets.removed.shape[1] - 1, device=places.device)
    return replace(trials, removed=trials.removed.gather(1, columns + (columns >= places[:, None])))


def _with(best: Trials, better: Trials) -> Trials:
    """`best`, which has a set for every user, with these in their owners' places."""

    def put(old: Tensor, new: Tensor) -> Tensor:
        return old.index_copy(0, better.owner, new)

    width = max(best.removed.shape[1], better.removed.shape[1])
    wide = (
        torch.nn.functional.pad(each.removed, (0, width - each.removed.shape[1]), value=-1)
        for each in (best, better)
    )
    numbers = (put(getattr(best, name), getattr(better, name)) for name in ("slot", "lead", "surplus"))
    slot, lead, surplus = numbers
    return Trials(best.owner, put(*wide), slot, lead, surplus, tuple(map(put, best.state, better.state)))
