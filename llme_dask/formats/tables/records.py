"""Reads JSON Lines and Parquet as records, whose fields may be nested."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from llme_dask.errors import LlmeError, log
from llme_dask.formats.cells import Row
from llme_dask.formats.containers.lines import Line
from llme_dask.formats.containers.opening import open_file
from llme_dask.formats.containers.transport import errors_prefixed_by
from llme_dask.formats.rows import shown
from llme_dask.formats.tables.nested import FieldPath, Fields, fields_of, name_of, text_at, valid_unicode
from llme_dask.formats.tables.reader import SAMPLED_LINES, Shape, Table

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines", ".json")
_SAMPLED_ROWS = 100
_BATCH_RECORDS = 8192
_PARQUET_BATCH_ROWS = 1024  # fewer, since their size is not known beforehand
_BATCH_CHARACTERS = 2**20
_MAX_JSON_LIST = 64 << 20
_DECODER = json.JSONDecoder(strict=False)  # It takes a raw tab inside a string.
Column = tuple[str, pa.Array]


class RecordBatch(NamedTuple):
    numbers: list[int]  # each record's line or row, from 1
    records: list[Any]
    others: list[Column]


class Records(NamedTuple):
    name: str
    unit: str  # what the numbers of records count: "line", "item" or "row"
    fields: Fields  # from the first records
    # Given the paths that will be read, and whether the other columns are wanted, it streams the records. Call it once.
    batches: Callable[[list[FieldPath], bool], Iterator[RecordBatch]]

    def texts(self, batch: RecordBatch, path: FieldPath) -> list[str | None]:
        """Each record's text in one field, or None."""
        texts = []
        for number, record in zip(batch.numbers, batch.records, strict=True):
            try:
                texts.append(text_at(record, path))
            except (LlmeError, RecursionError) as error:
                raise LlmeError(f"{self.name}, {self.unit} {number}: {error}") from None
        return texts

    def as_table(self, shape: Shape) -> Table:
        """The fields that a shape wants, as a table. A nested field is known by the last part of its name."""
        paths = [path for path in self.fields if path]
        wanted = [paths[column] for column in shape.columns([path[-1] for path in paths])]
        if not wanted:
            found = ", ".join(shown(name_of(path)) for path in paths[:12]) or "none"
            raise LlmeError(f"{self.name}: expected {shape.expected}, but its fields are: {found}")
        rows = self._rows(wanted)
        sample = list(islice(rows, SAMPLED_LINES))
        header = Row(0, [path[-1] for path in wanted])
        return Table(self.name, shape, "\t", [], header, sample, chain(sample, rows))

    def _rows(self, paths: list[FieldPath]) -> Iterator[Row]:
        for batch in self.batches(paths, False):
            columns = [self.texts(batch, path) for path in paths]
            for number, *cells in zip(batch.numbers, *columns, strict=True):
                if all(cell is None for cell in cells):
                    raise LlmeError(f"{self.name}, {self.unit} {number}: the fields that are needed are all missing")
                yield Row(number, [(cell or "").strip() for cell in cells])


def resembles_json_lines(sample: list[Line]) -> bool:
    """Whether these first lines are JSON objects, in a file whose name does not say so, such as a pipe."""
    lines = [line.strip() for _, line in sample if line.strip()]
    if not lines or not all(line.startswith("{") for line in lines):
        return False
    try:
        return bool(_DECODER.decode(lines[0]))
    except (ValueError, RecursionError):
        return False


def json_records(name: str, lines: Iterator[Line]) -> Records:
    """Read one JSON object or string from each line that is not blank, or the items of a file that is one list."""
    filled = ((number, line) for number, line in lines if line.strip())
    first_lines = list(islice(filled, 1))
    if not first_lines:
        raise LlmeError(f"{name} has no records")
    if first_lines[0][1].lstrip().startswith("["):
        unit = "item"
        batches = _list_batches(name, chain(first_lines, filled))
    else:
        unit = "line"
        batches = _line_batches(name, chain(first_lines, filled))
    first = next(batches)
    try:
        fields = fields_of(first.records)
    except RecursionError:
        raise LlmeError(f"{name}: its records are nested too deeply") from None

    def read(paths: list[FieldPath], others: bool) -> Iterator[RecordBatch]:
        stream = chain([first], batches)
        return _with_json_columns(f"{name}, {unit}", stream, fields, paths) if others else stream

    return Records(name, unit, fields, read)


def parquet_records(location: str) -> Records:
    with _parquet_file(location) as file:
        schema = file.schema_arrow
        if len(set(schema.names)) < len(schema.names):
            raise LlmeError("two of its columns have the same name")
        # The schema names the fields that the first rows leave empty, and the rows give the keys of maps.
        example = {field.name: _example_of(field.type) for field in schema}
        may_hold_text = [path[0] for path, values in fields_of([example]).items() if values in ([""], [None])]
        columns = list(dict.fromkeys(may_hold_text))
        first = next(file.iter_batches(_SAMPLED_ROWS, columns=columns, use_threads=False), None)
        sample = first.to_pylist() if first and columns else []

    def read(paths: list[FieldPath], others: bool) -> Iterator[RecordBatch]:
        return _parquet_batches(location, paths, others)

    return Records(location, "row", fields_of([example, *sample]), read)


def _line_batches(name: str, lines: Iterable[Line]) -> Iterator[RecordBatch]:
    batch = RecordBatch([], [], [])
    size = 0
    for number, line in lines:
        try:
            record = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply, or holds too long a number")
            raise LlmeError(f"{name}, line {number}: expected one whole JSON object on each line ({cause})") from None
        if not isinstance(record, dict | str):
            raise LlmeError(f'{name}, line {number}: expected a JSON object, such as {{"text": "..."}}')
        batch.numbers.append(number)
        batch.records.append(record)
        size += len(line)
        if len(batch.records) == _BATCH_RECORDS or size >= _BATCH_CHARACTERS:
            yield batch
            batch = RecordBatch([], [], [])
            size = 0
    if batch.records:
        yield batch


def _list_batches(name: str, lines: Iterable[Line]) -> Iterator[RecordBatch]:
    """A list cannot be streamed, so its size has a limit."""
    advice = "save it as JSON Lines, with one object on each line"
    parts = []
    size = 0
    for _, line in lines:
        parts.append(line)
        size += len(line)
        if size > _MAX_JSON_LIST:
            raise LlmeError(f"{name}: a file that is one JSON list has a limit of {_MAX_JSON_LIST >> 20} MiB; {advice}")
    try:
        items = _DECODER.decode("\n".join(parts))
    except (ValueError, RecursionError):
        raise LlmeError(f"{name}: it starts as a JSON list, but is not one valid list; {advice}") from None
    if not items or not all(isinstance(item, dict | str) for item in items):
        raise LlmeError(f"{name}: expected a JSON list of objects or of strings")
    for start in range(0, len(items), _BATCH_RECORDS):
        records = items[start : start + _BATCH_RECORDS]
        yield RecordBatch(list(range(start + 1, start + 1 + len(records))), records, [])


def _with_json_columns(
    where: str, batches: Iterable[RecordBatch], fields: Fields, paths: list[FieldPath]
) -> Iterator[RecordBatch]:
    """Give the batches their other keys as columns of strings, since a key's type may change from line to line."""
    known = dict.fromkeys(path[0] for path in fields if path)
    keys = [key for key in known if (key,) not in paths]
    has_warned = False
    for batch in batches:
        objects = [record if isinstance(record, dict) else {} for record in batch.records]
        for number, record in zip(batch.numbers, objects, strict=True):
            if not has_warned and not record.keys() <= known.keys():
                late = shown(min(record.keys() - known.keys()))
                log.warning(f"{where} {number}: keys that the first records lack, such as {late}, get no column")
                has_warned = True
        columns = [[_as_cell(record.get(key)) for record in objects] for key in keys]
        others = [(valid_unicode(key), pa.array(cells, pa.string())) for key, cells in zip(keys, columns, strict=True)]
        yield batch._replace(others=others)


def _as_cell(value: Any) -> str | None:
    if value is None:
        return None
    return valid_unicode(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


@contextmanager
def _parquet_file(location: str) -> Iterator[pq.ParquetFile]:
    with (
        errors_prefixed_by(location),
        open_file(location) as opened,
        opened.seekable() as stream,
        pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False) as file,
    ):
        yield file


def _example_of(kind: pa.DataType) -> Any:
    """A value with the fields of this type, and in each a string, bytes, a number or None."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return {field.name: _example_of(field.type) for field in kind}
    if pa.types.is_map(kind) or pa.types.is_null(kind):
        return None
    if hasattr(kind, "value_type"):  # a list, or strings that are stored as a dictionary
        return _example_of(kind.value_type)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return ""
    return b"" if kind in (pa.binary(), pa.large_binary()) else 0


def _parquet_batches(location: str, paths: list[FieldPath], others: bool) -> Iterator[RecordBatch]:
    needed = list(dict.fromkeys(path[0] for path in paths))
    done = 0
    with _parquet_file(location) as file:
        for batch in file.iter_batches(_PARQUET_BATCH_ROWS, columns=None if others else needed, use_threads=False):
            columns = zip(batch.schema.names, batch.columns, strict=True)
            rest = [(name, column) for name, column in columns if others and (name,) not in paths]
            numbers = list(range(done + 1, done + 1 + len(batch)))
            yield RecordBatch(numbers, batch.select(needed).to_pylist(), rest)
            done += len(batch)
