"""word2vec's binary format: a count line, then for each word its bytes, a space and its float32 values."""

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


def read_word2vec(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    if not (header := COUNT_LINE.match(file.head)):
        raise LlmeError("this is not word2vec binary, which starts with a line of two counts")
    if header[3]:
        raise LlmeError("this binary file was damaged by a change to Windows line ends; copy it again as binary")
    count_line, dim = CountLine(int(header[1]), source), int(header[2])
    check_dim(dim)
    count_line.check_size(file.size, 4 * dim + 1)
    file.stream.read(header.end())
    found, rest = 0, b""
    while block := file.stream.read(BLOCK_BYTES):
        data, start = rest + block, 0
        words: list[str] = []
        values = []
        while 0 <= (space := data.find(b" ", start)) < len(data) - 4 * dim:
            place = f"record {found + len(words) + 1}"
            word = data[start:space].lstrip(b"\n")
            if b"\0" in word:
                raise LlmeError(f"{place}: binary data stands where a word should, so the rows are not {dim} float32s")
            words.append(decode_word(word, source.encoding, ("record", found + len(words) + 1), notices))
            start = space + 1 + 4 * dim
            values.append(data[space + 1 : start])
        vectors = np.frombuffer(bytearray().join(values), "<f4").reshape(-1, dim)
        yield Rows(words, vectors, range(found + 1, found + len(words) + 1), "record")
        found, rest = found + len(words), data[start:]
        if len(rest) > 4 * (MAX_WORD + dim) + 2:
            raise LlmeError(f"record {found + 1}: the word is longer than the limit of {MAX_WORD:,} characters")
    count_line.check_found(found, notices, f"record {found + 1} of {count_line.count}" if rest.strip(b"\n") else None)
