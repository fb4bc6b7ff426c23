"""Whether the CUDA kernels can run on a GPU, and if not, what would help."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

_LEAST_CAPABILITY = (7, 5)
_LEAST_DRIVER = {12: 525, 13: 580}
_NO_IMAGE = (
    "cudaErrorNoKernelImageForDevice",
    "cudaErrorInvalidDeviceFunction",
    "cudaErrorUnsupportedPtxVersion",
)


@cache
def built() -> bool:
    return find_spec("cfrec_fast._cuda") is not None


def module() -> ModuleType:
    return import_module("cfrec_fast._cuda")


def obstacle(index: int | None = None) -> str | None:
    """Why this GPU, or the current one, cannot be used."""
    if not built():
        return (
            "cfrec_fast was built without its CUDA kernels. "
            "Reinstall it with nvcc on the PATH and CFREC_CUDA=ON."
        )
    if not torch.cuda.is_available():
        return "torch finds no GPU: it needs an NVIDIA driver and a CUDA build of torch."
    try:
        torch.cuda.init()
    except RuntimeError as error:  # as after a fork
        return f"{str(error).rstrip('.')}."
    if index is not None and index >= torch.cuda.device_count():
        return f"There is no GPU {index}; torch finds {torch.cuda.device_count()}."
    return _loading_obstacle(torch.cuda.current_device() if index is None else index)


def _loading_obstacle(index: int) -> str | None:
    name, (major, minor) = torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index)
    if (major, minor) < _LEAST_CAPABILITY:
        return f"The CUDA kernels need compute capability 7.5, and {name} has {major}.{minor}."
    with torch.cuda.device(index):  # the probe changes the current device
        error, description, driver, runtime = module().probe(index)
    if error is None:
        return None
    if error in _NO_IMAGE:
        return (
            f"{name} has compute capability {major}.{minor}, and this build of cfrec_fast has no "
            f"kernels that load on it; it is for {module().built_for()}. "
            f"Reinstall it with CUDAARCHS={major}{minor} and an nvcc that knows that GPU."
        )
    if driver // 1000 < runtime // 1000:
        least = _LEAST_DRIVER.get(runtime // 1000)
        wanted = f"driver {least} or later" if least else "a later driver"
        older = ", or reinstall cfrec_fast with that CUDA's nvcc" if driver // 1000 in _LEAST_DRIVER else ""
        return (
            f"cfrec_fast was built with CUDA {_version(runtime)}, which needs {wanted}, "
            f"and this driver is for CUDA {_version(driver)}. Update the driver{older}."
        )
    return f"The CUDA kernels do not load on {name}: {description}."


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
