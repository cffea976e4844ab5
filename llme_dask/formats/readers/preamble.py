"""What stands above the rows of a text file of vectors: titles, a count line and a header."""

import re
from itertools import pairwise
from typing import NamedTuple

from llme_dask.errors import LlmeError
from llme_dask.formats.cells import MAX_TITLES, QUOTED, find_header, finite_number, is_whole, trimmed
from llme_dask.formats.columns import names_a_word, names_an_id
from llme_dask.formats.readers.fields import Delimited, Style, is_value
from llme_dask.formats.readers.styles import COUNTS, is_fraction
from llme_dask.formats.rows import Notices, shown

_THREE_COUNTS = re.compile(r"(\d{1,30})[ \t](\d{1,30})[ \t](\d{1,30})\s*", re.ASCII)
_FRACTION = re.compile(r"(?<![\w.])\d++[.,]\d++(?!\.\d)")
_STARTS_AS_FRACTION = re.compile(r'[\s"\[+-]*\d*[.,]\d')
_PANDAS_HEADERS = (",0,1", ";0;1", "\t0\t1")  # two numbered columns, not a count line
_YEARS = range(1800, 2200)
_SURELY_NUMBERED = 8  # No vector starts 0, 1, 2 and goes on so for this many values.


class Preamble(NamedTuple):
    length: int  # how many lines of the sample it takes
    names: list[str]  # the header's cells, if there is one
    rows: int | None  # the rows and the dimension that a count line states
    dim: int | None


class _CountLine(NamedTuple):
    place: int
    rows: int
    dim: int


def read_preamble(
    sample: list[tuple[int, str]], style: Style, row_values: int, has_list: bool, notices: Notices
) -> Preamble:
    """`sample` holds the first lines that are not blank, with their numbers. A typical row has `row_values` values."""
    lines = _FirstLines(sample, style, row_values, has_list)
    top = find_header(lines.cells, is_header=lines.is_header, is_data=lines.is_data, may_be_header=lines.names_columns)
    counts = lines.count_line if lines.count_line and lines.count_line.place < top.first_data else None
    used = (top.header, counts.place if counts else None)
    titles = [sample[place] for place in range(top.first_data) if place not in used]
    if len(titles) > MAX_TITLES:
        number, _ = titles[MAX_TITLES]
        raise LlmeError(f"line {number}: the rows have not started after {MAX_TITLES} lines of other text")
    for number, line in titles:
        notices.add("lines above the first row were skipped", f"{shown(line)} at line {number}")
    for place in (top.header, top.first_data):
        if place in lines.doubts:
            notices.add(lines.doubts[place])
    names = [] if top.header is None else lines.cells[top.header]
    if counts:
        return Preamble(top.first_data, names, counts.rows, counts.dim)
    return Preamble(top.first_data, names, None, None)


class _FirstLines:
    """Says what each of a file's first lines looks like. Methods take a line's place in the sample."""

    def __init__(self, sample: list[tuple[int, str]], style: Style, row_values: int, has_list: bool) -> None:
        self._numbers = [number for number, _ in sample]
        self._lines = [line for _, line in sample]
        self._style = style
        self._row_values = row_values
        self.cells = [style.cells(line) for line in self._lines]
        self.count_line = self._find_count_line(has_list)
        self.doubts: dict[int, str] = {}  # warnings about lines that could be either a header or a row

    def is_data(self, place: int) -> bool:
        """Whether the line is a row, even a damaged one: that must be refused, not skipped as a title."""
        if self.count_line and place == self.count_line.place:
            return False
        if self._follows_count_line(place) and not isinstance(self._style, Delimited):
            return True
        line = self._lines[place]
        if self._style.count_values(line) >= self._row_values:
            return True
        cells = self._filled(place)
        numbers = sum(is_value(cell, self._style.decimal) for cell in cells[1:])
        has_many_numbers = max(numbers, len(_FRACTION.findall(line))) >= max(2, self._row_values / 2)
        if has_many_numbers or line.count('"') % 2 == 1:
            return not line.startswith("#")
        other_cells = 1 if len(cells) > self._row_values + 1 else 2
        return any(is_fraction(cell, self._style) for cell in cells[1:]) and numbers >= len(cells) - other_cells

    def is_header(self, place: int) -> bool:
        """Whether the line is the header, whatever follows it. A row of units, for one, may follow."""
        if self._numbers_columns(place):
            return True
        return any(map(names_an_id, self.cells[place])) and self.names_columns(place)

    def names_columns(self, place: int) -> bool:
        """Whether the line has a name for about every column."""
        if self.is_data(place) or (self.count_line and place == self.count_line.place):
            return False
        cells = self._filled(place)
        if any(map(_STARTS_AS_FRACTION.match, cells)):
            return False
        if isinstance(self._style, Delimited):
            return len(cells) >= 2 and (len(cells) >= self._width_below(place) - 1 or any(map(names_a_word, cells)))
        if len(cells) in (self._row_values, self._row_values + 1) and all(map(QUOTED.fullmatch, cells)):
            return True
        return len(cells) == self._row_values + 1 and names_a_word(cells[0])

    def _numbers_columns(self, place: int) -> bool:
        """Whether the line is a header of numbers, such as pandas' 0, 1, 2 or years. It could also be a row."""
        if (self.count_line and place >= self.count_line.place) or place + 1 == len(self._lines):
            return False
        cells = [cell.strip() for cell in trimmed(self.cells[place])]
        labels = [cell for cell in cells if not is_value(cell, self._style.decimal)]
        numbers = [int(cell) for cell in cells if re.fullmatch("[0-9]{1,9}", cell)]
        if len(numbers) < 2 or len(labels) + len(numbers) < len(cells) or any(map(self.names_columns, range(place))):
            return False
        counts_up = numbers[0] in (0, 1) and all(after == before + 1 for before, after in pairwise(numbers))
        are_years = all(number in _YEARS for number in numbers) and len(set(numbers)) == len(numbers)
        has_word_label = any(names_a_word(label) or names_an_id(label) or not label for label in labels)
        if has_word_label and (counts_up or are_years):
            return True
        rises = all(before < after for before, after in pairwise(numbers))
        is_labelled_series = has_word_label and rises and isinstance(self._style, Delimited)
        if not (counts_up or are_years or is_labelled_series) or not self._has_fractions_below(place):
            return False
        is_header = are_years or is_labelled_series or len(numbers) >= _SURELY_NUMBERED
        taken = "read as a row; if it numbers the columns, remove it"
        if is_header:
            taken = "skipped as the columns' numbers"
        self.doubts[place] = f"line {self._numbers[place]}, {shown(self._lines[place])}, was {taken}"
        return is_header

    def _find_count_line(self, has_list: bool) -> _CountLine | None:
        for place, line in enumerate(self._lines):
            counts = None if has_list or line in _PANDAS_HEADERS else COUNTS.fullmatch(line)
            # `3 2` is the word 3 with one value only if the other rows have one value too.
            if counts and (int(counts[2]) == 1 or self._row_values != 1 or self._style.count_values(line) == 0):
                return _CountLine(place, int(counts[1]), int(counts[2]))
            # Deeplearning4j counts its documents last, and PyTorch-BigGraph its relations second.
            counts = _THREE_COUNTS.fullmatch(line) if place == 0 and self._row_values > 2 else None
            if counts and str(self._row_values) in counts.groups()[1:]:
                return _CountLine(place, int(counts[1]), self._row_values)
        return None

    def _follows_count_line(self, place: int) -> bool:
        return self.count_line is not None and place > self.count_line.place

    def _filled(self, place: int) -> list[str]:
        return [cell for cell in self.cells[place] if cell.strip()]

    def _width_below(self, place: int) -> int:
        """How many cells the first whole row below has, counting a cell that holds a whole vector as one."""
        for below in range(place + 1, len(self._lines)):
            if self._style.count_values(self._lines[below]) >= self._row_values:
                return min(self._row_values, len(self._filled(below)))
        return self._row_values

    def _has_fractions_below(self, place: int) -> bool:
        cells = (cell for row in self.cells[place + 1 :] for cell in row)
        return any(finite_number(cell) is not None and not is_whole(cell) for cell in cells)
