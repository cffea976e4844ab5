"""Turns chunks of text into rows: clean chunks at once, and the others line by line."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.lines import (
    Chunk,
    count_lines,
    decode_word,
    not_text,
)
from llme_dask.formats.containers.threads import map_ahead
from llme_dask.formats.readers.clean_chunks import parse_clean, parse_plain
from llme_dask.formats.readers.count_line import ACCEPT_TRUNCATED, CountLine
from llme_dask.formats.readers.fields import (
    Delimited,
    OpenCellError,
    Spaced,
    is_number,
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
    def __init__(self, layout: Layout, source: Source, notices: Notices, position: Position) -> None:
        self.style = layout.style
        self.spell = layout.spell
        self.source = source
        self.notices = notices
        self.count_line = None if layout.count is None else CountLine(layout.count, source)
        self.position = position
        self.found = position.rows
        self.blank = 0
        self.open_row: tuple[int, str] | None = None
        self.cut_line: int | None = None

    def parse(self, chunks: Iterator[Chunk], *, is_piece: bool = False, to_the_end: bool = True) -> Iterator[Rows]:
        """Yield the rows of `chunks`. If they run `to_the_end` of the file, check that the file is whole."""
        quickly = partial(parse_plain if is_piece else parse_clean, self.style)
        outcomes = ((chunk, quickly(chunk)) for chunk in chunks) if is_piece else map_ahead(quickly, chunks)
        for (line, chunk), clean in outcomes:
            self.position.lines += len(clean[0]) if clean else count_lines(chunk)
            if clean and not self.open_row:
                yield self._rows(*clean, range(line, line + len(clean[0])))
            else:
                yield from self._parse_odd(line, chunk)
        if to_the_end:
            self._check_whole()

    def _check_whole(self) -> None:
        if self.open_row:
            mark = "quote" if '"' in self.open_row[1] else "bracket"
            raise LlmeError(f"line {self.open_row[0]}: a {mark} opens here and never closes")
        if self.count_line:
            self.count_line.check_found(self.found, self.notices, f"line {self.cut_line}" if self.cut_line else None)
        elif self.cut_line:
            self.notices.add(f"the file is truncated inside line {self.cut_line}, which was dropped")

    def _parse_odd(self, first_line: int, chunk: bytes) -> Iterator[Rows]:
        """Yield the rows above a fault before raising it: `first` may not need the rest."""
        words: list[str] = []
        vectors = []
        places = []
        unended = not chunk.endswith(b"\n")
        fault = None
        for number, line in enumerate(
            chunk.decode("utf-8", "surrogateescape").removesuffix("\n").split("\n"), first_line
        ):
            if self.open_row:
                number = self.open_row[0]
                line = f"{self.open_row[1]}\n{line}"
                self.open_row = None
            elif not line or self._is_blank(line):
                self.blank += weight_in_lines(1, len(line))
                check_filler(self.blank, self.found + len(words), MAX_BLANK_LINES, "blank lines")
                continue
            if unended and self.count_line and self.found + 1 < self.count_line.count:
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
        return bool(BLANK.fullmatch(line)) or (
            isinstance(self.style, Delimited) and not line.strip(f" \r{self.style.separator}")
        )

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
        decimal = self.style.decimal
        if decimal == ".":
            with suppress(ValueError):
                return _to_float32([value.strip(" ") for value in values] if values[-1][:1] == " " else values)
        for value in values:
            if not is_number(value, decimal):
                if isinstance(self.style, Spaced) and self.style.score(line) == self.style.dim - 1 and value.isalpha():
                    raise LlmeError(
                        f"{wrong_count(self.style.dim - 1, self.style.dim)}; {shown(value)} is not a number"
                    )
                mark = f" with this file's decimal mark, {decimal!r}" if re.fullmatch(r"[-+\d.,]+", value) else ""
                raise LlmeError(f"{shown(value)} is not a number{mark}" if value.strip() else "a value is missing")
        return _to_float32([value.strip().replace(",", ".").replace("\u2212", "-") for value in values])

    def _rows(self, words: list[str], vectors: np.ndarray, places: Sequence[int]) -> Rows:
        self.found += len(words)
        return Rows(list(map(self.spell, words)) if self.spell else words, vectors, places, "line")


def _to_float32(values: list[str]) -> np.ndarray:
    """The same conversion as in a clean chunk, so that a value never depends on its neighbours."""
    return pa.array(values, pa.string()).cast(pa.float32()).to_numpy()
