"""The one reader of users' tables: it finds the separator and the header, and streams the rows below.

Only the first row can be the header, apart from titles above it. Every later row is read, or named in an error.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, tee
from pathlib import Path
from typing import NamedTuple

from llme_dask.errors import LlmeError, log
from llme_dask.formats.containers.lines import Line, read_lines
from llme_dask.formats.rows import MAX_LINE, shown

SAMPLED_LINES = 300
BETWEEN_SPACES = re.compile(r"[^ \t\n]+")  # `str.split` would also cut words at characters such as U+0085
_MAX_TITLES = 20
Warn = Callable[[str], None]


class Row(NamedTuple):
    line: int  # where the row starts, from 1
    cells: list[str]


class Shape(NamedTuple):
    """What the rows of one kind of table look like."""

    expected: str  # a row in words, for messages: "two words and a rating"
    columns: Callable[[list[str]], list[int]]  # the places of the wanted columns, if these cells are a header
    fits: Callable[[list[str]], bool]  # whether the wanted cells of a row, less empty ones at the end, are data
    separators: str = "\t;|, "  # in order of preference; a space stands for any run of white space
    texts: bool = False  # cells hold running text, which may span lines inside quotes
    runs_on: bool = False  # a label comes first, and the rest of the line is one text
    comments: tuple[str, ...] = ("# ", "## ")

    def is_comment(self, cells: list[str], separator: str) -> bool:
        if len(cells) == 1:
            return cells[0].startswith(("#", "sep=", *self.comments))
        return (cells[0] + separator).startswith(self.comments) and not (self.texts and self.fits(cells))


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
        used = {n for _, cells in self.sample for n, cell in enumerate(cells) if cell}
        gaps = set() if names else set(range(max(used, default=0))) - used  # Spreadsheets save empty columns.
        as_saved = columns == list(range(len(names)))
        for line, cells in rows:
            cells = _trimmed([cell for n, cell in enumerate(cells) if cell or n not in gaps] if gaps else cells)
            if not cells or (shape.is_comment(cells, self.separator) and not (names and shape.texts)):
                continue
            if shape.runs_on and columns in ([], [0, 1]) and len(cells) > 2 >= len(names):
                cells = [cells[0], f"{self.separator.strip()} ".join(cells[1:])]
            if names and (not as_saved or cells[len(names) :]):
                cells = [] if cells[len(names) :] else _trimmed([cells[n] if n < len(cells) else "" for n in columns])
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


def open_table(
    location: str | Path, shape: Shape, lines: Iterator[Line] | None = None, warn: Warn = log.warning
) -> Table:
    """Read a table's first lines. `lines` replace those of the file in UTF-8."""
    name = str(location)
    lines = lines or read_lines(location)
    sample = list(islice(lines, SAMPLED_LINES))
    separator = max(shape.separators, key=lambda each: _merit(_laid_out(name, iter(sample), each, shape)))
    if (header := _laid_out(name, iter(sample), separator, shape).header) and len(header.cells) == 1:
        separator = "\0"  # One column has no separator, and no line holds this one.
    table = _laid_out(name, chain(sample, lines), separator, shape)
    for line, cells in table.titles:
        if (cells := list(filter(None, cells))) and not shape.is_comment(cells, separator):
            warn(f"{name}, line {line}: taken as a title, not as data: {shown(' '.join(cells))}")
    return table


def headed(*headings: str | tuple[str, ...]) -> Callable[[list[str]], list[int]]:
    """A shape's `columns`, from a pattern of each column's plain names, or several in order of preference."""

    def columns(cells: list[str]) -> list[int]:
        names = list(map(plain_name, cells))
        places = list[int]()
        for heading in headings:
            patterns = [heading] if isinstance(heading, str) else heading
            matches = (n for pattern in patterns for n, name in enumerate(names) if re.fullmatch(pattern, name))
            places += islice((place for place in matches if place not in places), 1)
        return places if len(places) == len(headings) else []

    return columns


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _merit(table: Table) -> tuple[float, ...]:
    """A separator is good enough once most rows fit, so that a later one cannot win by a few stray marks."""
    rows = [cells for _, cells in table.filled(table.sample if table.header else table.titles + table.sample)]
    # Under a wrong separator, the quotes of a row are left in its cells.
    fitting = [cells for cells in rows if table.shape.fits(cells) and not re.match('".*".', " ".join(cells))]
    # Text holds every separator; only the right one leaves a column of few values, the labels.
    labels = min((len(set(column)) for column in zip(*fitting, strict=False)), default=0) * table.shape.runs_on
    shares = [min(0.8, count / max(1, len(rows))) for count in (len(fitting) - labels, sum(len(c) > 1 for c in rows))]
    line, names = table.header or (0, [])
    return shares[0], len(names[:2]), -line, shares[1]


def _laid_out(name: str, lines: Iterator[Line], separator: str, shape: Shape) -> Table:
    rows = _split(name, lines, separator, shape.texts)
    sample = list(islice(rows, SAMPLED_LINES))
    leading = [list(filter(None, cells)) for _, cells in sample[: _MAX_TITLES + 1]]
    first = next((n for n, cells in enumerate(leading) if cells[1:] and not shape.is_comment(cells, separator)), 0)
    # A title that was typed with a separator in it is known by the empty line below it.
    below_title = [n for n in range(first + 2, len(leading))[:3] if not leading[n - 1]]
    for n in [*range(len(leading))[: first + 1], *below_title]:
        if shape.columns(sample[n].cells) and (leading[n][1:] or not any(leading[:n])):
            return Table(name, shape, separator, sample[:n], sample[n], sample[n + 1 :], chain(sample[n + 1 :], rows))
    first = next((n for n in range(first) if shape.fits(_trimmed(sample[n].cells))), first)
    return Table(name, shape, separator, sample[:first], None, sample[first:], chain(sample[first:], rows))


def _split(name: str, lines: Iterator[Line], separator: str, texts: bool) -> Iterator[Row]:
    """Cut lines into rows. Quotes that break the rules of CSV are punctuation."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    while first := next(lines, None):
        number, line = first
        cells = BETWEEN_SPACES.findall(line) if separator == " " else line.split(separator)
        if separator != " " and '"' in line:
            lines, readings = _as_csv(line, lines, separator, texts)
            more, quoted = min(readings, key=lambda each: (each[0], len(each[1])), default=(0, cells))
            tabs = more and {text.count("\t") for _, text in [first, *islice(lines, more)]}
            if separator == "\t" and quoted[1:] and tabs == {len(quoted) - 1}:
                cause = f"a quote opens here and closes in line {number + more}, but each line could be a row"
                raise LlmeError(f"{name}, line {number}: {cause}; save the table as CSV or Parquet")
            cells = quoted
        yield Row(number, list(map(str.strip, cells)))


def _as_csv(
    line: str, lines: Iterator[Line], separator: str, texts: bool
) -> tuple[Iterator[Line], list[tuple[int, list[str]]]]:
    """The same `lines`, and each valid reading of the row that starts with `line`, after how many of them it takes."""
    readings: list[tuple[int, list[str]]] = []
    for escape in (None, "\\"):  # Spark puts a backslash before a quote, where others double it.
        if not readings or '\\"' in line:
            lines, ahead = tee(lines)
            record = (f"{text}\n" for _, text in chain([(0, line)], ahead if texts else ()))
            reader = csv.reader(record, delimiter=separator, escapechar=escape, skipinitialspace=True, strict=True)
            with suppress(csv.Error):
                cells = next(reader)
                readings.append((reader.line_num - 1, cells))
    return lines, readings


def _trimmed(cells: list[str]) -> list[str]:
    return cells if cells and cells[-1] else cells[: max((n for n, cell in enumerate(cells, 1) if cell), default=0)]
