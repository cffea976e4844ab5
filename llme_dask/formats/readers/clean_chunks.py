"""Quick parsers for a chunk of text in which every line is a plain row."""

import codecs
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from llme_dask.formats.cells import QuoteError, split_cells
from llme_dask.formats.containers.lines import (
    Chunk,
    count_lines,
)
from llme_dask.formats.readers.fields import (
    Delimited,
    Spaced,
    Style,
)


def parse_clean(style: Style, numbered: Chunk) -> tuple[list[str], np.ndarray] | None:
    """Parse a chunk in which every line is a plain row, or return None."""
    _, chunk = numbered
    if isinstance(style, Spaced):
        columns = tuple(range(1, style.dim + 1))
        style = Delimited(" ", style.decimal, style.dim, quoted=False, value_columns=columns, width=style.dim + 1)
    # pyarrow would drop a byte order mark that starts a word.
    if not isinstance(style, Delimited) or style.packed or style.padded or chunk.startswith(codecs.BOM_UTF8):
        return None
    if not chunk.endswith(b"\n") or style.separator == style.decimal:
        return None
    width = chunk.count(style.separator.encode(), 0, chunk.find(b"\n")) + 1
    if not style.width <= width <= style.width + 100:
        return None
    names = [str(column) for column in range(width)]
    values = [names[column] for column in style.value_columns]
    types = dict.fromkeys(names, pa.string()) | dict.fromkeys(values, pa.float32())
    try:
        table = csv.read_csv(
            pa.BufferReader(chunk),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(chunk) + 1),
            csv.ParseOptions(delimiter=style.separator, quote_char=False, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=types, null_values=[], decimal_point=style.decimal),
        )
    except pa.ArrowInvalid:
        return None
    has_extra_cells = any(pc.max(pc.binary_length(table[name])).as_py() for name in names[style.width :])
    if len(table) != count_lines(chunk) or has_extra_cells:
        return None
    words = [""] * len(table) if style.word_column is None else table[style.word_column].to_pylist()
    if style.quoted:
        try:
            words = [split_cells(word, style.separator)[0] if '"' in word else word for word in words]
        except QuoteError:
            return None
    return words, np.concatenate([np.asarray(batch.to_tensor()) for batch in table.select(values).to_batches()])


def parse_plain(style: Style, numbered: Chunk) -> tuple[list[str], np.ndarray] | None:
    """As `parse_clean`, but first by a quicker kernel that takes only the commonest kind of line."""
    from llme_dask.kernels.decimals import parse_lines  # loading it would slow the reading of a small file

    _, chunk = numbered
    if isinstance(style, Spaced) and style.decimal == "." and chunk.endswith(b"\n"):
        text = np.frombuffer(chunk, np.uint8)
        lines = count_lines(chunk)
        if 2 * lines * style.dim < len(text):
            vectors = np.empty((lines, style.dim), np.float32)
            words = np.empty_like(text)
            size = parse_lines(text, vectors, words)
            if size > 0:
                with suppress(UnicodeDecodeError):
                    return words[: size - 1].tobytes().decode().split("\n"), vectors
    return parse_clean(style, numbered)
