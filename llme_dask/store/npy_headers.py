"""NumPy's `.npy` readers, one thread at a time. They parse headers with `ast`, which is unsafe before Python 3.11.8."""

import io
import threading
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from llme_dask.errors import LlmeError

_MAX_HEADER_BYTES = 1 << 16
_one_at_a_time = threading.Lock()


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read up to the first value. Returns the shape, whether it is stored by column, and the type."""
    is_first_version = npy.read_magic(stream) == (1, 0)
    length = stream.read(2 if is_first_version else 4)
    if (size := int.from_bytes(length, "little")) > _MAX_HEADER_BYTES:  # NumPy would allocate whatever the file says
        raise LlmeError("the .npy header is damaged")
    header = io.BytesIO(length + stream.read(size))
    with _one_at_a_time:
        return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(header)


def map_array(path: Path) -> np.memmap:
    """Map a file, read-only."""
    with _one_at_a_time:
        return np.load(path, mmap_mode="r")


def unpickle_array(stream: IO[bytes]) -> np.ndarray:
    """Read an array of objects. This can run code, so it needs the user's consent."""
    with _one_at_a_time:
        return npy.read_array(stream, allow_pickle=True)
