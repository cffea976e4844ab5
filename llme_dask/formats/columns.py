"""Which columns of a table hold the word and the vector. CSV and Parquet share these rules."""

import re
from collections import Counter
from collections.abc import Sequence

from llme_dask.errors import LlmeError
from llme_dask.formats.rows import Notices, shown

_WORD_NAMES = ("word", "words", "token", "tokens", "term", "key", "text", "lemma", "label", "name")
_BOOKKEEPING = re.compile(r"(?i)id|idx|index|row|rank|count|freq|frequency|#|unnamed: \d+|__index_level_\d+__")


def names_a_word(name: str) -> bool:
    return name.strip().lower() in _WORD_NAMES


def choose_word_column(names: Sequence[str], candidates: list[int]) -> int:
    named = [column for column in candidates if names_a_word(names[column])]
    if named:
        return min(named, key=lambda column: _WORD_NAMES.index(names[column].strip().lower()))
    if len(candidates) != 1:
        listing = ", ".join(shown(names[column]) if names[column] else str(column + 1) for column in candidates[:10])
        fault = f"columns {listing} all hold text" if candidates else "no column holds text"
        raise LlmeError(f"cannot tell which column has the words: {fault}; name that column `word`")
    return candidates[0]


def choose_value_columns(names: Sequence[str], candidates: list[int]) -> list[int]:
    """Leave out a row number or a count, which would otherwise pass for a dimension."""
    columns = [column for column in candidates if not _BOOKKEEPING.fullmatch(names[column].strip())]
    stems = {column: re.sub(r"\d+", "0", names[column].strip().lower()) for column in columns}
    stem, count = Counter(stems.values()).most_common(1)[0] if stems else ("", 0)
    if "0" in stem and count >= 2 and 2 * count > len(columns):
        columns = [column for column in columns if "0" in stems[column]]
        if len(columns) == count:
            # Sorting a table's columns by name puts d10 before d2.
            columns.sort(key=lambda column: [int(number) for number in re.findall(r"\d{1,9}", names[column])])
    return columns


def note_left_out(names: Sequence[str], left_out: list[int], notices: Notices) -> None:
    for column in left_out:
        example = shown(names[column]) if names[column] else f"column {column + 1}"
        notices.add("columns that are neither the word nor a dimension were left out", example)
