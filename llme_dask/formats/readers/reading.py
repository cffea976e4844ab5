"""Reads any source: finds its format, runs that format's reader, and applies the options."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, log
from llme_dask.formats.containers.opening import is_packed, is_tar, open_file
from llme_dask.formats.containers.transport import errors_prefixed_by, is_web, locate
from llme_dask.formats.readers.arrays import read_npy, read_npz, read_safetensors
from llme_dask.formats.readers.detection import detect_format
from llme_dask.formats.readers.fasttext import read_fasttext
from llme_dask.formats.readers.folders import find_folder, open_result, read_model, read_parts, read_result, read_spacy
from llme_dask.formats.readers.parquet import read_parquet, split_parquet
from llme_dask.formats.readers.pickles import read_gensim
from llme_dask.formats.readers.selection import Selection
from llme_dask.formats.readers.text import read_text, split_text
from llme_dask.formats.readers.word2vec import read_word2vec
from llme_dask.formats.rows import Batch, Notices, Piece, Position, Rows

_FOLDER_READERS = {"spacy": read_spacy, "model": read_model, "parquet": read_parts}
_FILE_READERS = {
    "text": read_text,
    "csv": read_text,
    "tsv": read_text,
    "word2vec-binary": read_word2vec,
    "fasttext": read_fasttext,
    "parquet": read_parquet,
    "npy": read_npy,
    "npz": read_npz,
    "safetensors": read_safetensors,
    "gensim": read_gensim,
}


def read_batches(
    source: Source, warn: Callable[[str], None] = log.warning, *, compose: bool = False, every_row: bool = False
) -> Iterator[Batch]:
    """Stream a source, with its options applied: unique words, and float32 rows that are finite and not zero.

    A result gives the words that are not retired, commonest first. `compose` spells words in NFC, as a merge does.
    `every_row` keeps all rows in their stored order, so that row numbers hold. Yields at least one row, or raises
    `LlmeError`. `warn` is called at the end, once per kind of warning.
    """
    notices = Notices()
    position = Position()
    with errors_prefixed_by(source.path), closing(_read_whole(source, notices, Position(), every_row)) as blocks:
        selection = Selection(source, notices, compose=compose, every_row=every_row)
        yield from (Batch(rows.words, rows.vectors) for rows in selection.of(blocks, position))
        selection.finish(position.rows, len(selection.seen), selection.seen)
    notices.report(source.path, warn)


def split_source(source: Source, notices: Notices, most_rows: Callable[[int], int]) -> list[Piece]:
    """Cut a source into pieces of about `most_rows(dim)` rows. One that can only be read in order is one piece."""
    pieces = []
    found = Notices()
    with errors_prefixed_by(source.path):
        if folder := find_folder(source):
            if folder.format == "parquet":
                pieces = split_parquet(folder.locations, source, found, most_rows)
        elif not is_packed(source.path) and not is_web(source.path):
            with open_file(source.path, source.member) as file:
                kind = detect_format(file, source) if file.is_plain else None
                if kind == "parquet":
                    pieces = split_parquet([source.path], source, found, most_rows)
                elif kind == "text":
                    pieces = split_text(file, source, found, most_rows)
    if len(pieces) <= 1:
        return [Piece(_read_whole, 0, needs_position=True)]
    notices.extend(found, 0)
    return pieces


def read_piece(source: Source, piece: Piece, notices: Notices, position: Position, memory: int) -> Iterator[Rows]:
    """Stream a piece with the source's options applied. A word may come again after `memory` others."""
    with errors_prefixed_by(source.path):
        selection = Selection(source, notices, memory, compose=True)
        yield from selection.of(piece.read(source, notices, position), position)


def read_table(source: Source) -> Batch:
    """Read the whole source into memory."""
    batches = list(read_batches(source))
    words = [word for batch in batches for word in batch.words]
    return Batch(words, np.concatenate([batch.vectors for batch in batches]))


def check_readable(source: Source) -> None:
    """Raise `LlmeError` for what can be known cheaply: a missing file, or a local one that is not vectors."""
    with errors_prefixed_by(source.path):
        if not find_folder(source) and Path(source.path).is_file() and not is_tar(source.path):
            with open_file(source.path, source.member) as file:
                detect_format(file, source)
    for location in filter(None, (source.keep, source.word_list)):
        with errors_prefixed_by(location):
            files, path = locate(location)
            if files.info(path)["type"] == "directory":
                raise LlmeError("a list of words is a file, and this is a folder")


def _read_whole(
    source: Source, notices: Notices, position: Position, every_row: bool = False
) -> Generator[Rows, None, None]:
    result = open_result(source)
    if result is not None:
        yield from read_result(result, every_row and not source.first)
    elif folder := find_folder(source):
        yield from _FOLDER_READERS[folder.format](folder, source, notices)
    else:
        with open_file(source.path, source.member) as file:
            yield from _FILE_READERS[detect_format(file, source)](file, source, notices)
