from collections.abc import Callable

def built_for() -> str: ...
def probe(device: int, /) -> tuple[str | None, str | None, int, int]:
    """CUDA's name and words for why the kernels do not load; the driver's and the runtime's version."""

def run(level: str, kernel: str, values: dict[str, object], allocate: Callable[[int], int], /) -> None: ...
