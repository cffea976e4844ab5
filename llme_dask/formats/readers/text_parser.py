"""Turns chunks of text into rows: clean chunks at once, and the others line by line."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.cells import OpenCellError
from llme_dask.formats.containers.lines import (
    Chunk,
    Line,
    count_lines,
    decode_word,
    not_text,
)
from llme_dask.formats.containers.threads import map_ahead
from llme_dask.formats.readers.clean_chunks import parse_clean, parse_plain
from llme_dask.formats.readers.count_line import ACCEPT_TRUNCATED, CountLine
from llme_dask.formats.readers.fields import (
    Delimited,
    Spaced,
    is_value,
    wrong_count,
)
from llme_dask.formats.readers.layout import Layout
from llme_dask.formats.rows import (
    MAX_BLANK_LINES,
    MAX_WORD,
    Notices,
    Position,
    Rows,
    check_filler,
    shown,
    weight_in_lines,
)

# Also a spreadsheet's empty row, DOS's end mark, and the fence around a pasted table.
BLANK = re.compile(r'(?:[ \t\r\x1a]|[,;|]{2,}|""[,;|]?|```[a-z]*)*+')


class Parser:
    """Parses the chunks of one file or byte range, in order."""

    def __init__(self, layout: Layout, source: Source, notices: Notices, position: Position) -> None:
        self.style = layout.style
        self.unescape = layout.unescape
        self.source = source
        self.notices = notices
        self.count_line = None if layout.count is None else CountLine(layout.count, source)
        self.position = position
        self.rows_found = position.rows
        self.blank_lines = 0
        self.open_row: Line | None = None  # a row whose quote or bracket has not closed yet
        self.cut_line: int | None = None  # the line inside which a truncated file ends

    def parse(self, chunks: Iterator[Chunk], *, is_piece: bool = False, to_the_end: bool = True) -> Iterator[Rows]:
        """Yield the rows of `chunks`. If they run `to_the_end` of the file, check that the file is whole."""
        if is_piece:  # Pieces already run side by side.
            outcomes: Iterator = ((chunk, parse_plain(self.style, chunk)) for chunk in chunks)
        else:
            outcomes = map_ahead(partial(parse_clean, self.style), chunks)
        for (line, chunk), clean in outcomes:
            if clean and not self.open_row:
                words, vectors = clean
                self.position.lines += len(words)
                yield self._rows(words, vectors, range(line, line + len(words)))
            else:
                self.position.lines += count_lines(chunk)
                yield from self._parse_by_line(line, chunk)
        if to_the_end:
            self._check_whole()

    def _check_whole(self) -> None:
        if self.open_row:
            mark = "quote" if '"' in self.open_row[1] else "bracket"
            raise LlmeError(f"line {self.open_row[0]}: a {mark} opens here and never closes")
        if self.count_line:
            cut_inside = f"line {self.cut_line}" if self.cut_line else None
            self.count_line.check_found(self.rows_found, self.notices, cut_inside)
        elif self.cut_line:
            self.notices.add(f"the file is truncated inside line {self.cut_line}, which was dropped")

    def _parse_by_line(self, first_line: int, chunk: bytes) -> Iterator[Rows]:
        """Yield the rows above a fault before raising it: `first` may not need the rest."""
        words: list[str] = []
        vectors = []
        places = []
        unended = not chunk.endswith(b"\n")
        fault = None
        lines = chunk.decode("utf-8", "surrogateescape").removesuffix("\n").split("\n")
        for number, line in enumerate(lines, first_line):
            if self.open_row:
                number = self.open_row[0]
                line = f"{self.open_row[1]}\n{line}"
                self.open_row = None
            elif not line or self._is_blank(line):
                self.blank_lines += weight_in_lines(1, len(line))
                check_filler(self.blank_lines, self.rows_found + len(words), MAX_BLANK_LINES, "blank lines")
                continue
            if unended and self.count_line and self.rows_found + 1 < self.count_line.count:
                self.cut_line = number  # It may parse, with its last number cut short.
                break
            try:
                word, values = self.style.split(line.rstrip("\r\x1a"))
                word = self._decoded(word, number)
                vector = self._numbers(values, line)
            except LlmeError as error:
                if isinstance(error, OpenCellError) and len(line) <= 2 * MAX_WORD:
                    self.open_row = number, line
                    continue
                if unended and self.source.allow_truncated:
                    self.cut_line = number
                else:
                    cut = f"; if the file is truncated, {ACCEPT_TRUNCATED}" if unended else ""
                    fault = LlmeError(f"line {number}: {error}{cut}")
                break
            words.append(word)
            vectors.append(vector)
            places.append(number)
        if words:
            yield self._rows(words, np.array(vectors), places)
        if fault:
            raise fault

    def _is_blank(self, line: str) -> bool:
        if isinstance(self.style, Delimited) and not line.strip(f" \r{self.style.separator}"):
            return True
        return BLANK.fullmatch(line) is not None

    def _decoded(self, word: str, number: int) -> str:
        raw = word.encode("utf-8", "surrogateescape")
        try:
            return raw.decode()
        except UnicodeDecodeError as error:
            # After other characters in UTF-8, an unfinished last one was cut; it is not another encoding.
            if error.reason == "unexpected end of data" and not raw[: error.start].isascii():
                return decode_word(raw, "utf-8", ("line", number), self.notices)
            raise LlmeError(not_text(self.source.encoding)) from None

    def _numbers(self, values: list[str], line: str) -> np.ndarray:
        if self.style.decimal == ".":
            is_padded = values[-1].startswith(" ")
            with suppress(ValueError):
                return _to_float32([value.strip(" ") for value in values] if is_padded else values)
        for value in values:
            if not is_value(value, self.style.decimal):
                raise LlmeError(self._why_no_number(value, line))
        return _to_float32([value.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-") for value in values])

    def _why_no_number(self, value: str, line: str) -> str:
        style = self.style
        if not value.strip():
            return "a value is missing"
        cause = f"{shown(value)} is not a number"
        if isinstance(style, Spaced) and value.isalpha() and style.count_values(line) == style.dim - 1:
            return f"{wrong_count(style.dim - 1, style.dim)}; {cause}"
        if re.fullmatch(r"[-+\d.,]+", value):
            return f"{cause} with this file's decimal mark, {style.decimal!r}"
        return cause

    def _rows(self, words: list[str], vectors: np.ndarray, places: Sequence[int]) -> Rows:
        self.rows_found += len(words)
        if self.unescape:
            words = [self.unescape(word) for word in words]
        return Rows(words, vectors, places, "line")


def _to_float32(values: list[str]) -> np.ndarray:
    """The same conversion as in a clean chunk, so that a value never depends on its neighbours."""
    return pa.array(values, pa.string()).cast(pa.float32()).to_numpy()
