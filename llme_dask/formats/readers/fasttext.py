"""fastText's `.bin` model. A word's vector is the mean of its own row and the rows of its character n-grams."""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.lines import decode_word
from llme_dask.formats.containers.opening import Opened
from llme_dask.formats.rows import MAX_WORD, Notices, Rows, check_dim, optional

MAGIC = struct.pack("<i", 793712314)
_ARGUMENTS = struct.Struct("<14id")
_DICTIONARY = struct.Struct("<3i2q")
_MATRIX = struct.Struct("<?2q")
_AFTER_WORD = 10  # a NUL, a count and a type
_SUPERVISED = 3
_WORDS_PER_BLOCK = 256
_TRUNCATED = "the fastText model is truncated: its header promises more than the file holds"


class _Model(NamedTuple):
    words: list[bytes]
    dim: int
    buckets: int
    min_n: int
    max_n: int
    matrix_offset: int


def read_fasttext(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    if not file.head.startswith(MAGIC):
        raise LlmeError("this is not a fastText model")
    hashes = optional("gensim.models.fasttext", "a fastText model").ft_ngram_hashes
    with file.on_disk() as path:
        try:
            model = _read_model(path)
        except struct.error:
            raise LlmeError(_TRUNCATED) from None
        count = len(model.words)
        for start in range(0, count, _WORDS_PER_BLOCK):
            # Mapped afresh for each block, so that the pages already read do not count as our memory.
            matrix = np.memmap(path, "<f4", "r", model.matrix_offset, (count + model.buckets, model.dim))
            rows = range(start, min(start + _WORDS_PER_BLOCK, count))
            words = [decode_word(model.words[row], source.encoding, ("row", row + 1), notices) for row in rows]
            vectors = np.empty((len(rows), model.dim), np.float32)
            for row, word, vector in zip(rows, words, vectors, strict=True):
                has_ngrams = model.buckets and model.max_n and word != "</s>"
                ngrams = hashes(word, model.min_n, model.max_n, model.buckets) if has_ngrams else []
                vector[:] = np.asarray(matrix)[[row, *(count + ngram for ngram in ngrams)]].mean(axis=0)
            yield Rows(words, vectors, range(start + 1, rows.stop + 1))


def _read_model(path: Path) -> _Model:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        _, version, dim, *_, kind, buckets, min_n, max_n, _, _ = _ARGUMENTS.unpack_from(data)
        entries, count, _, _, pruned = _DICTIONARY.unpack_from(data, _ARGUMENTS.size)
        check_dim(dim)
        if entries * _AFTER_WORD > len(data):
            raise LlmeError(_TRUNCATED)
        words, offset = [], _ARGUMENTS.size + _DICTIONARY.size
        for _ in range(entries):
            if (end := data.find(b"\0", offset, offset + 4 * MAX_WORD)) < 0:
                raise LlmeError("the fastText model is truncated or damaged inside its word list")
            words.append(data[offset:end])
            offset = end + _AFTER_WORD
        offset += 8 * max(pruned, 0)
        quantised, rows, columns = _MATRIX.unpack_from(data, offset)
        if quantised:
            raise LlmeError("this fastText model is quantised (.ftz); use the .bin or .vec that it was made from")
        if (rows, columns) != (count + buckets, dim) or not 0 <= count <= entries:
            raise LlmeError("the fastText model is damaged: its matrix does not fit its word list")
        if offset + _MATRIX.size + 4 * rows * dim > len(data):
            raise LlmeError(_TRUNCATED)
    if version == 11 and kind == _SUPERVISED:
        max_n = 0  # These classifiers record n-gram lengths that they never used.
    return _Model(words[:count], dim, buckets, min_n, max_n, offset + _MATRIX.size)
