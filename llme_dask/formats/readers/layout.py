"""Works out, from a text file's first lines, where its rows start and how each is laid out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.cells import is_whole
from llme_dask.formats.readers.csv_columns import NO_WORDS, with_columns
from llme_dask.formats.readers.escapes import find_unescape
from llme_dask.formats.readers.fields import Delimited, Spaced, Style
from llme_dask.formats.readers.preamble import read_preamble
from llme_dask.formats.readers.styles import best_style, is_fraction, mostly
from llme_dask.formats.rows import Notices, check_dim


@dataclass(frozen=True)
class Layout:
    style: Style
    first_line: int
    count: int | None  # the number of rows that a count line promises
    unescape: Callable[[str], str] | None = None  # undoes what the writer did to every word


def find_layout(sample: list[tuple[int, str]], source: Source, name: str, has_list: bool, notices: Notices) -> Layout:
    """`sample` holds the first lines that are not blank, with their numbers. `has_list`: a word list is at hand."""
    style, row_values = best_style([line for _, line in sample], source, name, has_list)
    preamble = read_preamble(sample, style, row_values, has_list, notices)
    body = sample[preamble.length :]
    first_line = body[0][0] if body else sample[-1][0] + 1
    stated_dim = source.values_per_row or preamble.dim
    rows = [line for _, line in body if style.count_values(line) >= row_values]
    if isinstance(style, Delimited) and rows:
        style = with_columns(style, rows, preamble.names, source, has_list, notices)
        if stated_dim not in (None, style.dim):
            raise LlmeError(f"line {first_line}: the row has {style.dim} values where {stated_dim} are expected")
    elif isinstance(style, Spaced):
        style = _fitted_spacing(style, rows, row_values, stated_dim, source)
    else:
        style = replace(style, dim=stated_dim or row_values)
    check_dim(style.dim if stated_dim is None else stated_dim)
    if stated_dim is None and not preamble.names:
        _note_leading_count(style, rows, notices)
    unescape = find_unescape(style, rows, has_count=preamble.rows is not None)
    return Layout(style, first_line, preamble.rows, unescape)


def _fitted_spacing(style: Spaced, rows: list[str], row_values: int, stated_dim: int | None, source: Source) -> Spaced:
    """The style with its dimension, and with whether the words are indented."""
    indented = mostly([line[0] in " \t" and len(style.cells(line)) > row_values for line in rows])
    dim = stated_dim or row_values
    if stated_dim is None:
        if mostly([is_fraction(style.cells(line)[0], style) for line in rows if line[0] != " "]):
            raise LlmeError(NO_WORDS)
        if rows and all(line[0] == " " and len(style.cells(line)) == row_values for line in rows):
            # The words are numbers, aligned to the right.
            indented = True
            dim = row_values - 1
    return Spaced(style.decimal, dim, indented, words_end_in_numbers=bool(source.values_per_row))


def _note_leading_count(style: Style, rows: list[str], notices: Notices) -> None:
    """With no header to say otherwise, a frequency between the word and its vector passes for a dimension."""
    with suppress(LlmeError):
        table = [style.split(line)[1] for line in rows]
        whole = [all(map(is_whole, column)) for column in zip(*table, strict=True)]
        if len(table) >= 10 and len(whole) > 1 and whole[0] and not any(whole[1:]):
            notices.add("only the first value of each row is a whole number; it was read as a dimension, not a count")
