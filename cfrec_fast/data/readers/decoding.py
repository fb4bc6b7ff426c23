"""From a file as it is stored to plain UTF-8."""

import re
import shutil
from contextlib import suppress
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path

import numpy as np
import pyarrow as pa

from cfrec_fast import limits
from cfrec_fast.errors import InputError

HEAD = 200
"""The lines in which the separator and the header are looked for."""

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
}


def head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def first_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8") as file:
        return [line.rstrip("\n") for line in islice(file, HEAD)]


def mapped(path: Path) -> mmap | bytes:
    with path.open("rb") as file:
        return mmap(file.fileno(), 0, access=ACCESS_READ) if path.stat().st_size else b""


def as_one_cell(path: Path, size: int | None = None) -> pa.Array:
    """The whole file or its first bytes, for Arrow's functions and without a copy."""
    content = pa.memory_map(str(path)).read_buffer(size)
    ends = pa.py_buffer(np.array([0, content.size], np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, content])


def check_line_lengths(path: Path, name: str) -> None:
    """A line past the limit must cover one of the places probed."""
    most, size = limits.LIMITS["line length"], path.stat().st_size
    with path.open("rb") as file:
        for middle in range(most // 2, size, most // 2):
            file.seek(middle)
            if not re.search(rb"[\r\n]", file.read(4096)):
                file.seek(max(middle - most, 0))
                if max(map(len, file.read(2 * most + 1).splitlines())) > most:
                    raise InputError(f"{name} has a line longer than the limit of {most:,} bytes.")


def unpacked(path: Path, scratch: Path) -> Path:
    """The uncompressed content as a file in `scratch`, beside which readers may write their copies."""
    plain = scratch / "stored"
    if path.is_file():
        plain.symlink_to(path.resolve())
    else:  # a pipe can be read only once
        with path.open("rb") as pipe, plain.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    start = head(plain, 8)
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {what}.")
    for magic, compression in _COMPRESSIONS.items():
        if re.match(magic, start):
            with pa.input_stream(plain, compression) as packed, (scratch / "unpacked").open("wb") as copy:
                shutil.copyfileobj(packed, copy, 2**20)
            return scratch / "unpacked"
    return plain


def as_utf8(path: Path, name: str) -> Path:
    """The file itself if it is UTF-8 without a byte order mark, or else a recoded copy."""
    start = head(path, 4096)
    if b"\0" not in start and not start.startswith(b"\xef\xbb\xbf"):
        with suppress(pa.ArrowInvalid):
            as_one_cell(path).cast(pa.large_string())
            return path
    from charset_normalizer import from_path

    encodings = ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in start else ["utf_8", "cp1252"]
    decoded = from_path(path, cp_isolation=encodings, threshold=10).best()  # tables are messier than prose
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 CSV.")
    recoded = path.with_name("recoded")
    recoded.write_bytes(str(decoded).removeprefix("\ufeff").removeprefix("ï»¿").encode())
    return recoded
