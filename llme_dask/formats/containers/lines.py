"""Turns bytes into lines of text, and holds the one rule for bytes that do not decode.

The encoding is given, never guessed. A text file that breaks it is refused, with the line. A word in a binary file gets
U+FFFD and a warning, since trainers cut long words at a byte count, even inside a character.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from llme_dask.errors import LlmeError
from llme_dask.formats.containers.opening import Opened, open_file
from llme_dask.formats.containers.transport import errors_prefixed_by
from llme_dask.formats.rows import MAX_BLANK_LINES, MAX_LINE, Notices, Place, check_filler, shown

CHUNK_BYTES = MAX_LINE
Chunk = tuple[int, bytes]  # the number of its first line, and whole lines in UTF-8
Line = tuple[int, str]  # its number from 1, and its text without the line end
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_lines(location: str | Path, encoding: str = "utf-8", option: str | None = None) -> Iterator[Line]:
    """Stream every line of a text file. `option` is the flag that gives its encoding, if there is one."""
    blank = 0
    with errors_prefixed_by(str(location)), open_file(str(location)) as file:
        for number, line in enumerate(text_lines(file, encoding, option), 1):
            if "\0" in line:
                raise LlmeError(f"line {number}: it holds a NUL character, so {not_text(encoding, option)}")
            if not line:
                blank += 1
                check_filler(blank, number - blank, MAX_BLANK_LINES, "blank lines")
            yield number, line


def text_lines(file: Opened, encoding: str, option: str | None = "--encoding") -> Iterator[str]:
    with _decoded(file, encoding, option) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise _too_long(number)
            if not line.isascii() and _UNDECODED.search(line):
                raise LlmeError(f"line {number}: {not_text(encoding, option)}")
            yield line.rstrip("\r\n")


def text_chunks(file: Opened, encoding: str) -> Iterator[Chunk]:
    """Cut a whole file into chunks. Bytes that do not decode come out as invalid UTF-8, for the parser to place."""
    if is_utf8(encoding) and b"\n" in file.head:
        # The parsers take UTF-8 as it is. A pass through `str` makes reading about a fifth slower.
        blocks = iter(lambda: file.stream.read(CHUNK_BYTES), b"")
        for line, chunk in whole_lines(blocks, 1):
            yield line, chunk.removeprefix(codecs.BOM_UTF8) if line == 1 else chunk
    else:
        with _decoded(file, encoding, "--encoding") as text:
            parts = iter(lambda: text.read(CHUNK_BYTES // 4 + 1), "")
            yield from whole_lines((part.encode("utf-8", "surrogatepass") for part in parts), 1)


@contextmanager
def _decoded(file: Opened, encoding: str, option: str | None) -> Iterator[io.TextIOWrapper]:
    newline = "\n" if b"\n" in file.head else None  # Beside line feeds, a lone carriage return belongs to a word.
    codec = "utf-8-sig" if is_utf8(encoding) else encoding
    try:
        with io.TextIOWrapper(file.stream, codec, "surrogateescape", newline) as text:
            yield text
    except UnicodeError:
        raise LlmeError(not_text(encoding, option)) from None


def _too_long(line: int) -> LlmeError:
    return LlmeError(f"line {line}: the line is longer than the limit of {MAX_LINE >> 20} MiB")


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
            raise _too_long(line)
        end = data.rfind(b"\n") + 1
        chunk = data[:end]
        rest = data[end:]
        if chunk:
            yield line, chunk
            line += count_lines(chunk)
    if rest:
        yield line, rest


def not_text(encoding: str, option: str | None = "--encoding") -> str:
    name = encoding.upper().removesuffix("-SIG")
    advice = f", or name its encoding, such as {option} cp1252" if option else ""
    return f"the text is not {name}; save it as {name}{advice}"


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
    while offset <= stop:
        block = stream.read(1 << 16)
        if not block:
            break
        end = block.find(b"\n")
        if end >= 0:
            return offset + end + 1
        offset += len(block)
    return offset
