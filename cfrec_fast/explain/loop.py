"""The one batched search loop, for every counterfactual whose search is not a kernel: grow, then prune."""

from dataclasses import replace

import torch
from torch import Tensor

from cfrec_fast.counterfactual.goal import Found, Goal, Proposer, Trials
from cfrec_fast.ops.answers import Answers
from cfrec_fast.ops.status import Status


def grow_and_prune(goal: Goal, proposer: Proposer) -> Found:
    """The smallest accepted set wins. Failing that, the one with the largest positive lead is `weak`."""
    rivals = goal.pool[:, goal.rank] >= 0
    best = proposer.start()
    current = best[rivals & (goal.size_limit > 0)]
    for _ in range(proposer.rounds):
        if len(current) == 0 or len(trials := proposer.propose(current)) == 0:
            break
        trials = proposer.confirm(trials)
        best = _with(best, _improvements(trials.best_of_each(), best))
        current = proposer.following(trials, best)

    current = best[(best.surplus > 0) & (best.size > 1)]
    while proposer.prunes and len(current):
        current = proposer.confirm(_without_each(current)).best_of_each()
        current = current[current.surplus > 0]
        best = _with(best, current)
        current = current[current.size > 1]

    status = proposer.status.clone()
    has_failed, is_empty = status == Status.failed, goal.users.spans.length == 0
    status[is_empty], status[~rivals] = Status.no_history, Status.no_candidates
    status[has_failed], status[has_failed & is_empty] = Status.failed, Status.no_history
    has_set = best.size > 0
    status[has_set] = torch.where(best.surplus > 0, Status.found, Status.weak).to(status)[has_set]
    answers = Answers.unwritten(goal.users.spans, goal.max_size)
    sets, lead = best.sets, best.lead.where(has_set, torch.nan)
    found = Answers(goal.max_size, sets.spans.begin, sets.values, sets.length.int(), best.slot, lead, status)
    answers.replace(best.owner, found)
    return Found(answers, best.surplus, proposer.after(best), proposer.smallest(best), proposer.change(best))


def _improvements(new: Trials, best: Trials) -> Trials:
    old, accepted = best[new.owner], new.surplus > 0
    better = accepted | (new.lead > old.lead.clamp(min=0))
    return new[better.where(~(old.surplus > 0) | (old.size == 0), accepted & (new.size < old.size))]


def _without_each(sets: Trials) -> Trials:
    parents, places = (sets.removed >= 0).nonzero().T
    trials, columns = sets[parents], torch.arange(sets.removed.shape[1] - 1, device=places.device)
    return replace(trials, removed=trials.removed.gather(1, columns + (columns >= places[:, None])))


def _with(best: Trials, better: Trials) -> Trials:
    """`best`, which has a set for every user, with these in their owners' places."""

    def put(old: Tensor, new: Tensor) -> Tensor:
        return old.index_copy(0, better.owner, new)

    width = max(best.removed.shape[1], better.removed.shape[1])
    wide = (each.padded(width) for each in (best, better))
    numbers = (put(getattr(best, name), getattr(better, name)) for name in ("slot", "lead", "surplus"))
    slot, lead, surplus = numbers
    return Trials(best.owner, put(*wide), slot, lead, surplus, tuple(map(put, best.state, better.state)))
