"""Turns bytes into lines of text, and holds the one rule for bytes that do not decode.

The encoding is given, never guessed. A text file that breaks it is refused, with the line. A word in a binary file gets
U+FFFD and a warning, since trainers cut long words at a byte count, even inside a character.
"""

import codecs
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from llme_dask.errors import LlmeError
from llme_dask.formats.rows import MAX_LINE, Notices, Place, shown

CHUNK_BYTES = MAX_LINE
Chunk = tuple[int, bytes]  # the number of its first line, and whole lines in UTF-8


def text_chunks(stream: IO[bytes], encoding: str, size: int | None = None) -> Iterator[Chunk]:
    """Cut a whole file into chunks of about `size` bytes, without a byte order mark or old Macintosh line ends.

    Bytes that do not decode come out as invalid UTF-8, so that the parser can name their line.
    """
    for line, chunk in whole_lines(_with_line_feeds(_utf8_blocks(stream, encoding, size or CHUNK_BYTES)), 1):
        yield line, chunk.removeprefix(codecs.BOM_UTF8) if line == 1 else chunk


def range_chunks(stream: IO[bytes], start: int, stop: int, first_line: int) -> Iterator[Chunk]:
    """Cut into chunks the bytes of a UTF-8 file from `start` to `stop`, which are where lines begin."""
    stream.seek(start)
    blocks = (stream.read(min(CHUNK_BYTES, stop - offset)) for offset in range(start, stop, CHUNK_BYTES))
    return whole_lines(blocks, first_line)


def whole_lines(blocks: Iterable[bytes], line: int) -> Iterator[Chunk]:
    """Cut blocks of at most `MAX_LINE` bytes at line feeds. A last line with no end gets a chunk of its own."""
    rest = b""
    for block in blocks:
        data = rest + block
        # Only the first line can have grown past one block.
        if len(data) > MAX_LINE and data.find(b"\n", 0, MAX_LINE + 1) < 0:
            raise LlmeError(f"line {line}: the line is longer than the limit of {MAX_LINE >> 20} MiB")
        end = data.rfind(b"\n") + 1
        chunk, rest = data[:end], data[end:]
        if chunk:
            yield line, chunk
            line += count_lines(chunk)
    if rest:
        yield line, rest


def text_lines(stream: IO[bytes], encoding: str) -> Iterator[list[str]]:
    """Decode a text file, and yield its lines without their ends, some thousands at a time."""
    for first, chunk in text_chunks(stream, encoding, 1 << 16):
        try:
            text = chunk.decode()
        except UnicodeDecodeError as error:
            raise LlmeError(f"line {first + count_lines(chunk[: error.start])}: {not_text(encoding)}") from None
        yield text.replace("\r\n", "\n").removesuffix("\n").removesuffix("\r").split("\n")


def not_text(encoding: str) -> str:
    name = encoding.upper().removesuffix("-SIG")
    return f"the text is not {name}; save it as {name}, or name a source's encoding, such as --encoding cp1252"


def decode_word(raw: bytes, encoding: str, place: Place, notices: Notices) -> str:
    """Decode a word of a binary file."""
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError:
        word = raw.decode(encoding, "replace")
        notices.add(f"words that are not valid {encoding.upper()} (see --encoding) now hold U+FFFD", shown(word), place)
        return word


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def count_lines(chunk: bytes) -> int:
    """Count line feeds, several times as fast as `bytes.count` and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))


def next_line(stream: IO[bytes], offset: int) -> int:
    """The first byte from `offset` on that follows a line feed. The search ends past the longest line allowed."""
    offset = stream.seek(offset - 1)
    stop = offset + MAX_LINE
    while offset <= stop and (block := stream.read(1 << 16)):
        if (end := block.find(b"\n")) >= 0:
            return offset + end + 1
        offset += len(block)
    return offset


def _with_line_feeds(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Respell old Macintosh line ends. In any other file, a lone carriage return belongs to a word."""
    start: list[bytes] = []
    for block in blocks:
        start.append(block)
        if b"\n" in block or sum(part.count(b"\r") for part in start) > 1 or sum(map(len, start)) > MAX_LINE:
            break
    has_feeds = any(b"\n" in block for block in start)
    for part in (start, blocks):
        yield from (block if has_feeds else block.replace(b"\r", b"\n") for block in part)


def _utf8_blocks(stream: IO[bytes], encoding: str, size: int) -> Iterator[bytes]:
    if is_utf8(encoding):
        yield from iter(lambda: stream.read(size), b"")
        return
    try:
        # A quarter of a chunk stays within one in UTF-8.
        blocks = iter(lambda: stream.read(size // 4 + 1), b"")
        for text in codecs.iterdecode(blocks, encoding, "surrogateescape"):
            yield text.encode("utf-8", "surrogatepass")
    except UnicodeError:
        raise LlmeError(not_text(encoding)) from None
