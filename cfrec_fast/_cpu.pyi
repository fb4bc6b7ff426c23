from collections.abc import Callable

levels: dict[str, Callable[[str, dict[str, object], Callable[[int], int]], None]]
