"""Past a stated limit, a call is refused before it takes memory. tests/data has the limits on data."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

VAST = 10**9
SETTINGS = {
    "dim": ["MF(N)", "ImplicitMF(N)", "NCF(N)", "NCF(gmf_rank=N)"],
    "FM dim": ["FM(N)"],
    "samples": ["FM(samples=N, sweeps=N)"],
    "hidden width": ["NCF(hidden=[8, N])"],
    "layers": ["NCF(hidden=range(1, N + 1))"],
}
WEIGHTS = {
    "dim": [
        "cf.MF.from_weights(data, {**model.weights, 'user': zeros(30, N)}, regularization=1)",
        "cf.MF.from_weights(data, {**model.weights, 'user': zeros(30, N).numpy()}, regularization=1)",
        "cf.NCF.from_weights(data, {'user_mlp': zeros(30, N), 'layers.0.bias': zeros(8)}, weight_decay=1)",
        "cf.load(file_of_8_gb('mf', dim=N))",
    ],
    "hidden width": [
        "cf.NCF.from_weights(data, {'user_mlp': zeros(30, 8), 'layers.0.bias': zeros(N)}, weight_decay=1)",
        "cf.load(file_of_8_gb('ncf', hidden=[N]))",
    ],
    "samples": ["cf.load(file_of_8_gb('fm', samples=N))"],
}
QUESTIONS = {
    "k": ["cf.Explainer(model, k=N)", "cf.Explainer(model, 'accent', k=N)"],
    "n": ["model.recommend(1, N)", "explainer.what_if(1, [], N)", "cf.accuracy(model, data, N)"],
    "top_n": [
        "explainer.explain(top_n=N)",
        "cf.explain_to(explainer, 'why', top_n=N)",
        "cf.explain_in_shards(explainer, top_n={30: N})",
        "cf.verify(model, [{**row, 'top_n': N}])",
    ],
}
CALLS = [
    *((limit, f"cf.{call}.fit(data)") for limit, calls in SETTINGS.items() for call in calls),
    *((limit, call) for table in (WEIGHTS, QUESTIONS) for limit, calls in table.items() for call in calls),
]


def file_of_8_gb(kind, format=1, **settings):
    """Of which only the header takes room on the disk."""
    size = 8 * VAST
    about = {"format": format, "sha256": "", "description": {"model": kind, "settings": settings}}
    tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({"__metadata__": {"cfrec_fast": json.dumps(about)}, "user": tensor}).encode()
    with Path("model").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + size)
    return "model"


def try_all():
    """As under `ulimit -v`, with 500 MB to spare."""
    import resource

    import torch

    import cfrec_fast as cf
    from cfrec_fast.limits import LIMITS

    data = cf.generate(30, 40, 400)
    model = cf.MF(4, 3.0).fit(data)
    explainer = cf.Explainer(model)
    one = next(each for each in explainer.explain() if each.removed)
    row = {name: getattr(one, name) for name in ("user", "item", "removed", "replacement")}
    cf.verify(model, [row])
    names = {**globals(), **locals(), "zeros": lambda *shape: torch.zeros(()).expand(shape)}
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + VAST // 2
    resource.setrlimit(resource.RLIMIT_AS, (size, size))

    def outcome(call, n):
        try:
            eval(call, names | {"N": n})
        except Exception as error:
            return isinstance(error, cf.CfrecError), str(error)
        return False, "accepted"

    return {call: [outcome(call, n) for n in (LIMITS[limit] + 1, VAST)] for limit, call in CALLS} | {
        "format": outcome("cf.load(file_of_8_gb('mf', N))", 99)
    }


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("limits the address space as Linux does")
    folder = tmp_path_factory.mktemp("limits")
    return json.loads(subprocess.check_output([sys.executable, __file__], cwd=folder))


@pytest.mark.parametrize(("limit", "call"), CALLS, ids=[call for _, call in CALLS])
def test_refused_with_the_limit(outcomes, limit, call):
    from cfrec_fast.limits import LIMITS

    for is_ours, message in outcomes[call]:
        assert f"the limit is {LIMITS[limit]:,}" in message
        assert is_ours


def test_a_later_format_is_refused_unread(outcomes):
    assert "from a later version" in outcomes["format"][1]


if __name__ == "__main__":
    print(json.dumps(try_all()))
