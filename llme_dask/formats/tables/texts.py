"""Streams the texts of a user's file: one text out for each row in. A text that is HTML counts as what it shows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa

from llme_dask.errors import LlmeError, log
from llme_dask.formats.containers.lines import Line, read_lines
from llme_dask.formats.containers.opening import content_suffix
from llme_dask.formats.containers.transport import is_folder
from llme_dask.formats.rows import shown
from llme_dask.formats.tables.html_text import visible_text
from llme_dask.formats.tables.nested import name_of
from llme_dask.formats.tables.reader import SAMPLED_LINES, Shape, Table, Warn, open_table
from llme_dask.formats.tables.records import (
    JSON_SUFFIXES,
    PARQUET_SUFFIXES,
    Column,
    Records,
    json_records,
    parquet_records,
    resembles_json_lines,
)
from llme_dask.formats.tables.text_column import TextColumn
from llme_dask.formats.tables.wordnet import read_glosses

MOST_CHARACTERS = 500
_WORKBOOK_SUFFIXES = (".xls", ".xlsx", ".ods")
_SEPARATORS = "\t;|,"
_BATCH_ROWS = 8192
_BATCH_CHARACTERS = 2**20


class Texts(NamedTuple):
    texts: list[str]
    others: list[Column]  # the table's other columns, with their names


def read_texts(
    location: str, column: str | None = None, encoding: str = "utf-8", *, private: bool = False
) -> Iterator[list[str]]:
    """Batches of texts: a column of a table or of JSON Lines, WordNet's glosses, or the lines of any other file.

    `private` is for the `--texts` of a run, which logs its messages: they quote no cell, and name that option's flags.
    """
    return (batch.texts for batch in read_text_rows(location, column, encoding, others=False, private=private))


def read_text_rows(
    location: str, column: str | None, encoding: str, *, others: bool, private: bool = False
) -> Iterator[Texts]:
    """As `read_texts`, and with the `others` if they are wanted. An empty text is kept."""
    batches = _saved_texts(location, TextColumn(column, private), encoding, others)
    return (Texts([visible_text(text) for text in batch.texts], batch.others) for batch in batches)


def shortened(text: str) -> str:
    """As much of a text as a fit uses, with single spaces for all white space."""
    return " ".join(text.strip()[:MOST_CHARACTERS].split())


def open_any_table(location: str, shape: Shape, encoding: str = "utf-8", warn: Warn = log.warning) -> Table:
    """As `open_table`, but the file may also be JSON Lines or Parquet."""
    content = _records_or_lines(location, content_suffix(location), encoding, None)
    return content.as_table(shape) if isinstance(content, Records) else open_table(location, shape, content, warn)


def _records_or_lines(location: str, suffix: str, encoding: str, flag: str | None) -> Records | Iterator[Line]:
    if suffix in _WORKBOOK_SUFFIXES:
        raise LlmeError(f"{location}: this is a workbook; save it as CSV (UTF-8)")
    if suffix in PARQUET_SUFFIXES:
        return parquet_records(location)
    lines = read_lines(location, encoding, flag)
    sample = list(islice(lines, SAMPLED_LINES))
    if suffix in JSON_SUFFIXES or resembles_json_lines(sample):
        return json_records(location, chain(sample, lines))
    return chain(sample, lines)


def _saved_texts(location: str, column: TextColumn, encoding: str, others: bool) -> Iterator[Texts]:
    if is_folder(location):
        return _batched([text] for text in read_glosses(location))
    suffix = content_suffix(location)
    content = _records_or_lines(location, suffix, encoding, "--texts-encoding" if column.private else "--encoding")
    if isinstance(content, Records):
        return _texts_of_records(content, column, others)
    warn: Warn = (lambda _: None) if column.private else log.warning
    # Rows say nothing here: the separator is the one under which the header names the column.
    shape = Shape("", column.places, lambda _: False, _SEPARATORS, has_texts=True)
    sample = list(islice(content, SAMPLED_LINES))
    lines = chain(sample, content)
    if not column.name and suffix not in (".csv", ".tsv"):
        if not _resembles_table(location, sample, shape):
            return _batched([line] for _, line in lines)
        log.warning(f"{location}: its first line names a column of texts, so it was read as a table")
    table = open_table(location, shape, lines, warn)
    place = column.place_in(table)
    names = table.header.cells if table.header else []
    return _batched(_whole_rows(table, len(names), suffix == ".tsv"), place, names if others else ())


def _resembles_table(location: str, sample: list[Line], shape: Shape) -> bool:
    """Whether a file such as Excel's "Unicode Text" has a header, and as many cells in each row below it."""
    first_cells = re.split(f"[{_SEPARATORS}]", sample[0][1]) if sample else []
    if len(first_cells) < 2 or not shape.columns(first_cells):
        return False
    table = open_table(location, shape, iter(sample), lambda _: None)
    widths = [len(row.cells) for row in table.sample if row.cells != [""]]
    if table.header is None or not widths:
        return False
    # A damaged row must be refused, and must not turn the table into lines.
    return 2 * widths.count(len(table.header.cells)) > len(widths)


def _texts_of_records(records: Records, column: TextColumn, others: bool) -> Iterator[Texts]:
    path = column.path_in(records.name, records.fields)
    if len(path) > 1 and not column.name and not column.private:
        log.info("%s: reading the texts in the field %s", records.name, shown(name_of(path)))
    has_warned = False
    for batch in records.batches([path], others):
        texts = records.texts(batch, path)
        if None in texts and not has_warned:
            place = f"{records.unit} {batch.numbers[texts.index(None)]}"
            log.warning(f"{records.name}, {place}: the field of texts is missing or null, so the text counts as empty")
            has_warned = True
        yield Texts([text or "" for text in texts], batch.others)


def _whole_rows(table: Table, width: int, is_tsv: bool) -> Iterator[list[str]]:
    """An empty line is an empty text where there is one column, and no row where there are more."""
    for line, cells in table.rows:
        if is_tsv and width == 1 and "\n" in cells[0]:
            raise table.fault(line, "a quote joins several lines; name the file .csv if they are one text, or .txt")
        if len(cells) >= width and not any(cells[width:]):
            yield cells
        elif cells != [""]:
            advice = "a text that holds the separator or a line break needs quotes"
            raise table.fault(line, f"the row has {len(cells)} cells and the header {width}; {advice}")


def _batched(rows: Iterable[list[str]], column: int = 0, names: Sequence[str] = ()) -> Iterator[Texts]:
    """Gather rows into batches, with the texts from one `column` and the others under their `names`."""
    batch: list[list[str]] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += sum(map(len, row))
        if len(batch) == _BATCH_ROWS or size >= _BATCH_CHARACTERS:
            yield _as_texts(batch, column, names)
            batch = []
            size = 0
    if batch:
        yield _as_texts(batch, column, names)


def _as_texts(rows: list[list[str]], column: int, names: Sequence[str]) -> Texts:
    others = [(name, pa.array([row[n] for row in rows])) for n, name in enumerate(names) if n != column]
    return Texts([row[column] for row in rows], others)
