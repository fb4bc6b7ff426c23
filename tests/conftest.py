"""Fixtures for the whole suite: devices, SIMD levels and the public data beside the repository."""

import signal

import pytest


def devices():
    from cfrec_fast.ops import info

    return ["cpu", "cuda"] if info()["cuda_built"] and info()["cuda_available"] else ["cpu"]


def backends():
    from cfrec_fast.ops import native

    return native.simd_levels() + devices()[1:]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", devices(), scope="session")
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", backends(), indirect=True)


def pytest_configure(config):
    # A shell starts background jobs with Ctrl-C ignored, and the tests that send it would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def backend(request):
    """The `device=` to pass, once for the GPU and once for each SIMD level of the CPU."""
    from cfrec_fast.ops import native

    if request.param == "cuda":
        yield "cuda"
    else:
        with native.use_simd(request.param):
            yield "cpu"


@pytest.fixture(scope="session")
def shared():
    import oracle_reference

    return oracle_reference.shared()
