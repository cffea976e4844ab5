"""Splits a task's text or CSV file into rows, whatever its separator, and finds its columns."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from llme_dask.errors import LlmeError, log

# `None` is any run of white space. It comes last, as every other kind of file has spaces too.
_SEPARATORS = ("\t", ";", ",", "|", None)
_LINES_ABOVE_HEADER = 20
_SAMPLED_LINES = 300
_COMMENT = re.compile(r"\s*(#+(\s|$)|:\s|sep=.\s*$)")


class Line(NamedTuple):
    number: int
    cells: list[str]


class Shape(NamedTuple):
    """What the rows of one kind of file look like."""

    expected: str
    columns: Sequence[str]  # for each column, a pattern of the names that a header may give it
    fits: Callable[[list[str]], bool]
    free_text: bool = False  # the last column runs to the end of the line, separators and all


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    try:
        text = path.read_text(encoding)
    except OSError as error:
        raise LlmeError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise LlmeError(f"{path} is not UTF-8 text; save it as plain text or as CSV UTF-8")
    return unicodedata.normalize("NFC", text)


def read_rows(path: Path, shape: Shape, encoding: str = "utf-8-sig") -> list[Line]:
    """The data rows, with their cells in the shape's order. A row that does not fit stops the reading."""
    source = ["\n" if _COMMENT.match(line) else line for line in io.StringIO(read_text(path, encoding))]
    sample = [line for line in source if line.strip()][:_SAMPLED_LINES]
    separator = max(_SEPARATORS, key=lambda separator: _merit(sample, separator, shape))
    headed, lines = _below_header(_split(source, separator, shape), shape)
    first = next((place for place, line in enumerate(lines) if shape.fits(line.cells)), None)
    if not lines:
        raise LlmeError(f"{path} has no rows; each should hold {shape.expected}")
    titles = [] if headed or first is None or first > _LINES_ABOVE_HEADER else lines[:first]
    for number, cells in titles:
        log.warning("%s, line %d: taken as a heading, not as data: %s", path, number, _shown(cells))
    rows = [line for line in lines[len(titles) :] if shape.fits(line.cells) or not line.cells[0].startswith("#")]
    for number, cells in rows:
        if not shape.fits(cells):
            raise LlmeError(f"{path}, line {number}: expected {shape.expected}, but found {_shown(cells)}")
    if not rows:
        raise LlmeError(f"{path} has only comments; each row should hold {shape.expected}")
    return rows


def _merit(sample: list[str], separator: str | None, shape: Shape) -> tuple[bool, int, int]:
    headed, lines = _below_header(_split(sample, separator, shape), shape)
    fitting = [line.cells for line in lines if shape.fits(line.cells)]
    # Text holds every separator; only the right one leaves a column of few values, the labels.
    labels = min((len(set(column)) for column in zip(*fitting, strict=True)), default=0) if shape.free_text else 0
    # When nothing fits, the reading that finds columns at all gives the clearest message.
    return headed, len(fitting) - labels, sum(len(line.cells) > 1 for line in lines)


def _split(source: list[str], separator: str | None, shape: Shape) -> list[Line]:
    if separator is None:
        lines = [Line(number, line.split()) for number, line in enumerate(source, 1)]
    else:
        try:
            lines = _csv_lines(source, separator)
        except csv.Error:  # its quotes are punctuation, not CSV quoting
            lines = [Line(number, line.split(separator)) for number, line in enumerate(source, 1)]
    lines = [Line(number, [cell.strip() for cell in cells]) for number, cells in lines]
    lines = [line for line in lines if any(line.cells)]
    # Spreadsheets save empty columns, and pad short rows to the width of the table.
    used = {place for _, cells in lines for place, cell in enumerate(cells) if cell}
    lines = [Line(number, [cell for place, cell in enumerate(cells) if place in used]) for number, cells in lines]
    for _, cells in lines:
        while not cells[-1]:
            cells.pop()
    if shape.free_text and max((len(line.cells) for line in _header_lines(lines, shape)), default=0) <= 2:
        glue = f"{separator or ''} "
        return [Line(number, [cells[0], glue.join(cells[1:])] if cells[2:] else cells) for number, cells in lines]
    return lines


def _csv_lines(source: list[str], separator: str) -> list[Line]:
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    return [Line(reader.line_num, cells) for cells in reader]


def _header_lines(lines: list[Line], shape: Shape) -> list[Line]:
    return [line for line in lines[:_LINES_ABOVE_HEADER] if _named_columns(line.cells, shape)][:1]


def _below_header(lines: list[Line], shape: Shape) -> tuple[bool, list[Line]]:
    """If a header names the columns: the rows below it, cut down to those columns."""
    for header in _header_lines(lines, shape):
        places, width = _named_columns(header.cells, shape), len(header.cells)
        below = [line for line in lines if line.number > header.number and line.cells != header.cells]
        # A row wider than its header is left whole, so that it is reported.
        return True, [
            Line(number, cells if len(cells) > width else [(cells + [""] * width)[place] for place in places])
            for number, cells in below
        ]
    return False, lines


def _named_columns(cells: list[str], shape: Shape) -> list[int]:
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    places: list[int] = []
    for pattern in shape.columns:
        matches = [place for place, name in enumerate(names) if place not in places and re.fullmatch(pattern, name)]
        if not matches:
            return []
        places.append(matches[0])
    return places


def _shown(cells: list[str]) -> str:
    return ", ".join(repr(cell[:40]) for cell in cells[:8]) + (", ..." if cells[8:] else "")
