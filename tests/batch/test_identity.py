"""Resumed work knows the caller's functions by what they hold and do, not by their names."""

import functools
import inspect
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast import progress
from cfrec_fast.errors import InputError
from cfrec_fast.identity import digest

# Each program defines `f` under one name, and N stands for the one thing that differs.
PROGRAMS = {
    "constant": "def f(x): return x + N",
    "default": "def f(x, n=N): return x + n",
    "keyword default": "def f(x, *, n=N): return x + n",
    "closure": "f = (lambda n: lambda x: x + n)(N)",
    "global": "n = N\ndef f(x): return [x + n for _ in 'a']",
    "global array": "n = np.zeros(5000); n[2500] = N\ndef f(x): return n[x]",
    "helper": "def g(x): return g(x - N) if x else 0\ndef f(x): return g(x)",
    "partial": "f = functools.partial(max, N)",
    "partial's keyword": "f = functools.partial(np.roll, shift=N)",
    "object's state": "class F:\n def __call__(self): return self.n\nf = F(); f.n = {N, 'a', 'b', 'c'}",
    "object's code": "class F:\n def __call__(self): return N\nf = F()",
    "object's base": "class G:\n @property\n def n(self): return N\nclass F(G):\n def g(s): s.n\nf = F().g",
    "slots": "class F:\n __slots__ = 'n'\n def g(self): return self.n\no = F(); o.n = N; f = o.g",
    "beside a lock": "lock = threading.Lock()\ndef f(x):\n with lock: return N",
    "cached": "@functools.cache\ndef f(x): return N",
    "library's decorator": "@torch.no_grad()\ndef f(x): return N",
    "vectorized": "f = np.vectorize(lambda x: N)",
    "own module": "m = type(np)('mine'); m.n = N\ndef f(x): return m.n",
    "module's weights": "f = torch.nn.Linear(1, 1, bias=False).bfloat16(); f.weight.data.fill_(N)",
    "module's layers": "f = torch.nn.Sequential(torch.nn.LeakyReLU(N))",
    "sparse": "n = torch.eye(2).mul(N).to_sparse()\ndef f(x): return n @ x",
    "generator's seed": "n = np.random.default_rng(N)\ndef f(x): return n.random()",
}
IMPORTS = {"np": np, "torch": torch, "functools": functools, "threading": threading}


def defined(program, n):
    names = {"__name__": "__main__", **IMPORTS}
    exec(program.replace("N", str(n)), names)
    return names["f"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_function_is_known_by_its_content(name):
    one, again, other = (digest(defined(PROGRAMS[name], n)) for n in (1, 1, 2))
    assert one == again != other


def test_another_process_gets_the_same_digests():
    script = f"import {', '.join(['functools', 'threading', 'torch', 'numpy as np'])}\n"
    script += f"from cfrec_fast.identity import digest\nIMPORTS = {{n: eval(n) for n in {list(IMPORTS)}}}\n"
    script += (
        f"{inspect.getsource(defined)}\nprint(*(digest(defined(p, 1)) for p in {list(PROGRAMS.values())}))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).split()
    assert dict(zip(PROGRAMS, printed, strict=True)) == {
        name: digest(defined(program, 1)) for name, program in PROGRAMS.items()
    }


@pytest.mark.parametrize(
    "untrained", [cf.MF(), cf.ImplicitMF(sweeps=1), cf.NCF(steps=5), cf.FM(sweeps=5, burn_in=0)], ids=repr
)
def test_a_model_stays_itself_when_used_and_saved(untrained, model, tmp_path):
    fitted = untrained.fit(model.data, device="cpu")
    before = digest(fitted)
    cf.Explainer(fitted).explain([1]), fitted.recommend(1), fitted.data.events
    fitted.save(tmp_path / "model")
    assert digest(fitted) == before == digest(cf.load(tmp_path / "model"))


def begin(explainer, folder):
    def stop(task, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with progress.listen(stop), pytest.raises(KeyboardInterrupt):
        cf.explain_to(explainer, folder, shard_size=40)


def searching(column):
    return lambda scores, influence: ([column()], 1)


def test_a_folder_continues_with_the_same_function_only(model, tmp_path):
    begin(cf.Explainer(model, search=searching(lambda: 0)), tmp_path)
    with pytest.raises(InputError, match="another function"):
        cf.explain_to(cf.Explainer(model, search=searching(lambda: 1)), tmp_path, shard_size=40)
    same = cf.Explainer(model, search=searching(lambda: 0))
    cf.explain_to(same, tmp_path, shard_size=40)
    assert cf.read_explanations(tmp_path) == same.explain()


def test_a_function_that_reads_a_changed_file_is_refused(model, tmp_path):
    (setting := tmp_path / "column").write_text("0")
    explainer = cf.Explainer(model, search=searching(lambda: int(setting.read_text())))
    begin(explainer, tmp_path / "why")
    setting.write_text("1")
    with pytest.raises(InputError, match="other answers now"):
        cf.explain_to(explainer, tmp_path / "why", shard_size=40)
    assert len(list((tmp_path / "why").iterdir())) == 2


def test_folders_and_workers_get_every_keyword_of_the_explainer(explainer):
    assert {"model", *explainer.arguments} == set(inspect.signature(cf.Explainer).parameters)


def test_the_same_weights_under_another_penalty_are_another_model(model, tmp_path):
    one, other = (cf.MF.from_weights(model.data, model.weights, regularization=each) for each in (3, 30))
    begin(cf.Explainer(one), tmp_path)
    with pytest.raises(InputError, match="another model"):
        cf.explain_to(cf.Explainer(other), tmp_path, shard_size=40)


class Biased(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        for name in ("user", "item", "user_bias", "item_bias"):
            table = weights[name].clone().view(len(weights[name]), -1)
            self.add_module(name, torch.nn.Embedding.from_pretrained(table, freeze=False))
        self.mean = float(weights["mean"])

    def forward(self, users, items):
        biases = self.user_bias(users) + self.item_bias(items)
        return (self.user(users) * self.item(items)).sum(-1) + biases[..., 0] + self.mean


def test_checkpoints_know_the_function_that_retrains(model, tmp_path):
    def placebo(factor):
        def retrain(module, data):
            module.user.weight.data *= factor

        wrapped = cf.wrap(Biased(model.weights), model.data, retrain=retrain)
        return cf.verify(wrapped, cf.Explainer(wrapped).explain(), sample=5, checkpoints=tmp_path).placebo

    assert placebo(1) == 0
    kept = set(tmp_path.iterdir())
    assert placebo(1) == 0
    assert set(tmp_path.iterdir()) == kept
    assert placebo(-1) > 0.5
