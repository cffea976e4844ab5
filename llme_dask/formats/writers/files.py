"""Writes vectors in the format that a file's name asks for, streaming and atomically."""

import io
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem

from llme_dask.errors import LlmeError, TransientError, is_transient, log
from llme_dask.formats.containers.opening import suffix_and_codec
from llme_dask.formats.containers.transport import errors_prefixed_by, is_web, locate
from llme_dask.formats.readers.fields import is_value
from llme_dask.formats.rows import Batch, Notices, rows_per_block, shown
from llme_dask.formats.tables.word_lists import list_beside
from llme_dask.formats.writers import serializers
from llme_dask.store.files import writing_file


class _Format(NamedTuple):
    write: Callable[[IO[bytes], serializers.Table], None]
    unfit: str | None = None  # Matches the words that it cannot hold.
    spaced: bool = False  # A space ends the word, for gensim at least.
    has_list: bool = False


_TEXT = _Format(serializers.write_text, r"[\n\r\t]", spaced=True)
_FORMATS = {
    ".vec": _TEXT,
    ".txt": _TEXT,
    ".bin": _Format(serializers.write_word2vec, r"[\n\0]", spaced=True),
    ".npy": _Format(serializers.write_npy, r"[\n\r]", has_list=True),
    ".safetensors": _Format(serializers.write_safetensors),
    # The Projector skips blank lines of its metadata, which would shift every later label.
    ".tsv": _Format(serializers.write_projector, r"[\n\r\t]|\A[\s\ufeff]*\Z", has_list=True),
}


class Written(NamedTuple):
    words: int
    dim: int
    files: list[str]


def check_writable(dest: str, *, float16: bool = False, spaces: str = "underscore") -> None:
    """Raise `LlmeError` for what can be known before any row is read."""
    with errors_prefixed_by(dest):
        suffix, codec = suffix_and_codec(dest)
        can_compress = codec in compr and codec != "zip" and suffix in (".vec", ".txt", ".bin")
        if suffix not in (*_FORMATS, ".parquet") or (codec and not can_compress):
            raise LlmeError(
                "the name must end in .parquet, .npy, .safetensors or .tsv, "
                "or in .vec, .txt or .bin, which .gz, .bz2 or .xz may follow"
            )
        if suffix == ".bin" and float16:
            raise LlmeError("word2vec binary holds only float32; for float16 write .parquet, .npy or .safetensors")
        if suffix == ".bin" and spaces == "keep":
            raise LlmeError("word2vec binary cannot hold a word with a space; write .vec or .parquet")
        if is_web(dest):
            raise LlmeError("cannot write to a web address")
        files, path = locate(dest)
        if isinstance(files, LocalFileSystem):
            if Path(path).is_dir():
                raise LlmeError("this is a folder; name the file to write")
            if not Path(path).parent.is_dir():
                raise LlmeError(f"the folder {Path(path).parent} does not exist")
            if not os.access(Path(path).parent, os.W_OK):
                raise LlmeError(f"the folder {Path(path).parent} is not writable")


def files_written(dest: str) -> list[str]:
    """The files that `write_vectors` makes: `dest`, and for some formats a word list beside it."""
    kind = _FORMATS.get(suffix_and_codec(dest)[0])
    return [dest, str(list_beside(dest))] if kind and kind.has_list else [dest]


def write_vectors(
    dest: str,
    batches: Iterable[Batch],
    *,
    origin: serializers.Origin | None = None,
    fixed_rows: Callable[[], int] = lambda: 0,
    float16: bool = False,
    spaces: str = "underscore",
    warn: Callable[[str], None] = log.warning,
) -> Written:
    """Write batches of rows. Nothing appears at `dest` unless all goes well.

    `spaces` says what word2vec's formats do with a word that has one: "underscore", "skip" or "keep". Any other word
    that the format cannot hold is left out with a warning, or refused if it is among the first `fixed_rows()`.
    """
    check_writable(dest, float16=float16, spaces=spaces)
    suffix, codec = suffix_and_codec(dest)
    dtype = np.dtype("<f2" if float16 else "<f4")
    words: list[str] = []
    batches = _checked(batches, dtype, words)
    first = next(batches, None)
    if first is None:
        raise LlmeError(f"{dest}: there are no vectors to write")
    dim = first.vectors.shape[1]
    if suffix == ".parquet":
        with _published([dest]) as (file,):
            serializers.write_parquet(file, first, batches, origin)
        return Written(len(words), dim, [dest])
    kind = _FORMATS[suffix]
    notices = Notices()
    dests = files_written(dest)
    with _published(dests) as files, ExitStack() as stack:
        # A header needs the count, and a respelt word must not take the place of a later one: so the rows wait here.
        spool = stack.enter_context(tempfile.TemporaryFile(dir=Path(files[0].name).parent))
        spool.writelines(batch.vectors.tobytes() for batch in itertools.chain([first], batches))
        spellings = _spellings(words, kind, spaces, notices)
        if "" in spellings[: fixed_rows()]:
            lost = shown(words[spellings.index("")])
            raise LlmeError(f"{dest}: it cannot hold the word {lost}, so later rows would move; write .parquet")
        retired = origin.retired & set(words) if origin else set()
        if retired and suffix != ".safetensors":
            unmarked = "retired words keep their rows, and only .parquet and .safetensors mark them"
            notices.add(unmarked, shown(min(retired)), count=len(retired))
        held = [spelling for spelling in spellings if spelling]
        if not held:
            raise LlmeError(f"{dest}: this format can hold none of the words; write .parquet")
        file = stack.enter_context(_compressing(files[0], codec)) if codec else files[0]
        rows = _unspooled(spool, spellings, dim, dtype)
        kind.write(file, serializers.Table(held, dim, dtype, rows, origin))
        if kind.has_list:
            serializers.write_word_list(files[1], held)
    notices.report(dest, warn)
    return Written(len(held), dim, dests)


@contextmanager
def _compressing(file: IO[bytes], codec: str) -> Iterator[IO[bytes]]:
    # By default gzip records the temporary file's name. 3 is isal's highest level.
    options = {"filename": "", "compresslevel": 3} if codec == "gzip" else {}
    with compr[codec](file, mode="wb", **options) as packing, io.BufferedWriter(_InSmallWrites(packing)) as stream:
        yield stream


class _InSmallWrites(io.RawIOBase):
    """Feeds a compressor a little at a time. Python sees Ctrl-C only between calls, and xz is slow."""

    def __init__(self, packing: IO[bytes]) -> None:
        self._packing = packing

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._packing.write(data[: 1 << 16])


def _checked(batches: Iterable[Batch], dtype: np.dtype, words: list[str]) -> Iterator[Batch]:
    """Cast the batches, cut them to a modest size, and gather their words in `words`."""
    for batch_words, values in batches:
        with np.errstate(over="ignore"):
            vectors = np.ascontiguousarray(values, dtype)
        finite = np.isfinite(vectors).all(axis=1)
        if not finite.all():
            raise LlmeError(f"a value of {shown(batch_words[finite.argmin()])} is not a finite number in {dtype}")
        words += batch_words
        step = rows_per_block(vectors.shape[1])
        for start in range(0, len(vectors), step):
            yield Batch(batch_words[start : start + step], vectors[start : start + step])


def _spellings(words: list[str], kind: _Format, spaces: str, notices: Notices) -> list[str]:
    """How each word is written, or "" for one that is left out."""
    if kind.unfit is None:
        return words
    unfit = re.compile(kind.unfit)
    taken = {word for word in words if "_" in word}
    spellings: list[str] = []
    is_first = True
    for word in words:
        spelling = word
        warning = None
        # At the start of a word list, U+FEFF would be read as a byte order mark.
        if unfit.search(word) or (is_first and kind.has_list and word.startswith("\ufeff")):
            spelling = ""
            warning = "words that this format cannot hold were left out (.parquet holds any)"
        elif kind.spaced and " " in word:
            spelling, warning = _without_spaces(word, spaces, taken)
        if warning:
            notices.add(warning, shown(word))
        spellings.append(spelling)
        is_first = is_first and not spelling
    return spellings


def _without_spaces(word: str, spaces: str, taken: set[str]) -> tuple[str, str]:
    """How a word with a space is written, or "", and the warning that goes with that."""
    if spaces == "skip":
        return "", "words with a space were left out"
    if spaces == "keep":
        last = word.rpartition(" ")[2]
        if word != " " and (word != word.strip(" ") or is_value(last, ".")):
            return "", "words that start or end with a space, or end in a number after one, were left out"
        return word, "words with a space were kept, so gensim cannot load the file"
    joined = word.replace(" ", "_")
    if joined in taken:
        return "", "words with a space were left out because their spelling with _ is another word"
    taken.add(joined)
    return joined, "words with a space were written with _ in its place (see --spaces)"


def _unspooled(spool: IO[bytes], spellings: list[str], dim: int, dtype: np.dtype) -> Iterator[Batch]:
    spool.seek(0)
    step = rows_per_block(dim)
    for start in range(0, len(spellings), step):
        words = spellings[start : start + step]
        vectors = np.frombuffer(spool.read(len(words) * dim * dtype.itemsize), dtype).reshape(-1, dim)
        yield Batch(list(filter(None, words)), vectors[[bool(word) for word in words]])


@contextmanager
def _published(dests: list[str]) -> Iterator[list[IO[bytes]]]:
    """Open files that take the places of `dests` only if the block ends well. The first, the main one, goes last."""
    try:
        with ExitStack() as stack:
            paths = [stack.enter_context(writing_file(dest, durable=True)) for dest in dests]
            yield [stack.enter_context(path.open("wb")) for path in paths]
    except OSError as error:
        kind = TransientError if is_transient(error) else LlmeError
        raise kind(f"{dests[0]}: cannot write: {error.strerror or error}") from error
