"""Text, CSV and TSV, read from front to back or by byte range."""

import codecs
import io
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.lines import (
    Chunk,
    count_lines,
    is_utf8,
    next_line,
    range_chunks,
    text_chunks,
    whole_lines,
)
from llme_dask.formats.containers.opening import Opened, open_plain
from llme_dask.formats.readers.count_line import CountLine
from llme_dask.formats.readers.fields import (
    Delimited,
    with_arrays_joined,
)
from llme_dask.formats.readers.layout import Layout, find_layout
from llme_dask.formats.readers.naming import named_rows
from llme_dask.formats.readers.spreadsheets import without_spreadsheet_marks
from llme_dask.formats.readers.text_parser import BLANK, Parser
from llme_dask.formats.rows import (
    MAX_LINE,
    Notices,
    Piece,
    Position,
    Rows,
)
from llme_dask.formats.tables.word_lists import find_word_list, read_row_names

_SAMPLE_LINES = 100
_MAX_PIECE_BYTES = 256 << 20


def read_text(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    chunks = text_chunks(file, source.encoding)
    word_list = find_word_list(source)
    layout, body = _read_layout(_head(chunks), file, source, bool(word_list), notices)
    parser = Parser(layout, source, notices, Position())
    body_blocks = (body[start : start + MAX_LINE] for start in range(0, len(body), MAX_LINE))
    blocks = parser.parse(itertools.chain(whole_lines(body_blocks, layout.first_line), chunks))
    if isinstance(layout.style, Delimited):
        if word_list and layout.style.word_column is None:
            blocks = named_rows((rows.vectors for rows in blocks), read_row_names(word_list, source))
        else:
            blocks = without_spreadsheet_marks(blocks, layout.style.quoted, notices)
    yield from blocks


def split_text(file: Opened, source: Source, notices: Notices, most_rows: Callable[[int], int]) -> list[Piece]:
    """Cut a plain file into byte ranges, or return none. CSV stays whole, since a row of it may span lines."""
    if not (file.size and is_utf8(source.encoding) and b"\n" in file.head) or find_word_list(source):
        return []
    head = _head(text_chunks(file, source.encoding))
    layout, body = _read_layout(head, file, source, False, notices)
    lines = count_lines(body)
    if isinstance(layout.style, Delimited) or not lines:
        return []
    origin = len(head) - len(body)  # where the first row starts
    if file.head.startswith(codecs.BOM_UTF8):
        origin += len(codecs.BOM_UTF8)
    # A little short of the most, so that a piece with shorter lines still fits.
    rows = max(1, most_rows(layout.style.dim) * 19 // 20)
    step = min(rows * len(body) // lines, _MAX_PIECE_BYTES)
    if file.size - origin <= step:
        return []
    tail_start = file.stream.seek(max(origin, file.size - MAX_LINE))
    last_line_end = file.stream.read().rfind(b"\n")
    if last_line_end < 0:
        return []
    end = tail_start + last_line_end + 1
    count = math.ceil((end - origin) / step)
    cuts = [origin + (end - origin) * number // count for number in range(count + 1)]
    pieces = [Piece(partial(_read_range, layout, range(*ends), origin, file.size), rows) for ends in pairwise(cuts)]
    # What follows the last line end may be a cut row, and only then can the count line be checked.
    read_tail = partial(_read_range, layout, range(end, file.size), origin, file.size, last=True)
    return [*pieces, Piece(read_tail, rows=0, needs_position=True)]


def _read_range(
    layout: Layout,
    span: range,
    origin: int,
    size: int,
    source: Source,
    notices: Notices,
    position: Position,
    last: bool = False,
) -> Iterator[Rows]:
    with open_plain(source.path) as stream:
        if stream.seek(0, io.SEEK_END) != size:
            raise LlmeError(
                "a worker sees a file of another size here; it has changed, or the machines do not share it"
            )
        start = origin if span.start == origin else next_line(stream, span.start)
        stop = origin if span.stop == origin else next_line(stream, span.stop)
        parser = Parser(layout, source, notices, position)
        chunks = range_chunks(stream, start, stop, layout.first_line + position.lines)
        yield from parser.parse(chunks, is_piece=True, to_the_end=last)


def _read_layout(head: bytes, file: Opened, source: Source, has_list: bool, notices: Notices) -> tuple[Layout, bytes]:
    """Find the layout in a file's `head`. Returns it, and the part of the head from the first row on."""
    layout = find_layout(_sample(head), source, file.name.lower(), has_list, notices)
    if layout.count is not None:
        CountLine(layout.count, source).check_size(file.size, 2 * layout.style.dim)
    lines_above = layout.first_line - 1
    parts = head.split(b"\n", lines_above)
    return layout, parts[lines_above] if len(parts) > lines_above else b""


def _head(chunks: Iterator[Chunk]) -> bytes:
    head = b""
    for _, chunk in chunks:
        head += chunk
        if len(head) > MAX_LINE or count_lines(head) > _SAMPLE_LINES:
            break
    return head


def _sample(head: bytes) -> list[tuple[int, str]]:
    if head.startswith((b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"PK\x03\x04")):
        raise LlmeError("this is compressed data; its name must end in .gz, .bz2, .xz or .zip to say which kind")
    start = head[:4096]
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or 3 * start.count(b"\0") > len(start):
        raise LlmeError("this is not UTF-8 text or a known binary format; for UTF-16, give --encoding utf-16")
    lines = enumerate(head.decode("utf-8", "surrogateescape").split("\n"), 1)
    filled = ((number, line.rstrip("\r")) for number, line in lines if not BLANK.fullmatch(line))
    sample = list(itertools.islice(with_arrays_joined(filled), _SAMPLE_LINES))
    if not sample:
        raise LlmeError("the file holds no vectors")
    return sample
