"""A mean and ridge biases for users and items, with both penalties tuned on a grid."""

from itertools import product

import numpy as np

PENALTIES = (1, 1.5, 2.5, 4, 6, 9, 14, 25)


def fit_biases(data, on_users, on_items):
    users, items, mean = data.users, data.items, data.values.mean(dtype="float64")
    user_counts, item_counts = np.diff(data.offsets), np.bincount(items, minlength=data.n_items)
    errors, of_users = data.values - mean, np.zeros(data.n_users)
    for _ in range(10):
        of_items = np.bincount(items, errors - of_users[users], data.n_items) / (item_counts + on_items)
        of_users = np.bincount(users, errors - of_items[items], data.n_users) / (user_counts + on_users)
    return lambda users, items: mean + of_users[users] + of_items[items]


def tuned_biases(data):
    """predict(user rows, item rows), with the penalties that do best on a fifth of `data`."""
    held_out = np.random.default_rng(2).random(len(data)) < 0.2
    train, test = data.select(~held_out), data.select(held_out)

    def error(penalties):
        return np.linalg.norm(fit_biases(train, *penalties)(test.users, test.items) - test.values)

    return fit_biases(data, *min(product(PENALTIES, PENALTIES), key=error))
