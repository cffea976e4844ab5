"""Chooses the style that explains a text file's first lines best."""

import re
from collections import Counter
from typing import NamedTuple

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.cells import is_whole
from llme_dask.formats.readers.fields import Delimited, Listed, Spaced, Style, is_value
from llme_dask.formats.rows import shown

_SEPARATORS_OF_FORMAT = {"csv": ";,|", "tsv": "\t"}
COUNTS = re.compile(r'[\s,;|"]*+(\d{1,30})[\s,;|"]++(\d{1,30})[\s,;|"]*', re.ASCII)


class _Fit(NamedTuple):
    """How a style reads some lines: the values in a typical one, and how many lines have that many."""

    values: int
    lines: int


def best_style(lines: list[str], source: Source, name: str, has_list: bool) -> tuple[Style, int]:
    """The style that explains the most values, and how many a typical line has. Of equal styles, the first wins."""
    if len(lines) == 1 and COUNTS.fullmatch(lines[0]) and not has_list:
        return Spaced(), 0
    lines = [line for line in lines if not COUNTS.fullmatch(line)] or lines
    fits = {style: _fit(style, lines) for style in _possible_styles(lines, source)}
    style = max(fits, key=lambda style: fits[style].values * fits[style].lines)
    values = fits[style].values
    if not isinstance(style, Delimited):
        # In `item 7,0.5,0.25` the 7 may end the word. It does in a file of tabs, or one that is named as CSV.
        tables = [Delimited("\t", style.decimal, quoted=False)]
        if name.endswith(".csv"):
            tables.append(Delimited(","))
        for table in tables:
            table_values = fits.get(table, _Fit(0, 0)).values
            if _table_reads_as_well(table, table_values, style, values, lines):
                return table, table_values
    if has_list and values <= 1 and all(is_value(line, ".") for line in lines):
        return Delimited("\t"), 0
    has_pairs = mostly([len(style.cells(line)) == 2 for line in lines])
    if values == 0 or (values == 1 and not has_pairs and not source.values_per_row):
        if COUNTS.fullmatch(lines[0]):
            return Spaced(), 0
        raise LlmeError(f"found no rows of a word and its numbers; the file starts with {shown(lines[0])}")
    return style, values


def _possible_styles(lines: list[str], source: Source) -> list[Style]:
    styles: list[Style] = []
    for separator in _SEPARATORS_OF_FORMAT.get(source.format or "", "\t;,| "):
        if separator == " " and not source.word_list:
            styles += [Spaced("."), Spaced(","), Listed()]
        else:
            quoted = separator != "\t" or mostly([line.endswith('"') for line in lines])
            styles += [Delimited(separator, decimal, quoted=quoted) for decimal in ".,"]
    return styles


def _fit(style: Style, lines: list[str]) -> _Fit:
    """Of equally common numbers of values the first is typical, since later rows are held to it."""
    counts = [count for count in map(style.count_values, lines) if count]
    is_stray = len(counts) == 1 and len(lines) > 3
    if not counts or is_stray or 10 * len(counts) < len(lines):
        return _Fit(0, 0)
    median = sorted(counts)[len(counts) // 2]
    frequencies = Counter(count for count in counts if 2 * count > median)
    return _Fit(*frequencies.most_common(1)[0])


def _table_reads_as_well(table: Delimited, table_values: int, style: Style, values: int, lines: list[str]) -> bool:
    """Whether `table` finds the same values as `style`, or all but a whole number that ends each word."""
    if table_values == values:
        # A word that is a number counts against a table, but not against text with spaces.
        return all(table.count_values(line) >= style.count_values(line) for line in lines)
    if table_values == 0 or table_values != values - 1:
        return False
    first_values = [style.cells(line)[-values] for line in lines if style.count_values(line) == values]
    return all(map(is_whole, first_values))


def mostly(facts: list[bool]) -> bool:
    return 2 * sum(facts) > len(facts)


def is_fraction(cell: str, style: Style) -> bool:
    return is_value(cell, style.decimal) and style.decimal in cell
