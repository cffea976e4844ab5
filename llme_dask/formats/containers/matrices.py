"""Arrays in `.npy` and safetensors files: their headers, and their values a block at a time."""

import json
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from llme_dask.errors import LlmeError
from llme_dask.formats.rows import BLOCK_BYTES, check_dim, parsing, rows_per_block
from llme_dask.store import npy_headers

MAX_SAFETENSORS_HEADER = 100_000_000
_TENSOR_TYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2",
    "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1",
}  # fmt: skip


class Matrix(NamedTuple):
    """An array as its header describes it. `offset` is where a safetensors file keeps the values."""

    shape: tuple[int, ...]
    dtype: np.dtype
    by_column: bool = False
    bfloat16: bool = False
    offset: int = 0

    def check(self, size: int | None) -> None:
        if len(self.shape) != 2 or self.dtype.kind not in "fiu" or self.shape[0] < 0:
            raise LlmeError(f"the array is {self.dtype} of shape {self.shape}, not numbers with a row per word")
        check_dim(self.shape[1])
        if size is not None and self.offset + self.shape[0] * self.shape[1] * self.dtype.itemsize > size:
            raise self._truncated()

    def blocks(self, stream: IO[bytes]) -> Iterator[np.ndarray]:
        """Read the values from where the stream stands."""
        rows, dim = self.shape
        step = rows_per_block(dim)
        if self.by_column:
            whole = self.values(stream, rows * dim).reshape(dim, rows).T
            yield from (whole[start : start + step] for start in range(0, rows, step))
        else:
            for start in range(0, rows, step):
                yield self.values(stream, min(step, rows - start) * dim).reshape(-1, dim)

    def values(self, stream: IO[bytes], count: int) -> np.ndarray:
        data = bytearray()
        size = count * self.dtype.itemsize
        while len(data) < size:
            more = stream.read(min(size - len(data), 2 * BLOCK_BYTES))
            if not more:
                raise self._truncated()
            data += more
        values = np.frombuffer(data, self.dtype)
        return (values.astype(np.uint32) << 16).view(np.float32) if self.bfloat16 else values

    def _truncated(self) -> LlmeError:
        return LlmeError(f"the file is truncated: it cannot hold the {self.shape} values that its header promises")


def npy_header(stream: IO[bytes]) -> Matrix:
    shape, by_column, dtype = npy_headers.read_header(stream)
    return Matrix(shape, dtype, by_column)


def safetensors_header(stream: IO[bytes]) -> tuple[dict[str, Matrix], dict[str, Any], int]:
    """Read the tensors, the metadata and the header's length. The library reads neither streams nor bfloat16."""
    length = int.from_bytes(stream.read(8), "little")
    text = stream.read(length) if length <= MAX_SAFETENSORS_HEADER else b""
    if len(text) < length:
        raise LlmeError("the safetensors header is truncated or damaged")
    header = json.loads(text)
    with parsing("the safetensors header"):
        metadata = dict(header.pop("__metadata__", None) or {})
        tensors = {
            name: Matrix(
                tuple(map(int, entry["shape"])),
                np.dtype(_TENSOR_TYPES.get(entry["dtype"], "V1")),
                bfloat16=entry["dtype"] == "BF16",
                offset=8 + length + int(entry["data_offsets"][0]),
            )
            for name, entry in header.items()
        }
    return tensors, metadata, 8 + length
