"""Plants one fault at a time in a copy of the CUDA sources, and says whether the stand-in's tests catch it.

python bench/plant_faults.py [NUMBER ...]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
COPIED = ("cfrec_fast", "tests", "bench", "CMakeLists.txt", "pyproject.toml")


class Check(NamedTuple):
    """Some of the back-end tests, and the only files of csrc/kernels that they need."""

    file: str
    tests: str
    kernels: tuple[str, ...]


ALS = Check("test_trainers.py", "als_sweep", ("blocks", "top_items"))
SAMPLER = Check("test_teams.py", "sampler", ("gibbs", "blocks", "top_items"))
ACCENT = ("top_items", "blocks", "influence", "greedy", "aftermath")
SCAN = Check("test_scores.py", "scores_and_top_items", ACCENT)
INFLUENCE = Check("test_influence.py", "random_shapes", ACCENT)
BATCH = Check("test_teams.py", "long_and_usual and accent", ACCENT)

FAULTS = [  # what, where, the right text, the wrong text, the tests
    ("no barrier after each_lanes", "core/collective.h", "body(r);\n  team.sync();", "body(r);", ALS),
    (
        "no barrier in a team's sum",
        "core/collective.h",
        "team.sync();\n  return shared;",
        "return shared;",
        SAMPLER,
    ),
    (
        "no warp barrier in the sorted list",
        "core/catalogue.h",
        "- 1);\n          sync_lanes();",
        "- 1);",
        SCAN,
    ),
    ("no barrier before a block's next task", "cuda/runner.h", "    __syncthreads();\n", "", BATCH),
    ("half a lane mask", "cuda/lanes.h", "kWholeWarp = 0xffffffff", "kWholeWarp = 0xffff", ALS),
    (
        "a scratch array too short",
        "core/gibbs/vectors.h",
        "(kLanes + shares) * wide",
        "(kLanes + shares - 1) * wide",
        SAMPLER,
    ),
    (
        "a wrong fragment layout",
        "cuda/tiles.h",
        "{a[k], c[k], a[k + 1], c[k + 1]}",
        "{a[k], a[k + 1], c[k], c[k + 1]}",
        ALS,
    ),
    (
        "half of TF32's correction left out",
        "cuda/tiles.h",
        "multiply<0, 1>(small[side], x, y),",
        "",
        INFLUENCE,
    ),
    (
        "the blocks' slabs overlap",
        "cuda/launch.cpp",
        "plan.bytes + slab))",
        "plan.bytes + slab / 512 * 128))",
        BATCH,
    ),
    ("the side stream is not joined", "cuda/launch.cpp", "  side.join();\n", "", BATCH),
]


def first_failure(copy: Path, check: Check) -> str | None:
    command = [sys.executable, "-m", "pytest", "--stand-in=all", "-xq", "--tb=line", "-k", check.tests]
    command += copy.glob(f"tests/*/{check.file}")
    paths = {"PYTHONPATH": str(copy), "CCACHE_BASEDIR": str(copy), "COLUMNS": "250"}
    done = subprocess.run(command, cwd=copy, env=os.environ | paths, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    if done.returncode < 0:
        return f"signal {-done.returncode}"
    failure = re.search(r"^FAILED \S+::(.*)", done.stdout, re.MULTILINE)
    if not failure or "has no kernel" in done.stdout:
        raise SystemExit(f"The tests did not run:\n{done.stdout}{done.stderr}")
    return failure[1]


def main(numbers: list[int]) -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in COPIED:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
        for number in numbers:
            what, file, right, wrong, check = FAULTS[number - 1]
            shutil.rmtree(copy / "csrc", ignore_errors=True)
            shutil.copytree(ROOT / "csrc", copy / "csrc", copy_function=shutil.copyfile)
            for kernel in (copy / "csrc" / "kernels").iterdir():
                if kernel.stem not in check.kernels:
                    kernel.unlink()
            text = (copy / "csrc" / file).read_text()
            if text.count(right) != 1:
                raise SystemExit(f"{file} has changed, and fault {number} needs a new place.")
            (copy / "csrc" / file).write_text(text.replace(right, wrong))
            failure = first_failure(copy, check)
            missed += failure is None
            print(f"{number:2}. {what}: {f'caught by {failure}' if failure else 'MISSED'}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main([int(number) for number in sys.argv[1:]] or list(range(1, len(FAULTS) + 1))))
