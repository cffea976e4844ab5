"""Lists of words: the ones to keep, and the ones that name the rows of a bare matrix."""

import json
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.cells import finite_number, parse_number, split_cells
from llme_dask.formats.columns import choose_word_column, names_a_word
from llme_dask.formats.containers.lines import text_lines
from llme_dask.formats.containers.matrices import npy_header
from llme_dask.formats.containers.opening import open_file
from llme_dask.formats.containers.transport import errors_prefixed_by, exists, is_web
from llme_dask.formats.rows import BLOCK_BYTES, MAX_BLANK_LINES, MAX_WORD, check_filler, shown, weight_in_lines

_BESIDE = {".npy": ".words.txt", ".npz": ".words.txt", ".safetensors": ".words.txt", ".tsv": ".metadata.tsv"}
_MAX_PACKED_JSON = 32 << 20


def list_beside(location: str) -> str | None:
    """Where the word list of this matrix file goes by default."""
    suffix = Path(location).suffix
    return location.removesuffix(suffix) + _BESIDE[suffix.lower()] if suffix.lower() in _BESIDE else None


def find_word_list(source: Source) -> str | None:
    """The source's word list: the one given, or else the one beside it."""
    beside = None if source.word_list else list_beside(source.path)
    # Some servers answer every address with a page, and most TSV files need no list.
    is_there = beside and not (is_web(beside) and beside.endswith(".tsv")) and exists(beside)
    return beside if is_there else source.word_list


def read_word_list(location: str, encoding: str) -> list[str]:
    """Read one word per line; a JSON list, or object from word to row; or a NumPy array of strings."""
    with errors_prefixed_by(location), open_file(location) as file:
        if file.suffix == ".npy":
            return words_of_npy(file.stream, encoding)
        if file.suffix != ".json":
            lines = text_lines(file, encoding)
            return _gathered(iter(lambda: list(islice(lines, 16)), []))
        content = file.stream.read(-1 if file.is_plain else _MAX_PACKED_JSON)
        if file.stream.read(1):
            raise LlmeError(f"a packed JSON word list has a limit of {_MAX_PACKED_JSON >> 20} MiB; unpack it first")
        return words_of_json(content)


def read_row_names(location: str, source: Source) -> list[str]:
    """Read the word list that names a matrix's rows. One with several columns gives its column of words."""
    lines = read_word_list(location, source.encoding)
    filled = list(filter(None, lines))
    with errors_prefixed_by(location):
        if len(filled) > 1 and all("\t" in line for line in filled):
            return _column_of_words(lines, source.word_column)
        # If the first parts repeat, they are names such as `item 1` and `item 2`.
        if all(map(_is_word_and_count, filled)) and len({line.split()[0] for line in filled}) == len(filled) > 1:
            cause = f"its lines, such as {shown(filled[0])}, seem to have a second column of numbers"
            raise LlmeError(f"{cause}; remove it, or give the words as a JSON list if the numbers are part of them")
    return lines


def _is_word_and_count(line: str) -> bool:
    cells = line.split(" ")
    return len(cells) == 2 and bool(cells[0]) and finite_number(cells[1]) is not None


def _column_of_words(lines: list[str], wanted: str | None) -> list[str]:
    """The Embedding Projector's rule is that several columns have a header, but files of counts have none."""
    table = [split_cells(line, "\t", quoted=False) for line in lines]
    first, *body = (cells for cells in table if cells != [""])
    columns = list(zip(first, *body, strict=False))
    numeric = [n for n, cells in enumerate(columns) if all(map(_is_empty_or_number, cells[1:]))]
    texts = [n for n in range(len(columns)) if n not in numeric]
    if numeric:
        has_header = any(parse_number(first[column]) is None for column in numeric)
    else:
        has_header = wanted in first or any(map(names_a_word, first))
    names = first if has_header else [""] * len(first)
    column = choose_word_column(names, texts, wanted)
    rows = table[1:] if has_header else table
    return [cells[column] if column < len(cells) else "" for cells in rows]


def _is_empty_or_number(cell: str) -> bool:
    return cell.strip() in ("", "-") or parse_number(cell) is not None


def words_of_npy(stream: IO[bytes], encoding: str) -> list[str]:
    """Read an array of strings or integers a block at a time, since each string is padded to the longest."""
    array = npy_header(stream)
    if array.dtype.kind not in "USiu" or not 0 < array.dtype.itemsize <= BLOCK_BYTES:
        raise LlmeError(f"the array of words holds {array.dtype}, not strings or integers")
    count = int(np.prod(array.shape))
    step = BLOCK_BYTES // max(64, array.dtype.itemsize)
    blocks = (array.values(stream, min(step, count - start)) for start in range(0, count, step))
    return _gathered(words_of_array(block, encoding) for block in blocks)


def words_of_array(array: np.ndarray, encoding: str) -> list[str]:
    return [word.decode(encoding) if isinstance(word, bytes) else str(word) for word in array.ravel().tolist()]


def words_of_json(text: str | bytes) -> list[str]:
    words = json.loads(text)
    if isinstance(words, dict) and set(map(repr, words.values())) == set(map(repr, range(len(words)))):
        words = sorted(words, key=words.__getitem__)
    if not isinstance(words, list) or not all(type(word) in (str, int) for word in words):
        raise LlmeError("a JSON word list is a list of strings, or an object from each word to its row, from 0")
    return list(map(str, words))


def _gathered(blocks: Iterable[list[str]]) -> list[str]:
    """Join blocks of words, and refuse early a list that is mostly filler or has a word that is too long."""
    words: list[str] = []
    distinct: set[str] = set()
    weight = 0
    for block in blocks:
        longest = max(block, key=len)
        if len(longest) > MAX_WORD:
            line = len(words) + block.index(longest) + 1
            raise LlmeError(f"line {line}: the word is longer than the limit of {MAX_WORD:,} characters")
        words += block
        distinct.update(block)
        weight += weight_in_lines(len(block), sum(map(len, block)))
        check_filler(weight, len(distinct), MAX_BLANK_LINES, "blank, repeated or overlong lines")
    return words
