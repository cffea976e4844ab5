"""Bare matrices, streamed by rows: NumPy's `.npy` and `.npz`, and safetensors."""

import json
import zipfile
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.opening import Opened
from llme_dask.formats.rows import BLOCK_BYTES, Notices, Rows, check_dim, rows_per_block
from llme_dask.formats.word_lists import (
    check_word_count,
    find_word_list,
    named_rows,
    read_word_list,
    words_of_array,
    words_of_json,
)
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
        if len(self.shape) != 2 or self.dtype.kind not in "fiu":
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
        while missing := count * self.dtype.itemsize - len(data):
            if not (more := stream.read(min(missing, 2 * BLOCK_BYTES))):
                raise self._truncated()
            data += more
        values = np.frombuffer(data, self.dtype)
        return (values.astype(np.uint32) << 16).view(np.float32) if self.bfloat16 else values

    def _truncated(self) -> LlmeError:
        return LlmeError(f"the file is truncated: it cannot hold the {self.shape} values that its header promises")


def npy_header(stream: IO[bytes]) -> Matrix:
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    with npy_headers.one_at_a_time:
        shape, by_column, dtype = read(stream)
    return Matrix(shape, dtype, by_column)


def safetensors_header(stream: IO[bytes]) -> tuple[dict[str, Matrix], dict[str, Any], int]:
    """The tensors, the metadata and the header's length. The library reads neither streams nor bfloat16 to NumPy."""
    length = int.from_bytes(stream.read(8), "little")
    if length > MAX_SAFETENSORS_HEADER or len(text := stream.read(length)) < length:
        raise LlmeError("the safetensors header is truncated or damaged")
    header = json.loads(text)
    metadata = header.pop("__metadata__", None) or {}
    tensors = {
        name: Matrix(
            tuple(entry["shape"]),
            np.dtype(_TENSOR_TYPES.get(entry["dtype"], "V1")),
            bfloat16=entry["dtype"] == "BF16",
            offset=8 + length + entry["data_offsets"][0],
        )
        for name, entry in header.items()
    }
    return tensors, metadata, 8 + length


def choose_tensor(likely: Collection[str], names: Collection[str], source: Source) -> str:
    if source.tensor in names:
        return str(source.tensor)
    if len(likely) == 1 and not source.tensor:
        return next(iter(likely))
    fault = f"there is no {source.tensor!r}" if source.tensor else "cannot tell which entry holds the vectors"
    raise LlmeError(f"{fault}; choose one of {', '.join(map(repr, list(likely or names)[:20]))} with --tensor")


def read_npy(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    matrix = npy_header(file.stream)
    matrix.check(file.size)
    yield from _with_words(matrix, file.stream, source, None)


def read_npz(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    with file.on_disk() as path, zipfile.ZipFile(path) as archive:
        arrays = {name[:-4]: npy_header(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")}
        name = choose_tensor([name for name, array in arrays.items() if len(array.shape) == 2], arrays, source)
        arrays[name].check(archive.getinfo(f"{name}.npy").file_size)
        rows = arrays[name].shape[:1]
        lists = [key for key, array in arrays.items() if array.dtype.kind in "USO" and array.shape == rows]
        words = None
        if len(lists) == 1 and not source.word_list:
            if arrays[lists[0]].dtype.hasobject and not source.allow_pickle:
                raise LlmeError("its words are a pickle, which can run code; if you trust it, give --allow-pickle")
            with npy_headers.one_at_a_time:
                array = npy.read_array(archive.open(f"{lists[0]}.npy"), allow_pickle=source.allow_pickle)
            words = words_of_array(array, source.encoding)
        with archive.open(f"{name}.npy") as stream:
            yield from _with_words(npy_header(stream), stream, source, words)


def read_safetensors(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    tensors, metadata, position = safetensors_header(file.stream)
    matrix = tensors[choose_tensor([name for name in tensors if len(tensors[name].shape) == 2], tensors, source)]
    matrix.check(file.size)
    while skipped := len(file.stream.read(min(matrix.offset - position, BLOCK_BYTES))):
        position += skipped
    yield from _with_words(
        matrix, file.stream, source, words_of_json(metadata["words"]) if "words" in metadata else None
    )


def _with_words(matrix: Matrix, stream: IO[bytes], source: Source, words: list[str] | None) -> Iterator[Rows]:
    if source.word_list or words is None:
        if not (word_list := find_word_list(source)):
            raise LlmeError("the file names no words; give them with --word-list, or give a model's whole folder")
        words = read_word_list(word_list, source.encoding)
    check_word_count(words, matrix.shape[0])
    return named_rows(matrix.blocks(stream), words)
