"""NumPy's `.npy` readers, one thread at a time. They parse headers with `ast`, which is unsafe before Python 3.11.8."""

import io
import math
import mmap
import threading
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from llme_dask.errors import LlmeError

_MAX_HEADER_BYTES = 1 << 16
_PLAIN_HEADER_BYTES = 4096  # ample for the files that llme writes
_one_at_a_time = threading.Lock()


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read up to the first value. Returns the shape, whether it is stored by column, and the type."""
    is_first_version = npy.read_magic(stream) == (1, 0)
    length = stream.read(2 if is_first_version else 4)
    if (size := int.from_bytes(length, "little")) > _MAX_HEADER_BYTES:  # NumPy would allocate whatever the file says
        raise LlmeError("the .npy header is damaged")
    return _parse_header(length + stream.read(size), is_first_version)


@lru_cache(1024)  # tasks map the same files again and again, and parsing would take most of that time
def _parse_header(header: bytes, is_first_version: bool) -> tuple[tuple[int, ...], bool, np.dtype]:
    parse = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    with _one_at_a_time:
        return parse(io.BytesIO(header))


def map_array(path: Path) -> np.ndarray:
    """Map a file, read-only."""
    with path.open("rb", buffering=0) as file:
        return array_in(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def array_in(content: mmap.mmap) -> np.ndarray:
    """The array that a mapped file holds. Raises `ValueError` if the file is cut short or damaged."""
    header = io.BytesIO(content[:_PLAIN_HEADER_BYTES])
    shape, by_column, dtype = read_header(header)
    if dtype.hasobject or header.tell() + math.prod(shape) * dtype.itemsize > len(content):
        raise ValueError("the values do not match the header")
    return np.ndarray(shape, dtype, content, header.tell(), order="F" if by_column else "C")


def unpickle_array(stream: IO[bytes]) -> np.ndarray:
    """Read an array of objects. This can run code, so it needs the user's consent."""
    with _one_at_a_time:
        return npy.read_array(stream, allow_pickle=True)
