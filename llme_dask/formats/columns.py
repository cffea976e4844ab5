"""Which columns of a table hold the word and the vector. CSV and Parquet share these rules."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.rows import Notices, shown

_WORD_NAMES = ("word", "words", "token", "tokens", "term", "key", "text", "lemma", "label", "name")
BOOKKEEPING = re.compile(r"id|idx|index|row|rank|count|freq|frequency|#|unnamed: \d+|__index_level_\d+__", re.I)
_ID = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$")


class Kinds(NamedTuple):
    """The places of the columns that hold each kind of cell."""

    texts: list[int]
    numbers: list[int]
    integers: list[int]  # among the numbers
    lists: list[int]
    repeating: bool  # there is one column of text, and it mostly repeats itself


def names_a_word(name: str) -> bool:
    return name.strip().lower() in _WORD_NAMES


def names_an_id(name: str) -> bool:
    return bool(_ID.search(name.strip()))


def choose_columns(
    names: Sequence[str], kinds: Kinds, source: Source, notices: Notices, has_words: bool = True
) -> tuple[int | None, list[int]]:
    """The column of words, if the table `has_words`, and those of the values."""
    given = _given_columns(names, source.vector_column, kinds) if source.vector_column else []
    filled = sorted({*kinds.texts, *kinds.numbers, *kinds.lists})
    word = None
    if has_words:
        ids = _possible_ids(names, kinds, given, filled)
        word = choose_word_column(names, kinds.texts, source.word_column, ids, kinds.repeating)
        if word in given or word not in (*kinds.texts, *kinds.numbers):
            raise LlmeError(f"column {listed(names, [word])} holds neither text nor ids, so it cannot give the words")
    values = given or kinds.lists or _dimensions(names, [n for n in kinds.numbers if n != word])
    if not values:
        raise LlmeError("no column holds numbers or lists of numbers")
    if values[0] in kinds.lists and len(values) > 1:
        choices = listed(names, values)
        raise LlmeError(f"cannot tell which column has the vectors; choose one of {choices} with --vector-column")
    if not given and word and word < max(values):  # Whole numbers before the word are row numbers.
        values = [n for n in values if n > word or n not in kinds.integers]
    left_out = [] if given else sorted(set(filled) - {word, *values})
    for column in left_out:
        example = shown(names[column]) if names[column] else f"column {column + 1}"
        notices.add("columns that are neither the word nor a dimension were left out", example)
    return word, values


def find_column(names: Sequence[str], wanted: str, flag: str) -> int:
    """The place of the column that a user gave by its name, in any letter case, or by its number from 1."""
    for spell in (str, lambda name: name.strip().lower()):
        spelt = [spell(name) for name in names]
        if spell(wanted) in spelt:
            return spelt.index(spell(wanted))
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise LlmeError(f"there is no column {shown(wanted)}; choose one of {listed(names, range(len(names)))} with {flag}")


def listed(names: Sequence[str], columns: Sequence[int]) -> str:
    labels = [shown(names[column]) if names[column] else str(column + 1) for column in columns[:10]]
    return ", ".join(labels) + (", ..." if len(columns) > 10 else "")


def choose_word_column(
    names: Sequence[str], texts: list[int], wanted: str | None, integers: Sequence[int] = (), repeating: bool = False
) -> int:
    """The column that is `wanted`, or is named like a word, or is the only one that could hold the words.

    `texts` and `integers` are the columns of those types, less any dimensions. A column of ids competes with one of
    text; a bare row number does so only if the text is `repeating`, as a category is.
    """
    if wanted:
        return find_column(names, wanted, "--word-column")
    ids = [column for column in integers if names_an_id(names[column])]
    named = [column for column in (*texts, *integers) if names_a_word(names[column])]
    if named:
        best = min(named, key=lambda column: _WORD_NAMES.index(names[column].strip().lower()))
        if not (ids and names[best].strip().lower() == "label"):
            return best
    if not texts:
        candidates = ids or list(integers)
    elif repeating:
        candidates = sorted([*texts, *(ids or integers)])
    else:
        candidates = sorted([*texts, *(n for n in ids if not BOOKKEEPING.fullmatch(names[n].strip()))])
    if len(candidates) != 1:
        choices = listed(names, candidates or range(len(names)))
        raise LlmeError(f"cannot tell which column has the words; choose one of {choices} with --word-column")
    return candidates[0]


def is_repeating(cells: Sequence[object]) -> bool:
    """Whether a sample of a column is mostly repeats, as a column of categories is."""
    return 2 * len(set(cells)) <= len(cells)


def _possible_ids(names: Sequence[str], kinds: Kinds, given: list[int], filled: list[int]) -> list[int]:
    """The columns of numbers that may hold ids. `given` are those of `--vector-column`, and `filled` all in use."""
    dimensions = given or kinds.lists or _dimensions(names, kinds.numbers)
    numbers = [n for n in kinds.numbers if n not in given]
    named = [n for n in numbers if names_an_id(names[n]) or names_a_word(names[n])]
    first = [n for n in numbers if n == filled[0] and n in kinds.integers]
    ids = {*named, *first}
    spare = [n for n in numbers if n in kinds.integers and n not in dimensions]
    if ids:
        # A count or a row number is no rival to them.
        spare = [n for n in spare if not BOOKKEEPING.fullmatch(names[n].strip())]
    return sorted({*ids, *spare})


def _given_columns(names: Sequence[str], wanted: str, kinds: Kinds) -> list[int]:
    """The columns that `--vector-column` gives: one, or all from `FIRST:LAST`."""
    end_names = [wanted] if wanted in names else wanted.split(":")
    ends = [find_column(names, name, "--vector-column") for name in end_names]
    given = list(range(min(ends), max(ends) + 1))
    if not (set(given) <= set(kinds.numbers) or given in [[column] for column in kinds.lists]):
        raise LlmeError(f"{wanted!r} is neither one column of lists of numbers nor columns of numbers")
    return given


def _dimensions(names: Sequence[str], candidates: list[int]) -> list[int]:
    """The candidates that are dimensions, in order: not a row number, an id or a count."""
    columns = [n for n in candidates if not (BOOKKEEPING.fullmatch(names[n].strip()) or names_an_id(names[n]))]
    # With each number written as 0, the names d1 and d2 have one stem.
    stems = {column: re.sub(r"\d+", "0", names[column].strip().lower()) for column in columns}
    stem, count = Counter(stems.values()).most_common(1)[0] if stems else ("", 0)
    if "0" in stem and count >= 2 and 2 * count > len(columns):
        columns = [column for column in columns if "0" in stems[column]]
        if len(columns) == count:
            # Sorting a table's columns by name puts d10 before d2.
            columns.sort(key=lambda column: [int(number) for number in re.findall(r"\d{1,9}", names[column])])
    return columns
