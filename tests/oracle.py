"""Slow, plain float64 versions of the package's maths. They share no code with it.

Users and items are row numbers here, and `weights` is a dict under the names of `from_weights`.
"""

import itertools
from typing import NamedTuple

import numpy as np
import torch

KINK_BAND = 5e-6
"""ReLU's slope in Jacobians is 1/2 where |z| <= KINK_BAND. Training uses the ordinary slope.

From 5e-6 on, float32 and float64 give the same ACCENT sets for all 452 users of `ncf-converged` (420 with no
band). From 1e-5 on, influence on `ncf-published` moves away from the original implementation's.
"""
PAIR_DAMPING = 1e-6


class Ratings(NamedTuple):
    """One entry per interaction, sorted by user and then by item."""

    users: torch.Tensor
    items: torch.Tensor
    values: torch.Tensor

    @classmethod
    def of(cls, data):
        users = np.repeat(np.arange(data.n_users), np.diff(data.offsets))
        return cls(torch.tensor(users), torch.tensor(data.items).long(), torch.tensor(data.values).double())

    def where(self, mask):
        return Ratings(*(column[mask] for column in self))


class Found(NamedTuple):
    removed: list  # positions in the history, in the order taken
    replacement: int  # position in the top K
    lead: float  # estimated score of the replacement minus that of the old item


def relu_with_band(z):
    slope = torch.where(z.abs() <= KINK_BAND, 0.5, (z > 0).to(z.dtype))
    return z.relu().detach() + slope * (z - z.detach())


def vectors(weights, side):
    """Every user's p or every item's q: [mlp, gmf] for NCF, [factors, bias] for MF."""
    names = (side, f"{side}_bias") if "mean" in weights else (f"{side}_mlp", f"{side}_gmf")
    return torch.column_stack([weights[name] for name in names])


def score(weights, p, q, relu=relu_with_band):
    """f(p, q), row by row."""
    if "mean" in weights:
        return weights["mean"].reshape(()) + (p[:, :-1] * q[:, :-1]).sum(1) + p[:, -1] + q[:, -1]
    dim = weights["user_mlp"].shape[1]
    hidden = torch.cat([p[:, :dim], q[:, :dim]], 1)
    for n in range(sum(name.startswith("layers.") for name in weights) // 2):
        hidden = relu(hidden @ weights[f"layers.{n}.weight"].T + weights[f"layers.{n}.bias"])
    features = torch.cat([hidden, p[:, dim:] * q[:, dim:]], 1)
    return (features @ weights["out.weight"].T + weights["out.bias"])[:, 0]


def penalty_of(model):
    return model.regularization if "mean" in model.weights else len(model.data) * model.embedding_decay / 2


class Oracle:
    """A trained model and its ratings. `penalty` is λ in the user problem Σ r² + λ‖p‖²."""

    def __init__(self, weights, ratings, penalty, dtype=torch.float64):
        self.weights = {name: torch.as_tensor(tensor).to(dtype) for name, tensor in weights.items()}
        self.ratings = ratings._replace(values=ratings.values.to(dtype))
        self.penalty = penalty
        self.p, self.q = vectors(self.weights, "user"), vectors(self.weights, "item")

    @classmethod
    def of(cls, model):
        return cls(model.weights, Ratings.of(model.data), penalty_of(model))

    def history(self, user):
        return self.ratings.where(self.ratings.users == user)

    def predict(self, users, items):
        return score(self.weights, self.p[users], self.q[items])

    def catalogue(self, user, p=None):
        """The score of every item at the user's vector, or at `p`; -inf for items the user has had."""
        scores = score(self.weights, (self.p[user] if p is None else p).expand(len(self.q), -1), self.q)
        return scores.index_fill(0, self.history(user).items, -torch.inf)

    def top(self, user, k, p=None):
        """Up to k items and their scores, best first; of equal scores the lower item row comes first."""
        scores, items = self.catalogue(user, p).sort(descending=True, stable=True)
        k = min(k, int(scores.isfinite().sum()))
        return items[:k], scores[:k]

    def jacobians(self, users, items):
        """∂f/∂p and ∂f/∂q, one row for each pair of a user and an item."""
        users, items = torch.broadcast_tensors(torch.as_tensor(users), torch.as_tensor(items))
        p, q = self.p[users].requires_grad_(), self.q[items].requires_grad_()
        return torch.autograd.grad(score(self.weights, p, q).sum(), (p, q))

    def influence(self, user, items, scope="pair"):
        """[items, history]: the old score of an item minus its estimated score without an interaction."""
        history = self.history(user)
        residuals = self.predict(history.users, history.items) - history.values
        rows, _ = self.jacobians(user, history.items)
        of_item = {"pair": self._pair_influence, "user": self._user_influence}[scope]
        return torch.stack([of_item(user, int(item), rows, residuals) for item in items])

    def _user_influence(self, user, item, rows, residuals):
        """−r_j J_jᵀ (JᵀJ + λI)⁻¹ J_c"""
        by_user, _ = self.jacobians(user, [item])
        return -residuals * (rows @ _solve(rows.T @ rows, self.penalty, by_user[0]))

    def _pair_influence(self, user, item, rows, residuals):
        """−[(2 r_j J_j + wd·p)ᵀ A(J)⁻¹ J_c + wd·q_cᵀ A(G)⁻¹ g_c] / m, A(X) = 2XᵀX/m + (wd + 1e-6) I"""
        by_user, by_item = self.jacobians(user, [item])
        _, item_rows = self.jacobians(self.ratings.users[self.ratings.items == item], item)
        m = max(len(rows) + len(item_rows), 1)
        decay = 2 * self.penalty / len(self.ratings.values)
        user_step = _solve(2 * rows.T @ rows / m, decay + PAIR_DAMPING, by_user[0])
        item_step = _solve(2 * item_rows.T @ item_rows / m, decay + PAIR_DAMPING, by_item[0])
        gradients = 2 * residuals[:, None] * rows + decay * self.p[user]
        return -(gradients @ user_step + decay * self.q[item] @ item_step) / m

    def explain(self, user, search, scope="pair", k=5, max_size=None):
        """(item, sorted removed items, replacement) by `greedy` or `iterative_greedy`."""
        items, scores = self.top(user, k)
        found = search(scores, self.influence(user, items, scope), max_size)
        if found is None:
            return int(items[0]), [], None
        removed = self.history(user).items[found.removed]
        return int(items[0]), sorted(removed.tolist()), int(items[found.replacement])


def _solve(gram, shift, right):
    return torch.linalg.solve(gram + shift * torch.eye(len(gram), dtype=gram.dtype), right)


def _removal_order(gains, max_size):
    """What both searches may take, in order.

    Largest gain first, the earlier history position among equal gains; only gains above zero; at most
    `max_size` rows if that is given, and never the whole history (so a history of one has no explanation).
    """
    order = sorted(range(len(gains)), key=lambda row: -gains[row])
    return [row for row in order if gains[row] > 0][: len(gains) - 1][:max_size]


def greedy(scores, influence, max_size=None):
    """FIA (paper, 4.3.1). `scores` is the top K, best first; `influence` is [K, history].

    Takes rows in the `_removal_order` of their influence on the old item, subtracting each row's influence
    from all K scores. Stops as soon as a runner-up is strictly above the old item. The replacement is the
    item with the highest estimated score then, the better-ranked among equals. None if the rows run out.
    """
    scores, influence = np.array(scores.tolist()), np.array(influence.tolist())
    order = _removal_order(influence[0], max_size)
    for size, row in enumerate(order, 1):
        scores -= influence[:, row]
        if leader := int(scores.argmax()):
            return Found(order[:size], leader, scores[leader] - scores[0])
    return None


def iterative_greedy(scores, influence, max_size=None):
    """ACCENT (paper, 4.3.2), with the arguments of `greedy`.

    For each runner-up, takes rows in the `_removal_order` of their influence on its gap to the old item,
    until that gap is strictly below zero; other items are ignored. The smallest set wins, then the most
    negative gap, then the better-ranked runner-up. None if the rows run out for every runner-up.
    """
    scores, influence = np.array(scores.tolist()), np.array(influence.tolist())
    sets = []
    for rival in range(1, len(scores)):
        gap, gains = scores[0] - scores[rival], influence[0] - influence[rival]
        order = _removal_order(gains, max_size)
        for size, row in enumerate(order, 1):
            gap -= gains[row]
            if gap < 0:
                sets.append(Found(order[:size], rival, -gap))
                break
    return min(sets, key=lambda found: (len(found.removed), -found.lead), default=None)


class AdaptedProblem:
    """An MF user's problem Σ w_j (f_j − t_j)² + λ‖p‖², in which the history's items yield.

    With l_j = g_jᵀ B_j⁻¹ g_j and h_j = l_j/(1 − l_j): w_j = 1/(1 + h_j) and t_j = y_j − h_j·r_j.
    """

    def __init__(self, oracle, user):
        self.oracle, self.user = oracle, user
        history = oracle.history(user)
        self.items = history.items
        self.rows, by_item = oracle.jacobians(user, self.items)
        leverage = torch.zeros_like(history.values)
        for j, item in enumerate(self.items):
            _, block = oracle.jacobians(oracle.ratings.users[oracle.ratings.items == item], item)
            leverage[j] = by_item[j] @ _solve(block.T @ block, oracle.penalty, by_item[j])
        give = leverage / (1 - leverage)
        predicted = oracle.predict(history.users, self.items)
        self.row_weights = 1 / (1 + give)
        fixed_part = predicted - self.rows @ oracle.p[user]
        self.targets = history.values - give * (predicted - history.values) - fixed_part

    def refit(self, sets):
        """The exact minimiser without each of `sets` ([sets, size] positions in the history)."""
        kept = self.row_weights.repeat(len(sets), 1).scatter(1, torch.as_tensor(sets).long(), 0.0)
        # The dual form, p = Jᵀ(W J Jᵀ + λI)⁻¹ W t, is small for the histories that can be enumerated.
        system = kept[:, :, None] * (self.rows @ self.rows.T)
        system.diagonal(dim1=1, dim2=2).add_(self.oracle.penalty)
        return torch.linalg.solve(system, kept * self.targets) @ self.rows

    def catalogue_without(self, removed_items):
        positions = [self.items.tolist().index(item) for item in removed_items]
        return self.oracle.catalogue(self.user, self.refit([positions])[0])

    def smallest_size(self, k=5, margin=0.0, max_size=50):
        """Size of the smallest set that puts a runner-up ahead of the catalogue by `margin`, or None."""
        oracle = self.oracle
        top, _ = oracle.top(self.user, k)
        slopes, _ = oracle.jacobians(self.user, torch.arange(len(oracle.q)))
        trained = oracle.catalogue(self.user)
        for size in range(1, min(max_size, len(self.items) - 1) + 1):
            for sets in torch.tensor(list(itertools.combinations(range(len(self.items)), size))).split(4096):
                moves = self.refit(sets) - oracle.p[self.user]
                moves = moves[(trained[top] + moves @ slopes[top].T).argmax(1) > 0]
                scores, leaders = (trained + moves @ slopes.T).topk(2)
                if (torch.isin(leaders[:, 0], top[1:]) & (scores[:, 0] - scores[:, 1] > margin)).any():
                    return size
        return None


def ncf_objective(weights, ratings, weight_decay, embedding_decay):
    """mean(r²) + ½·weight_decay·‖weights‖² + ½·embedding_decay·‖embeddings‖², biases free."""
    p, q = vectors(weights, "user"), vectors(weights, "item")
    residuals = score(weights, p[ratings.users], q[ratings.items], torch.relu) - ratings.values
    layers = sum(tensor.square().sum() for name, tensor in weights.items() if name.endswith(".weight"))
    embeddings = p.square().sum() + q.square().sum()
    return residuals.square().mean() + weight_decay / 2 * layers + embedding_decay / 2 * embeddings


def adam_steps(weights, ratings, rates, weight_decay, embedding_decay):
    """The NCF weights after one full-batch Adam step at each of `rates`."""
    weights = {name: tensor.double().clone().requires_grad_() for name, tensor in weights.items()}
    optimizer = torch.optim.Adam(weights.values())
    for rate in rates:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        ncf_objective(weights, ratings, weight_decay, embedding_decay).backward()
        optimizer.step()
    return {name: tensor.detach() for name, tensor in weights.items()}


def als_sweep(weights, ratings, regularization, order=("user", "item")):
    """The MF weights after solving every row of each side in turn, around the fixed mean."""
    weights = {name: tensor.double().clone() for name, tensor in weights.items()}
    for side in order:
        own, other = ratings[:2] if side == "user" else ratings[1::-1]
        partners = vectors(weights, "item" if side == "user" else "user")
        for row in range(len(weights[side])):
            rows = partners[other[own == row]]
            targets = ratings.values[own == row] - weights["mean"].reshape(()) - rows[:, -1]
            rows[:, -1] = 1
            solution = _solve(rows.T @ rows, regularization, rows.T @ targets)
            weights[side][row], weights[f"{side}_bias"][row] = solution[:-1], solution[-1]
    return weights
