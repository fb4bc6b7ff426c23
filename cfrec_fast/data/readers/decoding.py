"""From a file as it is stored to plain UTF-8, which is all that DuckDB has to read."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa

from cfrec_fast.errors import InputError

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
}


def head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def unpacked(path: Path, scratch: Path) -> Path:
    """The uncompressed content under a plain name in `scratch`: DuckDB reads meaning into names."""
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
        if start.startswith(magic):
            with pa.input_stream(plain, compression) as packed, (scratch / "unpacked").open("wb") as copy:
                shutil.copyfileobj(packed, copy, 2**20)
            return scratch / "unpacked"
    return plain


def as_utf8(path: Path, name: str) -> Path:
    """The file itself if it is UTF-8, so that a large one is never held in memory, or else a recoded copy."""
    if _is_utf8(path):
        return path
    from charset_normalizer import from_path

    encodings = ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in head(path, 4096) else ["cp1252"]
    decoded = from_path(path, cp_isolation=encodings, threshold=10).best()  # tables are messier than prose
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 CSV.")
    recoded = path.with_name("recoded")
    recoded.write_bytes(str(decoded).encode())
    return recoded


def _is_utf8(path: Path) -> bool:
    if b"\0" in head(path, 4096):
        return False
    with pa.memory_map(str(path)) as file:
        content = file.read_buffer()
        try:
            ends = pa.py_buffer(np.array([0, content.size], np.int64))
            pa.LargeStringArray.from_buffers(1, ends, content).validate(full=True)
        except pa.ArrowInvalid:
            return False
    return True
