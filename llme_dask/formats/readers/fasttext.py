"""fastText's `.bin` model. A word's vector is the mean of its own row and the rows of its character n-grams."""

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.lines import decode_word
from llme_dask.formats.containers.opening import Opened
from llme_dask.formats.rows import MAX_WORD, Notices, Rows, check_dim, optional

_MAGIC = struct.pack("<i", 793712314)
# Before 2017 a model had no magic number or version. It is known by its arguments: a dimension, a loss and a kind.
SIGNATURE = rb"(?s)%b|..\0\0.{20}[\1-\4]\0\0\0[\1-\3]\0\0\0.{4}.\0\0\0" % re.escape(_MAGIC)
_CHARACTER = re.compile(rb"[^\x80-\xbf][\x80-\xbf]*")
_AFTER_WORD = 10  # a NUL, a count and a type
_SUPERVISED = 3
_LONGEST_NGRAM = 100
_WORDS_PER_BLOCK = 256
_TRUNCATED = "the fastText model is truncated: its header promises more than the file holds"


class _Model(NamedTuple):
    words: list[bytes]
    dim: int
    buckets: int
    min_n: int
    max_n: int
    matrix_offset: int
    version: int  # 0 for a model with no magic number, in which even </s> has n-grams


def read_fasttext(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    if not re.match(SIGNATURE, file.head):
        raise LlmeError("this is not a fastText model")
    hash_of = optional("gensim.models.fasttext", "a fastText model").ft_hash_bytes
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
            for row, vector in zip(rows, vectors, strict=True):
                ngrams = [count + hash_of(ngram) % model.buckets for ngram in _ngrams(model.words[row], model)]
                with np.errstate(all="ignore"):
                    vector[:] = np.asarray(matrix)[[row, *ngrams]].mean(axis=0)
            yield Rows(words, vectors, range(start + 1, rows.stop + 1))


def _ngrams(word: bytes, model: _Model) -> list[bytes]:
    """A word's n-grams as fastText cuts them: from its own bytes, taken as UTF-8 whatever their encoding."""
    if not model.buckets or (word == b"</s>" and model.version):
        return []
    marked = b"<%b>" % word
    starts = [character.start() for character in _CHARACTER.finditer(marked)] + [len(marked)]
    characters = len(starts) - 1
    ngrams = []
    for length in range(max(1, model.min_n), min(model.max_n, characters) + 1):
        # The marks `<` and `>` on their own are no n-grams.
        firsts = range(1, characters - 1) if length == 1 else range(characters - length + 1)
        ngrams += [marked[starts[first] : starts[first + length]] for first in firsts]
    return ngrams


def _read_model(path: Path) -> _Model:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def take(layout: str) -> tuple[Any, ...]:
            return struct.unpack(layout, data.read(struct.calcsize(layout)))

        is_new = data[:4] == _MAGIC
        version = take("<2i")[1] if is_new else 0
        dim, *_, kind, buckets, min_n, max_n, _, _ = take("<12id")
        entries, count, _, _ = take("<3iq")
        (pruned,) = take("<q") if is_new else (0,)
        if buckets < 0 or max_n > _LONGEST_NGRAM:
            raise LlmeError("the fastText model is damaged: its arguments are out of range")
        check_dim(dim)
        if entries * _AFTER_WORD > len(data):
            raise LlmeError(_TRUNCATED)
        words = []
        offset = data.tell()
        for _ in range(entries):
            end = data.find(b"\0", offset, offset + 4 * MAX_WORD)
            if end < 0:
                raise LlmeError("the fastText model is truncated or damaged inside its word list")
            words.append(data[offset:end])
            offset = end + _AFTER_WORD
        data.seek(min(len(data), offset + 8 * max(pruned, 0)))
        is_quantised = is_new and take("<?")[0]
        if is_quantised:
            raise LlmeError("this fastText model is quantised (.ftz); use the .bin or .vec that it was made from")
        if take("<2q") != (count + buckets, dim) or not 0 <= count <= entries:
            raise LlmeError("the fastText model is damaged: its matrix does not fit its word list")
        offset = data.tell()
        if offset + 4 * (count + buckets) * dim > len(data):
            raise LlmeError(_TRUNCATED)
    if version <= 11 and kind == _SUPERVISED:
        max_n = 0  # These classifiers record n-gram lengths that they never used.
    return _Model(words[:count], dim, buckets, min_n, max_n, offset, version)
