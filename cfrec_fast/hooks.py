"""What `fit` and `wrap` leave to a layer above them. The package's `__init__` says who does it."""

from collections.abc import Callable
from typing import Any

after_training: list[Callable[[Any, Any], object]] = []
"""Each is called with a new model that has retrainings to spare, and a device."""
