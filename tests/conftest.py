"""Fixtures for the whole suite: devices, SIMD levels, public data, a cluster and a small model."""

import os
import signal

import pytest

import stand_in


def devices():
    from cfrec_fast.ops import gpu

    return ["cpu"] if gpu.obstacle() else ["cpu", "cuda"]


def pytest_addoption(parser):
    parser.addoption(
        "--stand-in",
        choices=["all", *stand_in.SETUPS],
        help="run only the tests with a `backend`, through the CUDA sources on the host",
    )


def pytest_configure(config):
    # A shell starts background jobs with Ctrl-C ignored, and the tests that send it would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.option.stand_in:
        stand_in.build()


def pytest_generate_tests(metafunc):
    from cfrec_fast.ops import native

    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", devices(), scope="session")
    if "backend" in metafunc.fixturenames:
        chosen = metafunc.config.option.stand_in
        real = native.simd_levels() + devices()[1:]
        metafunc.parametrize(
            "backend", {None: real, "all": stand_in.SETUPS}.get(chosen, [chosen]), indirect=True
        )


def pytest_collection_modifyitems(config, items):
    if config.option.stand_in:
        items[:] = [
            item for item in items if "backend" in item.fixturenames and not item.get_closest_marker("heavy")
        ]


@pytest.fixture
def backend(request):
    """The `device=` to pass: once for the GPU and each SIMD level of the CPU, or for each pretended card."""
    from cfrec_fast.ops import native

    if request.param == "cuda":
        yield "cuda"
    else:
        with (stand_in.use if request.param in stand_in.SETUPS else native.use_simd)(request.param):
            yield "cpu"


@pytest.fixture(scope="session")
def shared():
    import oracle_reference

    return oracle_reference.shared()


@pytest.fixture(scope="session")
def running_cluster():
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(running_cluster):
    """A client of two worker processes on loopback, which start again when they are killed."""
    running_cluster.wait_for_workers(2, timeout=60)
    return running_cluster


@pytest.fixture
def kill_a_worker(client):
    pid = min(client.run(os.getpid).values())
    return lambda: os.kill(pid, 9)


@pytest.fixture(scope="session")
def model():
    import cfrec_fast as cf

    return cf.MF(dim=8, regularization=3).fit(cf.generate(120, 100, 3600), device="cpu")


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def explainer(model):
    import cfrec_fast as cf

    return cf.Explainer(model, device="cpu")
