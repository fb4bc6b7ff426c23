"""ACCENT on a plain module, one user after another, with `torch.func` for the Jacobians."""

import numpy as np
import torch
from torch.func import grad_and_value, vmap


def accent_by_autograd(module, data, weight_decay, user_rows, k=5):
    """The sorted set and the replacement of each user. `module` is tests/adapters/outside.py's PlainNCF."""
    users = torch.cat([module.user_mlp.weight, module.user_gmf.weight], 1)
    items = torch.cat([module.item_mlp.weight, module.item_gmf.weight], 1)
    raters, rated, ratings = (torch.tensor(column) for column in (data.users, data.items, data.values))
    raters_of = raters[rated.argsort()].split(rated.bincount(minlength=len(items)).tolist())

    def score(user, item):
        (user_mlp, user_gmf), (item_mlp, item_gmf) = user.chunk(2), item.chunk(2)
        return module.head(user_mlp, item_mlp, user_gmf, item_gmf)

    by_user = vmap(grad_and_value(score, 0), (None, 0))
    by_item = vmap(grad_and_value(score, 1))
    answers = []
    for user in user_rows:
        own = slice(*data.offsets[user : user + 2])
        history = rated[own].long()
        scores = module(torch.full((len(items),), user), torch.arange(len(items)))
        best, top = scores.index_fill(0, history, -torch.inf).topk(k)
        jacobians, values = by_user(users[user], items[torch.cat([history, top])])
        of_history, of_top = jacobians.split([len(history), k])
        pulls = 2 * (values[:-k] - ratings[own])[:, None] * of_history + weight_decay * users[user]

        partners = [torch.cat([raters_of[item], torch.tensor([user])]) for item in top.tolist()]
        sizes = torch.tensor([len(group) for group in partners])
        of_items = by_item(users[torch.cat(partners)], items[top.repeat_interleave(sizes)])[0]
        of_items = of_items.split(sizes.tolist())
        rows = (len(history) + sizes - 1)[:, None, None]
        ridge = (weight_decay + 1e-6) * torch.eye(users.shape[1])
        user_steps = torch.linalg.solve(2 * of_history.T @ of_history / rows + ridge, of_top)
        item_grams = torch.stack([group[:-1].T @ group[:-1] for group in of_items])
        item_steps = torch.linalg.solve(2 * item_grams / rows + ridge, torch.stack([g[-1] for g in of_items]))
        item_terms = weight_decay * (items[top] * item_steps).sum(1, keepdim=True)
        influence = -(user_steps @ pulls.T + item_terms) / rows[:, 0]

        removed, slot = _iterative_greedy(best.numpy(), influence.numpy())
        replacement = data.item_ids[top[slot]].item() if slot else None
        answers.append((sorted(data.item_ids[history.numpy()[removed]].tolist()), replacement))
    return answers


def _iterative_greedy(scores, influence):
    options = []
    for slot in range(1, len(scores)):
        gains = influence[0] - influence[slot]
        order = np.argsort(-gains)
        gaps = scores[0] - scores[slot] - gains[order].cumsum()
        if (gaps < 0).any():
            size = int((gaps < 0).argmax()) + 1
            options.append((size, gaps[size - 1], slot, order[:size]))
    _, _, slot, removed = min(options, default=(0, 0, 0, []))
    return removed, slot
