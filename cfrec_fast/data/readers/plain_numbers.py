"""The fast path for files of nothing but plain numbers, which the largest data sets are."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from mmap import ACCESS_READ, mmap
from pathlib import Path

import numpy as np
import pyarrow as pa

from cfrec_fast import _numbers, limits

_DTYPES = {"VARCHAR": np.int32, "FLOAT": np.float32, "BIGINT": np.int64}
_PIECE = 2**20


def parse_plain_numbers(
    path: Path, separator: str, skip: int, width: int, types: Mapping[int, str]
) -> list[pa.ChunkedArray] | None:
    """The columns, with text that spells an integer as that integer, or None if any line is not plain."""
    with path.open("rb") as file:
        content = mmap(file.fileno(), 0, access=ACCESS_READ)
    if any(b"\r" in content.readline().rstrip() for _ in range(skip)):
        return None
    cuts = [content.tell()]
    while cuts[-1] < len(content):
        cuts.append(content.find(b"\n", cuts[-1] + _PIECE) + 1 or len(content))
    pieces = [np.frombuffer(content, np.uint8, end - start, start) for start, end in pairwise(cuts)]
    if not pieces or max(map(len, pieces)) > limits.LIMITS["line length"]:
        return None

    def parse(piece: np.ndarray, rows: tuple[int, int]) -> bool:
        outputs = [columns[at][slice(*rows)] if at in columns else None for at in range(width)]
        return _numbers.parse(piece, separator, outputs, rows[1] - rows[0])

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        starts = np.cumsum([0, *pool.map(_numbers.count_lines, pieces)]).tolist()
        columns = {at: np.empty(starts[-1], _DTYPES[sql_type]) for at, sql_type in types.items()}
        if not all(pool.map(parse, pieces, pairwise(starts))):
            return None
    return [pa.chunked_array([column]) for column in columns.values()]
