"""Loading the libraries, which is most of a short command's time."""

import gc
import sys
from importlib import import_module


def load_libraries() -> None:
    """Their million objects stay for good, so the garbage collector is spared from ever looking at them."""
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        for name in ("adapters.file", "explain.explainer"):
            import_module(f"cfrec_fast.{name}")
    finally:
        gc.freeze()
        gc.enable()
