"""Cuts a stream of text into chunks of whole lines, in UTF-8."""

import codecs
from collections.abc import Iterator
from typing import IO

import numpy as np

from llme_dask.errors import LlmeError
from llme_dask.formats.rows import MAX_LINE

CHUNK_BYTES = MAX_LINE


def text_chunks(stream: IO[bytes], encoding: str) -> Iterator[tuple[int, bytes]]:
    """Yield (number of the first line, chunk). Every chunk but the last ends with a line feed.

    Bytes that do not decode come out as invalid UTF-8, so that the parser can name their line.
    """
    line, rest = 1, b""
    carriage_returns: bool | None = None
    for block in _utf8_blocks(stream, encoding):
        data = rest + block
        if carriage_returns is None and (b"\n" in data or data.count(b"\r") > 1):
            # Old Macintosh line ends. In any other file, a lone carriage return belongs to a word.
            carriage_returns = b"\n" not in data
        if carriage_returns:
            data = data.replace(b"\r", b"\n")
        # Only the first line can have grown past one block.
        if len(data) > MAX_LINE and data.find(b"\n", 0, MAX_LINE + 1) < 0:
            raise LlmeError(f"line {line}: the line is longer than the limit of {MAX_LINE >> 20} MiB")
        end = data.rfind(b"\n") + 1
        chunk, rest = data[:end], data[end:]
        if chunk:
            yield line, chunk.removeprefix(codecs.BOM_UTF8) if line == 1 else chunk
            line += count_lines(chunk)
    if line == 1:
        rest = rest.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")
    if rest:
        yield line, rest


def count_lines(chunk: bytes) -> int:
    """Several times as fast as `bytes.count`, and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))


def _utf8_blocks(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        yield from iter(lambda: stream.read(CHUNK_BYTES), b"")
        return
    try:
        # A quarter of a chunk stays within one in UTF-8.
        blocks = iter(lambda: stream.read(CHUNK_BYTES // 4 + 1), b"")
        for text in codecs.iterdecode(blocks, encoding, "surrogateescape"):
            yield text.encode("utf-8", "surrogatepass")
    except UnicodeError as error:
        raise LlmeError(f"the text is not {encoding.upper()} ({error}); see --encoding") from None
