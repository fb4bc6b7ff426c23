"""Runs the peers on a model or data set of the package."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.sparse
import torch

from baselines.accent import accent
from baselines.batching import Ragged
from baselines.training import retrain_warm
from measure import Timed, threads, timed, timed_at_best_threads
from oracle import Oracle, Ratings, penalty_of
from oracle_cases import answers_of, without


def pytorch_accent(model, device: str = "cpu", rounds: int = 3, compiled: bool = False) -> Timed:
    timer = timed_at_best_threads if device == "cpu" else timed
    # The package keeps a model and its data on the device, so the peer finds them there too.
    weights = {name: tensor.to(device) for name, tensor in model.weights.items()}
    options = {"compiled": compiled, "histories": Ragged.by_user(model.data, torch.device(device))}
    return timer(lambda: accent(weights, model.data, penalty_of(model), device, **options), rounds)


def same_answers(first: list[tuple], second: list[tuple]) -> float:
    """The share of users with the same item, set and replacement."""
    return float(np.mean([a == b for a, b in zip(first, second, strict=True)]))


def same_as_pytorch(why, data, answers) -> float:
    return same_answers(answers_of(why), answers.by_user(data))


def holds_on(weights, data, explanation) -> bool:
    """Whether retrained `weights` put the replacement first among the items that the user never had."""
    top, _ = Oracle(weights, Ratings.of(data), 0.0).top(int(data.user_rows([explanation.user])[0]), 1)
    return data.item_ids[int(top)] == explanation.replacement


def pytorch_verdicts(model, why) -> np.ndarray:
    """One retraining on each core, which is quicker than all cores on one."""

    def holds(one) -> bool:
        return holds_on(retrain_warm(model, without(model.data, one.user, one.removed)), model.data, one)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool, threads(1):
        return np.array(list(pool.map(holds, why)))


def implicit_als(model):
    """implicit's ALS holding an MF model's factors, and its matrix of users by items."""
    from implicit.cpu.als import AlternatingLeastSquares

    data, weights = model.data, model.weights
    peer = AlternatingLeastSquares(weights["user"].shape[1], regularization=model.regularization)
    peer.user_factors, peer.item_factors = (weights[side].numpy().copy() for side in ("user", "item"))
    arrays = data.values.copy(), data.items.copy(), data.offsets.astype(np.int32)
    return peer, scipy.sparse.csr_matrix(arrays, shape=(data.n_users, data.n_items))


def surprise_rmse(algorithm, train, test) -> float:
    import surprise

    reader = surprise.Reader(rating_scale=(train.values.min(), train.values.max()))
    algorithm.fit(surprise.Dataset.load_from_df(train.to_arrow().to_pandas(), reader).build_full_trainset())
    predictions = algorithm.test(test.to_arrow().to_pandas().itertuples(index=False))
    return surprise.accuracy.rmse(predictions, verbose=False)
