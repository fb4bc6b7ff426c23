"""The usual search on a black box: score every single removal, take the best, and repeat.

Each step is one batch for the user. Inputs are built without a Python loop, and only items inside a
sequence's window are tried, since no other can change a score.
"""

import torch

from baselines.networks import events_of, rows_of


@torch.inference_mode()
def leave_the_top(network, data, user, n=10, length=None, max_size=50, batch_size=256):
    """Item rows without which the user's first item leaves the top n, or None. Also counts the passes."""
    state = rows_of(data, torch.tensor([user]))[0] if length is None else events_of(data, user)
    history = torch.tensor(data.items[data.offsets[user] : data.offsets[user + 1]], dtype=torch.int64)
    state, history = (each.to(next(network.parameters()).device) for each in (state, history))
    whole = state[None] if length is None else _windows(state, state.new_tensor([-1]), length)
    item, removed, passes = network(whole)[0].index_fill(0, history, -torch.inf).argmax(), [], 1
    barred = torch.cat([history, item[None]])
    while len(removed) < min(max_size, len(history) - 1):
        tried, leads = state.nonzero()[:, 0] if length is None else state[-length:].unique(), []
        for part in tried.split(batch_size):
            scores = network(_rows(state, part) if length is None else _windows(state, part, length))
            own = scores[:, item].clone()
            leads.append(scores.index_fill_(1, barred, -torch.inf).topk(n).values[:, -1] - own)
        lead, best = torch.cat(leads).max(0)
        removed.append(int(tried[best]))
        passes += len(tried)
        if lead > 0:
            return removed, passes
        state = _rows(state, tried[best, None])[0] if length is None else state[state != tried[best]]
    return None, passes


@torch.inference_mode()
def lead_without(network, data, user, removed, n=10, length=None):
    """By how much the user's first item misses the top n without these item rows."""
    events, scores = events_of(data, user), []
    for left in (events, events[~torch.isin(events, torch.tensor(removed))]):
        row = torch.zeros(1, data.n_items).index_fill_(1, left, 1)
        inputs = row if length is None else _windows(left, torch.tensor([-1]), length)
        scores.append(network(inputs)[0].index_fill(0, events, -torch.inf))
    return float(scores[1].topk(n).values[-1] - scores[1][scores[0].argmax()])


def _rows(row, items):
    return row.repeat(len(items), 1).scatter_(1, items[:, None], 0)


def _windows(events, items, length):
    events = torch.nn.functional.pad(events, (length, 0), value=-2)
    events = events[-(length + int((events == items[:, None]).sum(1).max())) :]
    order = (events != items[:, None]).byte().argsort(dim=1, stable=True)
    return events[order[:, -length:]].clamp(min=-1)
