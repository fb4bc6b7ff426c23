"""How long the experiments will take, from a few timed steps of each model."""

import time
from dataclasses import replace

import torch

from cfrec_fast import progress, tuning
from cfrec_fast.evaluate.paper.experiments import Experiments
from cfrec_fast.evaluate.paper.plan import Study
from cfrec_fast.models.base import Model
from cfrec_fast.models.factor import ncf_published
from cfrec_fast.models.retraining import retrain_each
from cfrec_fast.ops.native import choose_device

_PROBE = {"published": 100, "warm": 20, "continued": 3}
_SETTLING_STEPS = 18_000  # all five rounds, which the paper's weak decay tends to need
_NEW_SETS_PER_K = 0.2  # most sets stay the same as K grows


def seconds_for(study: Study, experiments: Experiments) -> float:
    """Workers are taken to be like this machine's threads."""
    setting, device, client = experiments.setting, experiments.device, experiments.client
    untrained = not experiments.is_trained(study)
    chosen = choose_device(device if client is None else "cpu")
    threads = torch.get_num_threads()
    share = 1.0 if client is None else threads / max(1, sum(client.nthreads().values()))
    with progress.listen(None):
        model = study.untrained(replace(setting, fm_sweeps=1)).fit(study.source.train, chosen)

        def step(protocol: str) -> float:
            return share * _seconds_per_step(model, protocol, chosen, threads)

        users = len(study.users(setting))
        retrainings = (
            1 + users * len(study.methods) * (1 + _NEW_SETS_PER_K * (len(study.ks) - 1)) / setting.group
        )
        if study.kind == "FM":
            sweep = step("continued")
            interactions = users * len(model.data) / model.data.n_users
            return sweep * (
                interactions * (setting.t2 + 3)
                + (retrainings + untrained * threads) * 1.1 * setting.fm_sweeps
            )
        run = step("published") / ncf_published.RUNS * setting.ncf_steps
        if setting.protocol == "published":
            return run * (untrained * threads + ncf_published.RUNS * retrainings)
        steps = untrained * _SETTLING_STEPS + retrainings * tuning.NCF_WARM_STEPS
        return untrained * run * threads + step("warm") * steps


def _seconds_per_step(model: Model, protocol: str, device: torch.device, abreast: int) -> float:
    """From two lengths, so that starting up cancels."""
    removals, times = [torch.empty(0, dtype=torch.int64, device=device)] * abreast, []
    for steps in (1, 1, 5 * _PROBE[protocol] + 1):
        start = time.perf_counter()
        retrain_each(model, removals, lambda *_: None, protocol=protocol, steps=steps, device=device)
        times.append(time.perf_counter() - start)
    return max(times[2] - times[1], times[2] / 4) / (5 * _PROBE[protocol] * abreast)
