"""Reads any source: finds its format, runs that format's reader, and applies the options."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from llme_dask.config.locations import without_secrets
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError, log
from llme_dask.formats.containers.opening import open_file
from llme_dask.formats.containers.transport import errors_prefixed_by, locate
from llme_dask.formats.readers.arrays import read_npy, read_npz, read_safetensors
from llme_dask.formats.readers.detection import detect_format
from llme_dask.formats.readers.fasttext import read_fasttext
from llme_dask.formats.readers.folders import find_folder, read_model, read_result, read_spacy
from llme_dask.formats.readers.parquet import read_parquet
from llme_dask.formats.readers.pickles import read_gensim
from llme_dask.formats.readers.text import read_text
from llme_dask.formats.readers.word2vec import read_word2vec
from llme_dask.formats.rows import Batch, Notices, Rows
from llme_dask.formats.selection import select

_FOLDER_READERS = {"result": read_result, "spacy": read_spacy, "model": read_model}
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


def read_batches(source: Source, warn: Callable[[str], None] = log.warning) -> Iterator[Batch]:
    """Stream a source, with its options applied: unique words, and float32 rows that are finite and not zero.

    Yields at least one row, or raises `LlmeError`. `warn` is called at the end, once per kind of warning.
    """
    notices = Notices()
    with errors_prefixed_by(source.path), closing(_read_rows(source, notices)) as rows:
        yield from select(rows, source, notices)
    notices.report(without_secrets(source.path), warn)


def read_table(source: Source) -> Batch:
    """The whole source, in memory."""
    batches = list(read_batches(source))
    words = [word for batch in batches for word in batch.words]
    return Batch(words, np.concatenate([batch.vectors for batch in batches]))


def check_readable(source: Source) -> None:
    """Raise `LlmeError` for what can be known cheaply: a missing file, or a local one that is not vectors."""
    with errors_prefixed_by(source.path):
        if not find_folder(source) and Path(source.path).is_file():
            with open_file(source.path, source.member) as file:
                detect_format(file, source)
    for location in filter(None, (source.keep, source.word_list)):
        with errors_prefixed_by(location):
            files, path = locate(location)
            if files.info(path)["type"] == "directory":
                raise LlmeError("a list of words is a file, and this is a folder")


def _read_rows(source: Source, notices: Notices) -> Generator[Rows, None, None]:
    if folder := find_folder(source):
        yield from _FOLDER_READERS[folder.format](folder, source, notices)
    else:
        with open_file(source.path, source.member) as file:
            yield from _FILE_READERS[detect_format(file, source)](file, source, notices)
