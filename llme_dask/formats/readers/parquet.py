"""Parquet, in one file or in parts: a column of words, and either a list column or one column per dimension."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.columns import Kinds, choose_columns, is_repeating
from llme_dask.formats.containers.lines import decode_word
from llme_dask.formats.containers.opening import Opened, open_plain
from llme_dask.formats.containers.transport import errors_prefixed_by, file_name
from llme_dask.formats.rows import BLOCK_BYTES, MAX_DIM, MAX_WORD, Notices, Piece, Position, Rows, check_dim

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
_SAMPLE_ROWS = 100


class _Layout(NamedTuple):
    word: str
    values: list[str]
    dim: int


def read_parquet(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    with file.seekable() as stream:
        table = _open(stream)
        if layout := _find_layout(stream, table, source, notices):
            yield from _read_groups(stream, range(table.num_row_groups), layout, source, notices, Position())


def split_parquet(
    locations: list[str], source: Source, notices: Notices, most_rows: Callable[[int], int]
) -> list[Piece]:
    """Cut plain files, which share their columns, into runs of row groups of about `most_rows(dim)` rows."""
    pieces = []
    layout = None
    for location in locations:
        with _naming_part(location, source), open_plain(location) as stream:
            table = _open(stream)
            layout = layout or _find_layout(stream, table, source, notices)
            start = 0
            rows = 0
            sizes = [table.metadata.row_group(group).num_rows for group in range(table.num_row_groups)]
            for group, size in enumerate(sizes, 1):
                rows += size
                if not (layout and rows):
                    continue
                if group == len(sizes) or rows + sizes[group] > most_rows(layout.dim):
                    pieces.append(Piece(partial(_read_piece, location, range(start, group), layout), rows))
                    start = group
                    rows = 0
    return pieces


def _read_piece(
    location: str, groups: range, layout: _Layout, source: Source, notices: Notices, position: Position
) -> Iterator[Rows]:
    with _naming_part(location, source), open_plain(location) as stream:
        yield from _read_groups(stream, groups, layout, source, notices, position)


def _naming_part(location: str, source: Source) -> AbstractContextManager[None]:
    return nullcontext() if location == source.path else errors_prefixed_by(file_name(location))


def _read_groups(
    stream: IO[bytes], groups: range, layout: _Layout, source: Source, notices: Notices, position: Position
) -> Iterator[Rows]:
    for batch in _batches(stream, groups, layout.word, layout.values):
        places = range(position.lines + 1, position.lines + len(batch) + 1)
        if _is_number(batch[layout.values[0]].type):
            vectors = np.column_stack([_numbers(batch[name]) for name in layout.values])
        else:
            vectors = _from_lists(_as_lists(batch[layout.values[0]]), layout.dim, places)
        words = [
            decode_word(cell, source.encoding, ("row", place), notices) if isinstance(cell, bytes) else cell
            for place, cell in zip(places, _cells(batch[layout.word]), strict=True)
        ]
        position.lines += len(batch)
        yield Rows(list(map(_as_word, words)), vectors, places)


def _batches(stream: IO[bytes], groups: range, word: str, values: list[str]) -> Iterator[pa.RecordBatch]:
    """Read these columns in batches of a modest size, however well the file is compressed."""
    plain = _open(stream)
    if missing := {word, *values}.difference(plain.schema_arrow.names):
        raise LlmeError(f"it has no column {min(missing)!r}, which the first part has")
    paths = [plain.schema.column(leaf).path for leaf in range(plain.metadata.num_columns)]
    chosen = set(values)
    leaves = [leaf for leaf, path in enumerate(paths) if path in chosen or path.startswith(f"{values[0]}.")]
    # Left as a dictionary, a word that is repeated takes no more memory.
    with_dictionary = _open(stream, metadata=plain.metadata, read_dictionary=[word])
    # One row group at a time: asked for several, pyarrow keeps what it has read.
    for number in groups:
        group = plain.metadata.row_group(number)
        words = group.column(paths.index(word))
        rows = max(1, group.num_rows)
        if words.total_uncompressed_size > 4 * MAX_WORD * (rows + 1):
            raise LlmeError(f"row group {number + 1}: a word is longer than the limit of {MAX_WORD:,} characters")
        width = sum(group.column(leaf).num_values for leaf in leaves) // rows
        if width > MAX_DIM + 3:  # Spark's vector type has three more fields.
            check_dim(width)
        row_bytes = 1 + 4 * width + words.total_uncompressed_size // rows
        step = min(65_536, BLOCK_BYTES // row_bytes)
        if "DELTA_BYTE_ARRAY" in words.encodings:
            step = min(step, 64)  # Each word may repeat the whole of the one before, at no cost in the file.
        table = with_dictionary if words.has_dictionary_page else plain
        yield from table.iter_batches(step, [number], [word, *values], use_threads=False)


def _as_word(cell: object) -> str:
    if isinstance(cell, float):  # an id that has passed through floats, as pandas makes it beside a missing one
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def _cells(column: pa.Array) -> list[object]:
    if not pa.types.is_dictionary(column.type):
        return column.to_pylist()
    used = column.indices.drop_null().unique()
    by_index = dict(zip(used.to_pylist(), column.dictionary.take(used).to_pylist(), strict=True))
    return list(map(by_index.get, column.indices.to_pylist()))


def _open(stream: IO[bytes], **options: object) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(stream, buffer_size=BLOCK_BYTES // 4, pre_buffer=False, **options)
    except pa.ArrowInvalid as error:
        raise LlmeError(f"the Parquet file is truncated or damaged ({error})") from None


def _find_layout(stream: IO[bytes], table: pq.ParquetFile, source: Source, notices: Notices) -> _Layout | None:
    """Choose the columns, and learn the dimension from the first rows. A file with no rows has no layout."""
    names = table.schema_arrow.names
    groups = range(table.num_row_groups)
    if len(set(names)) < len(names):
        raise LlmeError("two of its columns have the same name")
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in table.schema_arrow.types]
    lists = [column for column, kind in enumerate(kinds) if _is_number(_item_type(kind))]
    numbers = [column for column, kind in enumerate(kinds) if _is_number(kind)]
    lists = [n for n in lists if pa.types.is_floating(_item_type(kinds[n])) or source.vector_column] or lists
    texts = [column for column, kind in enumerate(kinds) if kind in _TEXT_TYPES]
    integers = [column for column in numbers if pa.types.is_integer(kinds[column])]
    sample = None
    if len(texts) == 1 and integers:
        sample = next(_batches(stream, groups, names[texts[0]], [names[integers[0]]]), None)
    repeating = sample is not None and is_repeating(_cells(sample[names[texts[0]]][:_SAMPLE_ROWS]))
    found = Kinds(texts, numbers, integers, lists, repeating)
    # Beside a list of values, other columns are no surprise, so they get no warning.
    word, values = choose_columns(names, found, source, Notices() if lists else notices)
    layout = _Layout(names[word or 0], [names[column] for column in values], len(values))
    first = next(_batches(stream, groups, layout.word, layout.values), None)
    if first is None:
        return None
    if values[0] in lists:
        lengths = _lengths(_as_lists(first[layout.values[0]]))
        layout = layout._replace(dim=int(lengths[0] or lengths.max()))
    check_dim(layout.dim)
    return layout


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _item_type(kind: pa.DataType) -> pa.DataType:
    """The type of a list's items, or null for what is no list. Spark's vector type keeps its list in `values`."""
    if pa.types.is_struct(kind) and {field.name for field in kind} == {"type", "size", "indices", "values"}:
        kind = kind.field("values").type
    return getattr(kind, "value_type", pa.null())


def _as_lists(column: pa.Array) -> pa.Array:
    if not pa.types.is_struct(column.type):
        return getattr(column, "storage", column)
    if len(pc.struct_field(column, "indices").drop_null()):
        raise LlmeError("it holds Spark's sparse vectors; write them as arrays, with vector_to_array")
    return pc.struct_field(column, "values")


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _numbers(column: pa.Array) -> np.ndarray:
    """Convert to float32. A missing value becomes NaN, and is refused as one."""
    return column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False, writable=True)


def _from_lists(lists: pa.Array, dim: int, places: range) -> np.ndarray:
    lengths = _lengths(lists)
    wrong = np.flatnonzero(lengths != dim)
    if len(wrong):
        raise LlmeError(f"row {places[wrong[0]]}: the row has {lengths[wrong[0]]} values where {dim} are expected")
    return _numbers(lists.flatten()).reshape(-1, dim)
