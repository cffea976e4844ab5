"""Opens a user's small table: chooses its separator, finds its header, and streams the rows below.

Only the first row can be the header, apart from titles above it. Every later row is read, or named in an error.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from llme_dask.errors import LlmeError, log
from llme_dask.formats.cells import MAX_TITLES, Row, find_header, plain_name, split_rows, trimmed
from llme_dask.formats.containers.lines import Line, read_lines
from llme_dask.formats.rows import shown

SAMPLED_LINES = 300
Warn = Callable[[str], None]
_NO_SEPARATOR = "\0"  # for a table of one column; no line of text holds it
_ENOUGH_ROWS = 0.8  # Above this share of fitting rows, a later separator cannot win by a few stray marks.


class Shape(NamedTuple):
    """What the rows of one kind of table look like."""

    expected: str  # a row in words, for messages: "two words and a rating"
    columns: Callable[[list[str]], list[int]]  # the places of the wanted columns, if these cells are a header
    fits: Callable[[list[str]], bool]  # whether the wanted cells of a row, less empty ones at the end, are data
    separators: str = "\t;|, "  # in order of preference; a space stands for any run of white space
    has_texts: bool = False  # cells hold running text, which may span lines inside quotes
    label_first: bool = False  # a label comes first, and the rest of the line is one text
    comments: tuple[str, ...] = ("# ", "## ")

    def is_comment(self, cells: list[str], separator: str) -> bool:
        if len(cells) == 1:
            return cells[0].startswith(("#", "sep=", *self.comments))
        if self.has_texts and self.fits(cells):
            return False
        return (cells[0] + separator).startswith(self.comments)


class Table(NamedTuple):
    name: str
    shape: Shape
    separator: str
    titles: list[Row]
    header: Row | None
    sample: list[Row]  # a copy of the first of `rows`
    rows: Iterator[Row]  # all below the header, as they were saved

    def filled(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The wanted cells of the rows that are neither empty nor comments. A row wider than its header has none."""
        shape = self.shape
        names = self.header.cells if self.header else []
        columns = shape.columns(names)
        empty_columns = set() if names else self._empty_columns()
        has_comments = not (names and shape.has_texts)
        text_fills_line = shape.label_first and columns in ([], [0, 1]) and len(names) <= 2
        in_saved_order = columns == list(range(len(names)))
        for line, cells in rows:
            if empty_columns:
                cells = [cell for column, cell in enumerate(cells) if cell or column not in empty_columns]
            cells = trimmed(cells)
            if not cells or (has_comments and shape.is_comment(cells, self.separator)):
                continue
            if text_fills_line and len(cells) > 2:
                cells = [cells[0], f"{self.separator.strip()} ".join(cells[1:])]
            if names and len(cells) > len(names):
                cells = []
            elif not in_saved_order:
                cells = trimmed([cells[column] if column < len(cells) else "" for column in columns])
            yield Row(line, cells)

    def data(self) -> Iterator[Row]:
        """The rows of data, with their cells in the shape's order. A row that does not fit raises."""
        row = None
        for row in self.filled(self.rows):
            if not self.shape.fits(row.cells):
                found = ", ".join(map(shown, row.cells[:8])) or "cells that do not line up with the header"
                raise self.fault(row.line, f"expected {self.shape.expected}, but found {found}")
            yield row
        if row is None:
            raise LlmeError(f"{self.name} has no rows; each should hold {self.shape.expected}")

    def fault(self, line: int, cause: str) -> LlmeError:
        return LlmeError(f"{self.name}, line {line}: {cause}")

    def _empty_columns(self) -> set[int]:
        """The columns before and between the used ones that hold nothing. Spreadsheets save those too."""
        used = {column for _, cells in self.sample for column, cell in enumerate(cells) if cell}
        return set(range(max(used, default=0))) - used


def open_table(
    location: str | Path, shape: Shape, lines: Iterator[Line] | None = None, warn: Warn = log.warning
) -> Table:
    """Read a table's first lines. `lines` replace those of the file in UTF-8."""
    name = str(location)
    lines = lines or read_lines(location)
    if not shape.has_texts:
        # Words that were pasted from a web page may have no-break spaces between them.
        lines = ((number, line.replace("\N{NO-BREAK SPACE}", " ")) for number, line in lines)
    sample = list(islice(lines, SAMPLED_LINES))
    best = max((_split_table(name, iter(sample), separator, shape) for separator in shape.separators), key=_merit)
    has_one_column = best.header is not None and len(best.header.cells) == 1
    separator = _NO_SEPARATOR if has_one_column else best.separator
    table = _split_table(name, chain(sample, lines), separator, shape)
    for line, cells in table.titles:
        filled = [cell for cell in cells if cell]
        if filled and not shape.is_comment(filled, separator):
            warn(f"{name}, line {line}: taken as a title, not as data: {shown(' '.join(filled))}")
    return table


def headed(*headings: str | tuple[str, ...]) -> Callable[[list[str]], list[int]]:
    """A shape's `columns`, from a pattern of each column's plain names, or several in order of preference."""

    def columns(cells: list[str]) -> list[int]:
        names = [plain_name(cell) for cell in cells]
        places: list[int] = []
        for heading in headings:
            patterns = [heading] if isinstance(heading, str) else heading
            matches = [n for pattern in patterns for n, name in enumerate(names) if re.fullmatch(pattern, name)]
            unused = [place for place in matches if place not in places]
            if not unused:
                return []
            places.append(unused[0])
        return places

    return columns


def _merit(table: Table) -> tuple[float, ...]:
    """How well a table's separator explains its first rows. Earlier items count for more."""
    sample = table.sample if table.header else table.titles + table.sample
    rows = [cells for _, cells in table.filled(sample)]
    # Under a wrong separator, the quotes of a row are left in its cells.
    fitting = [cells for cells in rows if table.shape.fits(cells) and not re.match('".*".', " ".join(cells))]
    fitting_count = len(fitting)
    if table.shape.label_first:
        # Text holds every separator; only the right one leaves a column of few values, the labels.
        fitting_count -= min((len(set(column)) for column in zip(*fitting, strict=False)), default=0)
    split = [cells for cells in rows if len(cells) > 1]
    fitting_share = min(_ENOUGH_ROWS, fitting_count / max(1, len(rows)))
    split_share = min(_ENOUGH_ROWS, len(split) / max(1, len(rows)))
    header_line, names = table.header or Row(0, [])
    return fitting_share, min(2, len(names)), -header_line, split_share


def _split_table(name: str, lines: Iterator[Line], separator: str, shape: Shape) -> Table:
    # After a label and a space, quotes belong to the text.
    quoted = not (shape.label_first and separator == " ")
    rows = split_rows(name, lines, separator, quoted=quoted, multiline=shape.has_texts)
    sample = list(islice(rows, SAMPLED_LINES))
    filled = [[cell for cell in row.cells if cell] for row in sample[: MAX_TITLES + 1]]

    def is_header(place: int) -> bool:
        # A lone name is a header only at the top, or below a comment or the empty row that ends a title.
        above = filled[place - 1] if place else []
        stands_out = len(filled[place]) > 1 or not above or shape.is_comment(above, separator)
        return stands_out and bool(shape.columns(sample[place].cells))

    def is_data(place: int) -> bool:
        cells = filled[place]
        if not cells or shape.is_comment(cells, separator):
            return False
        return len(cells) > 1 or shape.fits(trimmed(sample[place].cells))

    top = find_header(filled, is_header=is_header, is_data=is_data)
    if top.header is not None:
        below = sample[top.header + 1 :]
        return Table(name, shape, separator, sample[: top.header], sample[top.header], below, chain(below, rows))
    first = top.first_data if top.first_data < len(filled) else 0
    return Table(name, shape, separator, sample[:first], None, sample[first:], chain(sample[first:], rows))
