"""Streams raw texts from a user's file: one text out for each row in."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask.errors import LlmeError, log
from llme_dask.formats.cells import plain_name
from llme_dask.formats.containers.lines import read_lines
from llme_dask.formats.containers.opening import suffix_and_codec
from llme_dask.formats.containers.transport import errors_prefixed_by, file_name, is_folder, locate
from llme_dask.formats.rows import shown
from llme_dask.formats.tables.reader import Shape, Table, headed, open_table
from llme_dask.formats.tables.wordnet import read_glosses

_TEXT_NAMES = ("text", "texts", "sentence", "content", "body", "message", "comment")
_BATCH_ROWS = 8192
_BATCH_CHARACTERS = 2**20


class Texts(NamedTuple):
    texts: list[str]
    others: list[tuple[str, pa.Array]]  # the table's other columns, with their names


def read_texts(
    location: str, column: str | None = None, encoding: str = "utf-8", *, private: bool = False
) -> Iterator[list[str]]:
    """Batches of texts: a column of a CSV, TSV or Parquet file, WordNet's glosses, or the lines of any other file.

    `private` is for the `--texts` of a run, which logs its messages: they quote no cell, and name that option's flags.
    """
    return (batch.texts for batch in read_text_rows(location, column, encoding, others=False, private=private))


def read_text_rows(
    location: str, column: str | None, encoding: str, *, others: bool, private: bool = False
) -> Iterator[Texts]:
    """As `read_texts`, and with the `others` if they are wanted. An empty text is kept."""
    suffix, _ = suffix_and_codec(file_name(location))
    if suffix == ".parquet":
        return _parquet_texts(location, column, others, private)
    if suffix in (".json", ".jsonl", ".ndjson", ".xls", ".xlsx"):
        raise LlmeError(f"{location}: save the texts as CSV, as Parquet, or one to a line")
    if is_folder(location):
        return _batched([text] for text in read_glosses(location))
    lines = read_lines(location, encoding, "--texts-encoding" if private else "--encoding")
    if not column and suffix not in (".csv", ".tsv"):
        return _batched([line] for _, line in lines)
    # Rows say nothing here: the separator is the one under which the header names the column.
    shape = Shape("", lambda cells: _text_column(cells, column), lambda _: False, "\t;|,", has_texts=True)
    table = open_table(location, shape, lines, (lambda _: None) if private else log.warning)
    if not table.header:
        raise LlmeError(f"{table.name}: {_no_column(table.sample[0].cells if table.sample else [], column, private)}")
    names = table.header.cells
    return _batched(_whole_rows(table, len(names), suffix == ".tsv"), shape.columns(names)[0], names if others else ())


def _text_column(names: list[str], column: str | None) -> list[int]:
    if column:
        return [names.index(column)] if column in names else headed(re.escape(plain_name(column) or column))(names)
    # A number among the cells means a row of data, in which one cell happens to be `text`.
    return [] if any(map(str.isdecimal, names)) else headed(_TEXT_NAMES)(names)


def _no_column(names: list[str], column: str | None, private: bool) -> str:
    if private:
        return f"it has no header with a column {column or 'text'!r}; name one with --texts-column"
    listed = ", ".join(map(shown, names[:12])) or "none with text"
    return f"it has no header with a column {column or 'text'!r}; name one with --column. Its columns are: {listed}"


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


def _batched(rows: Iterator[list[str]], column: int = 0, names: Iterable[str] = ()) -> Iterator[Texts]:
    for first in rows:
        batch = [first]
        size = 0
        while len(batch) < _BATCH_ROWS and size < _BATCH_CHARACTERS and (row := next(rows, None)):
            batch.append(row)
            size += sum(map(len, row))
        others = [(name, pa.array([row[n] for row in batch])) for n, name in enumerate(names) if n != column]
        yield Texts([row[column] for row in batch], others)


def _parquet_texts(location: str, column: str | None, others: bool, private: bool) -> Iterator[Texts]:
    with errors_prefixed_by(location):
        files, path = locate(location)
        with files.open(path) as stream, pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False) as file:
            names = [leaf.path for leaf in file.schema if str(leaf.logical_type) == "String" and leaf.path == leaf.name]
            if not (places := [0] if len(names) == 1 and not column else _text_column(names, column)):
                raise LlmeError(_no_column(names, column, private))
            chosen = names[places[0]]
            for batch in file.iter_batches(1024, columns=None if others else [chosen], use_threads=False):
                rest = [pair for pair in zip(batch.schema.names, batch.columns, strict=True) if pair[0] != chosen]
                yield Texts([text or "" for text in batch[chosen].to_pylist()], rest)
