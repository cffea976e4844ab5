"""Parquet with a column of words, and either a list column or one column per dimension."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.lines import decode_word
from llme_dask.formats.containers.opening import Opened
from llme_dask.formats.readers.arrays import choose_tensor
from llme_dask.formats.readers.columns import choose_value_columns, choose_word_column, names_a_word, note_left_out
from llme_dask.formats.rows import BLOCK_BYTES, Notices, Rows, check_dim, rows_per_block

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def read_parquet(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    with file.on_disk() as path, _open(str(path)) as table:
        word, values = _choose_columns(table.schema_arrow, source, notices)
        done, dim = 0, None
        # One row group at a time: asked for several, pyarrow keeps what it has read.
        for group in range(table.num_row_groups):
            step = rows_per_block(_values_per_row(table.metadata.row_group(group)))
            for batch in table.iter_batches(step, [group], [word, *values], use_threads=False):
                if _is_number(batch[values[0]].type):
                    vectors = np.column_stack([_numbers(batch[name]) for name in values])
                else:
                    vectors = _from_lists(batch[values[0]], dim, done)
                dim = vectors.shape[1]
                places = range(done + 1, done + len(batch) + 1)
                words = [
                    decode_word(cell, source.encoding, ("row", place), notices) if isinstance(cell, bytes) else cell
                    for place, cell in zip(places, batch[word].to_pylist(), strict=True)
                ]
                yield Rows(["" if cell is None else str(cell) for cell in words], vectors, places)
                done += len(batch)


def _open(path: str) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path, buffer_size=BLOCK_BYTES // 64, pre_buffer=False)
    except pa.ArrowInvalid as error:
        raise LlmeError(f"the Parquet file is truncated or damaged ({error})") from None


def _values_per_row(group: pq.RowGroupMetaData) -> int:
    values = sum(group.column(column).num_values for column in range(group.num_columns))
    return max(1, values // max(1, group.num_rows))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _choose_columns(schema: pa.Schema, source: Source, notices: Notices) -> tuple[str, list[str]]:
    names = schema.names
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in schema.types]
    texts = [column for column, kind in enumerate(kinds) if kind in _TEXT_TYPES or names_a_word(names[column])]
    word = choose_word_column(names, texts, source.word_column)
    lists = {
        name: kind.value_type
        for name, kind in zip(names, kinds, strict=True)
        if _is_number(getattr(kind, "value_type", pa.null()))
    }
    if lists or source.tensor:
        floating = [name for name, kind in lists.items() if pa.types.is_floating(kind)]
        return names[word], [choose_tensor(floating or lists, lists, source)]
    values = choose_value_columns(names, [n for n, kind in enumerate(kinds) if n != word and _is_number(kind)])
    if not values:
        raise LlmeError("no column holds numbers or lists of numbers")
    check_dim(len(values))
    note_left_out(names, sorted(set(range(len(names))) - {word, *values}), notices)
    return names[word], [names[column] for column in values]


def _numbers(column: pa.Array) -> np.ndarray:
    """A missing value becomes NaN, and is refused as one."""
    return column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False, writable=True)


def _from_lists(column: pa.Array, dim: int | None, done: int) -> np.ndarray:
    column = getattr(column, "storage", column)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    dim = dim or int(lengths[0] or lengths.max())
    check_dim(dim)
    if len(wrong := np.flatnonzero(lengths != dim)):
        raise LlmeError(f"row {done + wrong[0] + 1}: the row has {lengths[wrong[0]]} values where {dim} are expected")
    return _numbers(column.flatten()).reshape(-1, dim)
