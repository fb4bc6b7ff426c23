"""Checks an installed wheel. With CFREC_CUDA=ON it must hold the CUDA module, which imports without a GPU."""

import os
import sys
from importlib import import_module, metadata
from pathlib import Path

import cfrec_fast
from cfrec_fast.ops import info

package = Path(cfrec_fast.__file__).parent
assert package == metadata.distribution("cfrec_fast").locate_file("cfrec_fast"), f"{package} is not the wheel"
assert cfrec_fast.__version__ == metadata.version("cfrec_fast")
for name in ("py.typed", "_cpu.pyi", "report/page.html"):
    assert (package / name).is_file(), f"the wheel lacks {name}"

assert info()["cuda_built"] == (os.environ.get("CFREC_CUDA") == "ON")
if info()["cuda_built"]:
    error, _, driver, _ = import_module("cfrec_fast._cuda").probe(0)
    assert driver or error == "cudaErrorInsufficientDriver", error

if sys.platform == "linux":
    maps = Path("/proc/self/maps").read_text().splitlines()
    runtimes = {line.split()[-1] for line in maps if "gomp" in line}
    assert len(runtimes) == 1, f"torch and the kernels must share one OpenMP runtime: {runtimes}"
print(info())
