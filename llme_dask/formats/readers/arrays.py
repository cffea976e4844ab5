"""Bare matrices, streamed by rows: NumPy's `.npy` and `.npz`, and safetensors."""

import zipfile
from collections.abc import Collection, Iterator
from typing import IO

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.matrices import Matrix, npy_header, safetensors_header
from llme_dask.formats.containers.opening import Opened, open_file
from llme_dask.formats.readers.naming import check_word_count, named_rows
from llme_dask.formats.readers.pickles import PICKLE_WARNING
from llme_dask.formats.rows import BLOCK_BYTES, Notices, Rows
from llme_dask.formats.tables.word_lists import (
    find_word_list,
    read_row_names,
    words_of_array,
    words_of_json,
    words_of_npy,
)
from llme_dask.store import npy_headers


def choose_tensor(likely: Collection[str], names: Collection[str], source: Source) -> str:
    """The tensor that the source names, or else the only `likely` one."""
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
    with file.seekable() as packed, zipfile.ZipFile(packed) as archive:
        arrays = _npz_headers(archive)
        name = choose_tensor(_matrices(arrays), arrays, source)
        arrays[name].check(archive.getinfo(f"{name}.npy").file_size)
        lists = [key for key, array in arrays.items() if _holds_words(array) and array.shape == arrays[name].shape[:1]]
        words = None
        if len(lists) == 1 and not source.word_list:
            with archive.open(f"{lists[0]}.npy") as stream:
                if not arrays[lists[0]].dtype.hasobject:
                    words = words_of_npy(stream, source.encoding)
                elif source.allow_pickle:
                    words = words_of_array(npy_headers.unpickle_array(stream), source.encoding)
                else:
                    raise LlmeError(f"its words are {PICKLE_WARNING}")
        with archive.open(f"{name}.npy") as stream:
            yield from _with_words(npy_header(stream), stream, source, words)


def holds_its_words(source: Source) -> bool:
    """Whether the source is a `.npz` or safetensors file with words inside, so that a list beside it is not read."""
    with open_file(source.path, source.member) as file:
        if file.suffix == ".safetensors":
            _, metadata, _ = safetensors_header(file.stream)
            return "words" in metadata
        if file.suffix != ".npz":
            return False
        with file.seekable() as packed, zipfile.ZipFile(packed) as archive:
            arrays = _npz_headers(archive).values()
        lists = [array.shape for array in arrays if _holds_words(array)]
        return all(lists.count(array.shape[:1]) == 1 for array in arrays if len(array.shape) == 2)


def _npz_headers(archive: zipfile.ZipFile) -> dict[str, Matrix]:
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): npy_header(archive.open(name)) for name in names}


def _matrices(arrays: dict[str, Matrix]) -> list[str]:
    return [name for name, array in arrays.items() if len(array.shape) == 2]


def _holds_words(array: Matrix) -> bool:
    return array.dtype.kind in "USO" and len(array.shape) == 1


def read_safetensors(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    tensors, metadata, position = safetensors_header(file.stream)
    name = choose_tensor(_matrices(tensors), tensors, source)
    matrix = tensors[name]
    matrix.check(file.size)
    while position < matrix.offset:  # A compressed stream cannot seek.
        skipped = file.stream.read(min(matrix.offset - position, BLOCK_BYTES))
        if not skipped:
            break
        position += len(skipped)
    words = words_of_json(str(metadata["words"])) if "words" in metadata else None
    yield from _with_words(matrix, file.stream, source, words)


def _with_words(matrix: Matrix, stream: IO[bytes], source: Source, words: list[str] | None) -> Iterator[Rows]:
    if source.word_list or words is None:
        word_list = find_word_list(source)
        if not word_list:
            raise LlmeError("the file names no words; give them with --word-list, or give a model's whole folder")
        words = read_row_names(word_list, source)
    check_word_count(words, matrix.shape[0])
    return named_rows(matrix.blocks(stream), words)
