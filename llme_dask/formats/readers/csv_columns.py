"""Finds, in the first rows of a CSV or TSV file, the columns that hold the word and its values."""

from collections import Counter
from dataclasses import replace

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.cells import QUOTED, is_whole, trimmed
from llme_dask.formats.columns import Kinds, choose_columns, is_repeating, names_a_word, names_an_id
from llme_dask.formats.readers.fields import Delimited, is_float_id, is_value, unpacked
from llme_dask.formats.readers.styles import is_fraction, mostly
from llme_dask.formats.rows import Notices, shown

NO_WORDS = "the rows hold only numbers; give their words with --word-list"


def with_columns(
    style: Delimited, rows: list[str], header: list[str], source: Source, has_list: bool, notices: Notices
) -> Delimited:
    """The style with its columns, given the first `rows` and the `header` above them, which may be empty."""
    table = [style.cells(line) for line in rows]
    width = Counter(len(trimmed(cells)) for cells in table).most_common(1)[0][0]
    typical_rows = [cells for cells in table if len(trimmed(cells)) == width]
    columns = [[cells[column] for cells in typical_rows] for column in range(width)]
    lacks_first_name = len(header) < len(table[0]) or len(typical_rows[0]) > width
    names = _column_names(trimmed(header), width, lacks_first_name, notices)
    kinds = _column_kinds(style, typical_rows, columns, names)
    if source.word_list and kinds.texts:
        raise LlmeError("--word-list is for files without words, and this one has a column of text")
    if len(kinds.texts) > 1 and not (source.word_column or any(names)):
        second = kinds.texts[1]
        raise LlmeError(
            f"column {second + 1} holds text, such as {shown(columns[second][0])}, where numbers are expected; "
            "to leave such columns out, give the words' own by its number with --word-column"
        )
    if not (kinds.texts or has_list or source.word_column or any(map(names_an_id, names))):
        if not kinds.numbers or mostly([is_fraction(cell, style) for cell in columns[kinds.numbers[0]]]):
            raise LlmeError(NO_WORDS)
        kinds.integers.append(kinds.numbers[0])  # The words are mostly numbers.
    word, values = choose_columns(names, kinds, source, notices, has_words=bool(kinds.texts) or not has_list)
    first_values = columns[values[0]]
    words = [] if word is None else columns[word]
    packed = values[0] in kinds.lists
    has_quoted_words = bool(words) and all(QUOTED.fullmatch(cell.strip(" ")) for cell in words)
    return replace(
        style,
        dim=len(unpacked(first_values[0])) if packed else len(values),
        quoted=style.quoted or has_quoted_words,
        word_column=word,
        value_columns=tuple(values),
        width=len(names),  # A spreadsheet's last column of remarks may be empty in these first rows.
        packed=packed,
        padded=_is_padded(first_values) or (word != 0 and _is_padded(words)),
    )


def _column_names(names: list[str], width: int, lacks_first_name: bool, notices: Notices) -> list[str]:
    """A name, which may be empty, for each of at least `width` columns."""
    if not names:
        return [""] * width
    if len(names) < width - 1:
        notices.add(f"a line of {len(names)} names above rows of {width} cells was skipped")
        return [""] * width
    if len(names) == width - 1:
        return ["", *names] if lacks_first_name else [*names, ""]  # R's row names have no heading.
    return names


def _column_kinds(style: Delimited, rows: list[list[str]], columns: list[list[str]], names: list[str]) -> Kinds:
    rows_with_list = Counter(column for cells in rows if style.decimal == "." for column in style.list_columns(cells))
    lists = sorted(column for column, count in rows_with_list.items() if 2 * count > len(rows))
    texts = []
    numbers = []
    for column, cells in enumerate(columns):
        if column in lists or not any(cell.strip() for cell in cells):
            continue
        is_numeric = 2 * sum(is_value(cell, style.decimal) for cell in cells) >= len(cells)
        if is_numeric and not names_a_word(names[column]):
            numbers.append(column)
        else:
            texts.append(column)
    integers = [n for n in numbers if all(is_whole(cell) or is_float_id(cell) for cell in columns[n])]
    repeating = len(texts) == 1 and is_repeating(columns[texts[0]])
    return Kinds(texts, numbers, integers, lists, repeating)


def _is_padded(cells: list[str]) -> bool:
    return bool(cells) and all(cell != cell.strip(" \t") for cell in cells)
