"""Lists of words: the ones to keep, and the ones that name the rows of a bare matrix."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.lines import text_chunks
from llme_dask.formats.opening import errors_prefixed_by, exists, is_web, open_file
from llme_dask.formats.rows import Rows
from llme_dask.store import npy_headers

_BESIDE = {".npy": ".words.txt", ".npz": ".words.txt", ".safetensors": ".words.txt", ".tsv": ".metadata.tsv"}


def list_beside(location: str) -> str | None:
    """Where the word list of this matrix file goes by default."""
    suffix = Path(location).suffix
    return location.removesuffix(suffix) + _BESIDE[suffix.lower()] if suffix.lower() in _BESIDE else None


def find_word_list(source: Source) -> str | None:
    if source.word_list:
        return source.word_list
    beside = list_beside(source.path)
    if beside and is_web(beside) and beside.endswith(".tsv"):
        return None  # Some servers answer every address with a page, and most TSV files need no list.
    return beside if beside and exists(beside) else None


def read_word_list(location: str, encoding: str) -> list[str]:
    """One word per line; a JSON list, or object from word to row; or a NumPy array of strings."""
    with errors_prefixed_by(location), open_file(location) as file:
        if file.suffix == ".npy":
            content = io.BytesIO(file.stream.read())
            with npy_headers.one_at_a_time:
                array = np.load(content)
            return words_of_array(array, encoding)
        if file.suffix == ".json":
            return words_of_json(file.stream.read())
        data = b"".join(chunk for _, chunk in text_chunks(file.stream, encoding))
        try:
            return re.split(r"\r?\n", data.decode().removesuffix("\n").removesuffix("\r"))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise LlmeError(f"line {line}: the text is not {encoding.upper()}; see --encoding") from None


def words_of_array(array: np.ndarray, encoding: str) -> list[str]:
    return [word.decode(encoding) if isinstance(word, bytes) else str(word) for word in array.ravel().tolist()]


def words_of_json(text: str | bytes) -> list[str]:
    words = json.loads(text)
    if isinstance(words, dict) and set(map(repr, words.values())) == set(map(repr, range(len(words)))):
        words = sorted(words, key=words.__getitem__)
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise LlmeError("a JSON word list is a list of strings, or an object from each word to its row, from 0")
    return words


def check_word_count(words: list[str], rows: int) -> None:
    """Blank lines at the end of a list are not words; any other difference would shift words against vectors."""
    if len(words) < rows or any(words[rows:]):
        raise LlmeError(f"the word list has {len(words):,} lines, but there are {rows:,} vectors")


def named_rows(blocks: Iterable[np.ndarray], words: list[str]) -> Iterator[Rows]:
    """Give each row of a streamed matrix its word."""
    done = 0
    for block in blocks:
        if done + len(block) <= len(words):
            yield Rows(words[done : done + len(block)], block, range(done + 1, done + len(block) + 1))
        done += len(block)
    check_word_count(words, done)


def picked_rows(blocks: Iterable[np.ndarray], wanted: Iterable[tuple[int, str]]) -> Iterator[Rows]:
    """The given (row, word) pairs of a streamed matrix, in row order. Several words may share a row."""
    pairs = sorted(wanted, key=lambda pair: pair[0])
    rows = np.array([row for row, _ in pairs], np.int64)
    done = 0
    for block in blocks:
        low, high = np.searchsorted(rows, [done, done + len(block)])
        for start in range(low, high, len(block)):
            part = slice(start, min(start + len(block), high))
            yield Rows([word for _, word in pairs[part]], block[rows[part] - done], (rows[part] + 1).tolist())
        done += len(block)
    if pairs and not 0 <= rows[0] <= rows[-1] < done:
        raise LlmeError(f"the vocabulary names rows that the table, of {done:,} rows, does not have")
