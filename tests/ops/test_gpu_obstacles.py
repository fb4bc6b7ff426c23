"""A GPU that cannot run the kernels is refused before the first launch, with the remedy."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from cfrec_fast.errors import DeviceError
from cfrec_fast.ops import choose_device, gpu


@pytest.fixture
def pretend(monkeypatch):
    def machine(capability=(9, 0), error=None, driver=13000, runtime=13000):
        answers = {
            "is_available": True,
            "init": None,
            "device_count": 1,
            "current_device": 0,
            "device": nullcontext(),
            "get_device_name": "The card",
            "get_device_capability": capability,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        module = SimpleNamespace(
            probe=lambda _: (error, "out of memory", driver, runtime), built_for=lambda: "9.0"
        )
        monkeypatch.setattr(gpu, "built", lambda: True)
        monkeypatch.setattr(gpu, "module", lambda: module)

    return machine


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        (
            {"error": "cudaErrorInsufficientDriver", "driver": 12040},
            "driver 580.*CUDA 12.4.*that CUDA's nvcc",
        ),
        (
            {"error": "cudaErrorInsufficientDriver", "driver": 11080, "runtime": 12060},
            r"525.*Update the driver\.",
        ),
        ({"error": "cudaErrorNoKernelImageForDevice", "capability": (8, 6)}, "is for 9.0.*CUDAARCHS=86"),
        ({"capability": (7, 0)}, "need compute capability 7.5"),
        ({"error": "cudaErrorMemoryAllocation"}, "out of memory"),
    ],
)
def test_the_remedy_is_named_and_auto_still_works(machine, message, pretend):
    pretend(**machine)
    with pytest.raises(DeviceError, match=message):
        choose_device("cuda")
    assert choose_device("auto").type == "cpu"


def test_a_t4_with_an_older_driver_of_the_same_major_version(pretend):
    pretend(capability=(7, 5), driver=12020, runtime=12090)
    assert choose_device("cuda") == torch.device("cuda", 0)
