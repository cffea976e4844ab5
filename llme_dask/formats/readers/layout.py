"""Finds where a text file's rows start, below any title, count line or header."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.readers.cells import NO_WORDS, with_columns
from llme_dask.formats.readers.columns import (
    names_a_word,
    names_an_id,
)
from llme_dask.formats.readers.escapes import find_unescape
from llme_dask.formats.readers.fields import QUOTED, Delimited, Spaced, Style, is_number, is_whole
from llme_dask.formats.readers.styles import COUNTS, best_style, is_fraction, mostly
from llme_dask.formats.rows import Notices, check_dim, shown

_THREE_COUNTS = re.compile(r"(\d{1,30})[ \t](\d{1,30})[ \t](\d{1,30})\s*", re.ASCII)
_FRACTION = re.compile(r"(?<![\w.])\d++[.,]\d++(?!\.\d)")
_MAX_TITLE_LINES = 30


@dataclass(frozen=True)
class Layout:
    style: Style
    first_line: int
    count: int | None
    spell: Callable[[str], str] | None = None  # undoes what the writer did to every word


def find_layout(sample: list[tuple[int, str]], source: Source, name: str, has_list: bool, notices: Notices) -> Layout:
    """`sample` holds the first lines that are not blank, with their numbers. `has_list`: a word list is at hand."""
    style, score = best_style([line for _, line in sample], source, name, has_list)
    count = dim = None
    names: list[str] = []
    start = 0
    for start, (number, line) in enumerate(sample):
        counts = COUNTS.fullmatch(line) if line not in (",0,1", ";0;1", "\t0\t1") else None  # pandas' header
        if counts and count is None and not has_list and _is_count_line(line, int(counts[2]), style, score):
            count = int(counts[1])
            dim = int(counts[2])
        elif start == 0 and score > 2 and (three := _THREE_COUNTS.fullmatch(line)) and str(score) in three.groups()[1:]:
            # Deeplearning4j counts its documents last, and PyTorch-BigGraph its relations second.
            count = int(three[1])
            dim = score
        elif count is None and not names and _is_numbered_header(number, line, style, sample[start + 1 :], notices):
            names = style.cells(line)
        elif _is_row(line, style, score) or (count is not None and not isinstance(style, Delimited)):
            break
        elif _is_header(line, style, score, sample[start + 1 :]) and not any(map(names_an_id, names)):
            names = style.cells(line)
        elif start >= _MAX_TITLE_LINES:
            raise LlmeError(f"line {number}: the rows have not started after {_MAX_TITLE_LINES} lines of other text")
        else:
            notices.add("lines above the first row were skipped", f"{shown(line)} at line {number}")
    else:
        start += 1
    dim = source.values_per_row or dim
    rows = [line for _, line in sample[start:] if style.score(line) >= score]
    if isinstance(style, Delimited) and rows:
        style = with_columns(style, rows, names, source, has_list, notices)
        if dim not in (None, style.dim):
            raise LlmeError(f"line {sample[start][0]}: the row has {style.dim} values where {dim} are expected")
    elif isinstance(style, Spaced):
        if dim is None and mostly([is_fraction(style.cells(line)[0], style) for line in rows if line[0] != " "]):
            raise LlmeError(NO_WORDS)
        indented = mostly([line[0] in " \t" and len(style.cells(line)) > score for line in rows])
        if dim is None and rows and all(line[0] == " " and len(style.cells(line)) == score for line in rows):
            # Right-aligned numbers as words.
            indented = True
            score = score - 1
        style = Spaced(style.decimal, dim or score, indented, words_end_in_numbers=bool(source.values_per_row))
    else:
        style = replace(style, dim=dim or score)
    check_dim(style.dim if dim is None else dim)
    if dim is None and not names:
        _note_leading_count(style, rows, notices)
    first_line = sample[start][0] if start < len(sample) else sample[-1][0] + 1
    return Layout(style, first_line, count, find_unescape(style, rows, count is not None))


def _note_leading_count(style: Style, rows: list[str], notices: Notices) -> None:
    """With no header to say otherwise, a frequency between the word and its vector passes for a dimension."""
    with suppress(LlmeError):
        table = [style.split(line)[1] for line in rows]
        whole = [all(map(is_whole, column)) for column in zip(*table, strict=True)]
        if len(table) >= 10 and len(whole) > 1 and whole[0] and not any(whole[1:]):
            notices.add("only the first value of each row is a whole number; it was read as a dimension, not a count")


def _is_count_line(line: str, dim: int, style: Style, score: int) -> bool:
    """`3 2` is the word 3 with one value only if the other rows have one value too."""
    return dim == 1 or score > 1 or score == 0 or style.score(line) == 0


def _is_row(line: str, style: Style, score: int) -> bool:
    """Whether the line is a row, even a damaged one: that must be refused, not skipped as a title."""
    cells = [cell for cell in style.cells(line) if cell.strip()]
    numbers = sum(is_number(cell, style.decimal) for cell in cells[1:])
    enough = max(numbers, len(_FRACTION.findall(line))) >= max(2, score / 2)
    if style.score(line) >= score or enough or line.count('"') % 2:
        return not line.startswith("#") or style.score(line) >= score
    return any(is_fraction(cell, style) for cell in cells[1:]) and numbers >= len(cells) - 2 + (len(cells) > score + 1)


def _is_header(line: str, style: Style, score: int, below: list[tuple[int, str]]) -> bool:
    cells = [cell for cell in style.cells(line) if cell.strip()]
    if any(re.match(r'[\s"\[+-]*\d*[.,]\d', cell) for cell in cells):
        return False
    if isinstance(style, Delimited):
        row = next((row for _, row in below if style.score(row) >= score), "")
        width = min(score, sum(bool(cell.strip()) for cell in style.cells(row)) or score)
        return len(cells) >= 2 and (len(cells) >= width - 1 or any(map(names_a_word, cells)))
    if len(cells) in (score, score + 1) and all(map(QUOTED.fullmatch, cells)):
        return True
    return len(cells) == score + 1 and names_a_word(cells[0])


def _is_numbered_header(number: int, line: str, style: Style, below: list[tuple[int, str]], notices: Notices) -> bool:
    """pandas names its columns 0, 1, 2..., which could also be a row."""
    cells = [cell.strip() for cell in style.cells(line)]
    while cells and not cells[-1]:
        cells.pop()
    labels = [cell for cell in cells if not is_number(cell, style.decimal)]
    numbers = [cell for cell in cells if is_whole(cell)]
    counting = any(numbers == [str(n) for n in range(low, low + len(numbers))] for low in (0, 1))
    if not counting or len(numbers) < 2 or len(labels) + len(numbers) < len(cells) or not below:
        return False
    if any(names_a_word(label) or not label for label in labels):
        return True
    if all(is_whole(cell) or not is_number(cell, style.decimal) for _, row in below for cell in style.cells(row)):
        return False
    is_header = len(numbers) >= 8
    taken = "skipped as the columns' numbers" if is_header else "read as a row; if it numbers the columns, remove it"
    notices.add(f"line {number}, {shown(line)}, was {taken}")
    return is_header
