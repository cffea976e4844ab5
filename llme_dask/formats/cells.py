"""Cuts lines into cells, says which cells are numbers, and finds a table's header.

The readers of vectors and the readers of small tables both follow these rules.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice, tee
from typing import NamedTuple

from llme_dask.errors import LlmeError
from llme_dask.formats.containers.lines import Line
from llme_dask.formats.rows import MAX_LINE

MAX_TITLES = 30
BETWEEN_SPACES = re.compile(r"[^ \t\n]+")  # `str.split` would also cut words at characters such as U+0085
QUOTED = re.compile(r'"(?:[^"]|"")*"')
_QUOTED_BETWEEN_SPACES = re.compile(r'"(?! )((?:[^"]|"")++)(?<! )"(?![^ \t\n])|([^ \t\n]+)')
_MARK_BEFORE_THREE_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_ROWS_BELOW_TITLE = 4  # how far below a title that holds the separator the header may stand


class Row(NamedTuple):
    line: int  # where the row starts, from 1
    cells: list[str]


class Top(NamedTuple):
    """The places of a table's header and of its first row of data. Any other row above the data is a title."""

    header: int | None
    first_data: int


class QuoteError(LlmeError):
    """A line's quotes break the rules of CSV."""


class OpenCellError(QuoteError):
    """The line ends inside a cell in quotes or brackets, which may go on in the next line."""


def parse_number(cell: str, decimal: str = ".") -> float | None:
    """The number that `float` finds in a cell that is written with this decimal mark, or None."""
    other_mark = "," if decimal == "." else "."
    # Only Python's source code groups digits with `_`. In a file, `7_11` is a phrase or an id.
    if other_mark in cell or "_" in cell:
        return None
    try:
        return float(cell.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def finite_number(cell: str) -> float | None:
    """The number in a cell, with either decimal mark, or None. `nan` and `infinity` are words here."""
    number = parse_number(cell, "," if "," in cell else ".")
    return number if number is not None and math.isfinite(number) else None


def is_whole(cell: str) -> bool:
    return cell.strip().lstrip("+-").isdecimal()


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that surely stand for decimals in some of these cells, as in `0,5` but not in `1,200`."""
    clear = [
        cell for cell in cells if not _MARK_BEFORE_THREE_DIGITS.fullmatch(cell) and finite_number(cell) is not None
    ]
    return {mark for mark in ".," if any(mark in cell for cell in clear)}


def may_group_thousands(cell: str, marks: set[str]) -> bool:
    """Whether a number such as `1,200` may be a thousand and more, in a table with these decimal `marks`."""
    if not _MARK_BEFORE_THREE_DIGITS.fullmatch(cell):
        return False
    return "," not in marks if "," in cell else marks == {","}


def thousands_doubt(cell: str) -> str:
    mark = "comma" if "," in cell else "point"
    return f"the {mark} in {cell} could mark decimals or thousands"


def plain_name(name: str) -> str:
    """A column's name in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"')


def trimmed(cells: list[str]) -> list[str]:
    """The cells without the empty ones at their end."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def split_cells(text: str, separator: str, *, quoted: bool = True, backslash: bool = False) -> list[str]:
    """Cut one row into cells, or raise `QuoteError`. The separator " " stands for any run of spaces and tabs.

    Cells are quoted as in CSV, but spaces may stand around the quotes. A cell without quotes keeps its spaces.
    With `backslash`, a quote inside a cell may have a backslash before it, as Spark writes it.
    """
    if not quoted or '"' not in text:
        return BETWEEN_SPACES.findall(text) if separator == " " else text.split(separator)
    if separator == " ":
        return [bare or inside.replace('""', '"') for inside, bare in _QUOTED_BETWEEN_SPACES.findall(text)]
    patterns = _csv_patterns(separator, backslash)
    row = separator + text
    if not patterns.whole_row.fullmatch(row):
        if patterns.open_row.fullmatch(row):
            raise OpenCellError('a quote opens here and never closes; the word " is written """"')
        raise QuoteError('a cell goes on after its closing quote; a quote inside a cell is written ""')
    cells = patterns.cell.findall(row)
    if backslash:
        return [bare or re.sub(r'(?:\\|"(?="))(["\\])', r"\1", inside) for inside, bare in cells]
    return [bare or inside.replace('""', '"') for inside, bare in cells]


def split_rows(
    name: str, lines: Iterator[Line], separator: str, *, quoted: bool = True, multiline: bool = False
) -> Iterator[Row]:
    """Cut the lines of the file `name` into rows of stripped cells. Quotes that break the rules are punctuation.

    With `multiline`, a cell in quotes may span lines.
    """
    while first := next(lines, None):
        number, line = first
        if quoted and '"' in line:
            lines, ahead = tee(lines)
            cells, further_lines = _quoted_row(line, ahead if multiline else iter(()), separator)
            joined = [first, *islice(lines, further_lines)]
            if separator == "\t" and further_lines:
                _refuse_joined_rows(name, joined, len(cells))
        else:
            cells = split_cells(line, separator, quoted=False)
        yield Row(number, [cell.strip() for cell in cells])


def find_header(
    rows: Sequence[Sequence[str]],
    *,
    is_header: Callable[[int], bool],
    is_data: Callable[[int], bool],
    may_be_header: Callable[[int], bool] = lambda place: False,
) -> Top:
    """Find the header among a table's first `rows`. Each test takes the place of a row.

    The header is the first row that `is_header`, or else the last that `may_be_header`. It stands above all data,
    so a later row that looks like a header is data. If no data is found, `first_data` is the number of rows.
    """
    header = None
    is_certain = False
    for place in range(len(rows)):
        if not is_certain and is_header(place):
            header = place
            is_certain = True
        elif is_data(place):
            if is_certain or not any(map(is_header, _after_empty_rows(rows, place))):
                return Top(header, place)
        elif not is_certain and may_be_header(place):
            header = place
    return Top(header, len(rows))


def _after_empty_rows(rows: Sequence[Sequence[str]], title: int) -> list[int]:
    """Where the header could stand if this row is a title. One that holds the separator needs an empty row below."""
    nearby = range(title + 2, min(title + 1 + _ROWS_BELOW_TITLE, len(rows)))
    return [place for place in nearby if not any(rows[place - 1])]


class _CsvPatterns(NamedTuple):
    """Patterns for a row that has a separator before each cell, the first one too."""

    cell: re.Pattern[str]  # gives what is inside the quotes, and a cell without quotes
    whole_row: re.Pattern[str]
    open_row: re.Pattern[str]  # a row that ends inside quotes


@cache
def _csv_patterns(separator: str, backslash: bool) -> _CsvPatterns:
    """The `csv` module takes no spaces after a closing quote, and none before one without stripping every cell."""
    mark = re.escape(separator)
    padding = " *+" if separator == "\t" else r"[ \t]*+"
    inside = r'(?:[^"\\]++|\\.?|"")*+' if backslash else r'(?:[^"]++|"")*+'
    bare = rf'(?!{padding}")[^{mark}]*+'
    whole_cells = rf'(?:{mark}(?:{padding}"{inside}"{padding}|{bare}))*+'
    return _CsvPatterns(
        re.compile(rf'{mark}(?:{padding}"({inside})"{padding}|({bare}))', re.DOTALL),
        re.compile(whole_cells, re.DOTALL),
        re.compile(rf'{whole_cells}{mark}{padding}"{inside}', re.DOTALL),
    )


def _quoted_row(line: str, below: Iterator[Line], separator: str) -> tuple[list[str], int]:
    """The cells of the row that starts with `line`, and how many of the lines `below` belong to it.

    Where quotes can be read as doubled and as escaped, the reading with the fewest lines and cells is taken.
    """
    readings: list[tuple[list[str], int]] = []
    for backslash, ahead in zip((False, True), tee(below), strict=True):
        if not readings or '\\"' in line:
            with suppress(QuoteError):
                readings.append(_read_to_closing_quote(line, ahead, separator, backslash))
    if not readings:
        return split_cells(line, separator, quoted=False), 0
    return min(readings, key=lambda reading: (reading[1], len(reading[0])))


def _read_to_closing_quote(line: str, below: Iterable[Line], separator: str, backslash: bool) -> tuple[list[str], int]:
    with suppress(OpenCellError):
        return split_cells(line, separator, backslash=backslash), 0
    open_row = _csv_patterns(separator, backslash).open_row
    parts = [line]
    size = len(line)
    for _, following in below:
        parts.append(following)
        size += len(following) + 1
        # This line starts inside the quotes, as it would if it began with a quote of its own.
        if size > MAX_LINE or not open_row.fullmatch(f'{separator}"{following}'):
            break
    return split_cells("\n".join(parts), separator, backslash=backslash), len(parts) - 1


def _refuse_joined_rows(name: str, joined: list[Line], width: int) -> None:
    """Many programs write tabs with no quoting, so two stray quotes could swallow the rows between them."""
    if width > 1 and all(line.count("\t") == width - 1 for _, line in joined):
        cause = f"a quote opens here and closes in line {joined[-1][0]}, but each line could be a row"
        raise LlmeError(f"{name}, line {joined[0][0]}: {cause}; save the table as CSV or Parquet")
