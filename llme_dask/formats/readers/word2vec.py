"""word2vec's binary format: a count line, then for each word its bytes, a space and its values.

Nothing in the file gives the values' type or marks the end of a word that holds a space, so both are inferred.
"""

import re
from collections.abc import Iterator

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.lines import decode_word
from llme_dask.formats.containers.opening import Opened
from llme_dask.formats.readers.count_line import CountLine
from llme_dask.formats.rows import BLOCK_BYTES, MAX_WORD, Notices, Rows, check_dim

COUNT_LINE = re.compile(rb" *(\d{1,30})[ \t]+(\d{1,30}) *(\r?)\n")
_TYPES = tuple(map(np.dtype, ("<f4", "<f8", "<f2")))
_WORD = re.compile(rb"\n*([^\x00-\x1f \x7f]+) ")
_LONGEST_PHRASE = 1000
_MORE_OF_A_PHRASE = re.compile(rb"[^\x00-\x1f \x7f]{0,%d}+ " % _LONGEST_PHRASE)
_TRIED_RECORDS = 50


def read_word2vec(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    header = COUNT_LINE.match(file.head)
    if not header:
        raise LlmeError("this is not word2vec binary, which starts with a line of two counts")
    if header[3]:
        raise LlmeError("this binary file was damaged by a change to Windows line ends; copy it again as binary")
    count_line = CountLine(int(header[1]), source)
    dim = int(header[2])
    check_dim(dim)
    file.stream.read(header.end())
    data = file.stream.read(max(BLOCK_BYTES, _TRIED_RECORDS * 8 * dim))
    fitting = (dtype for dtype in _TYPES if _fits(data, dim * dtype.itemsize, count_line.count, source.encoding))
    dtype = next(fitting, _TYPES[0])
    size = dim * dtype.itemsize
    found = 0
    count_line.check_size(file.size, size + 1)
    while True:
        following = file.stream.read(BLOCK_BYTES)
        # A record near the end waits for the next block, in case its word runs on.
        start = 0
        stop = len(data) - size
        if following:
            stop -= _LONGEST_PHRASE + 2
        words: list[str] = []
        values = []
        space = data.find(b" ")
        while 0 <= space < stop:
            number = found + len(words) + 1
            if _MORE_OF_A_PHRASE.match(data, space + 1):
                space = _end_of_phrase(data, start, space, dim, dtype, source.encoding)
            word = data[start:space].lstrip(b"\n")
            if b"\0" in word:
                raise LlmeError(f"record {number}: binary data stands where a word should; the file is damaged")
            words.append(decode_word(word, source.encoding, ("record", number), notices))
            start = space + 1 + size
            values.append(data[space + 1 : start])
            space = data.find(b" ", start)
        vectors = np.frombuffer(bytearray().join(values), dtype).reshape(-1, dim)
        yield Rows(words, vectors, range(found + 1, found + len(words) + 1), "record")
        found += len(words)
        rest = data[start:]
        if len(rest) > 4 * MAX_WORD + size + _LONGEST_PHRASE + 4:
            raise LlmeError(f"record {found + 1}: the word is longer than the limit of {MAX_WORD:,} characters")
        if not following:
            break
        data = rest + following
    cut_inside = f"record {found + 1} of {count_line.count}" if rest.strip(b"\n") else None
    count_line.check_found(found, notices, cut_inside)


def _fits(data: bytes, size: int, count: int, encoding: str) -> bool:
    """Whether the first records are words of text, each with `size` bytes after it. A few may hold odd words."""
    tried = min(count, _TRIED_RECORDS)
    start = 0
    odd_words = 0
    for _ in range(tried):
        space = data.find(b" ", start)
        if space < 0:
            return False
        if not (_WORD.match(data, start) and _is_text(data[start:space], encoding)):
            odd_words += 1
        start = space + 1 + size
    has_surplus = tried == count and bool(data[start:].strip(b"\n"))
    return start <= len(data) and 5 * odd_words < tried and not has_surplus


def _end_of_phrase(data: bytes, start: int, space: int, dim: int, dtype: np.dtype, encoding: str) -> int:
    """The space that ends the word at `start`: a later one if text follows and only then the values make sense."""

    def makes_sense(end: int) -> bool:
        """Text read as numbers, or numbers read out of step, are vanishingly small or huge."""
        with np.errstate(invalid="ignore"):
            sizes = np.abs(np.frombuffer(data, dtype, dim, end + 1).astype(np.float64))
        return bool(np.all((sizes == 0) | ((sizes > 1e-17) & (sizes < 1e8))))

    size = dim * dtype.itemsize
    end = space
    if not _is_text(data[space : data.find(b" ", space + 1)], encoding) or makes_sense(space):
        return space
    # If a line feed follows each record, one must follow this record too.
    after = b"\n" if data.startswith(b"\n", space + 1 + size) and data.startswith(b"\n", start) else b""
    while more := _MORE_OF_A_PHRASE.match(data, end + 1, min(space + _LONGEST_PHRASE, len(data) - size)):
        if not _is_text(more[0], encoding):
            break
        end = more.end() - 1
        if makes_sense(end) and data.startswith(after, end + 1 + size):
            return end
    return space


def _is_text(raw: bytes, encoding: str) -> bool:
    return "\ufffd" not in raw.decode(encoding, "replace")
