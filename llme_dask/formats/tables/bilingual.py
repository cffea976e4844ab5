"""Chooses the columns of a table that says the same in two languages, be its cells words or sentences."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain, islice, pairwise, zip_longest
from typing import NamedTuple

from babel import Locale, UnknownLocaleError
from babel.core import get_global

from llme_dask.errors import LlmeError
from llme_dask.formats.cells import finite_number, is_whole, plain_name
from llme_dask.formats.containers.lines import Line
from llme_dask.formats.rows import shown
from llme_dask.formats.tables.reader import SAMPLED_LINES, Shape, Table, Warn, headed, open_table
from llme_dask.result.spelling import fold

_ITEM = "(word|w|term|token|concept|item|lemma|text|sentence|phrase)"
_by_role = headed(
    (f"(source|src|from){_ITEM}?|{_ITEM}(1|a|one)", f"{_ITEM}|headword|original|front"),
    f"(target|tgt|trg|to){_ITEM}?|{_ITEM}(2|b|two)|translations?|meanings?|synonyms?|back",
)
_NOT_A_WEIGHT = re.compile(r".*(id|index|rank|level|year|page|lesson|unit|chapter)|no|nr|number|unnamed\d+")
_ROWS_PER_LABEL = 3  # a column with this many rows for each distinct cell holds labels, such as parts of speech
_NEARLY_ALL = 0.9


class Columns(NamedTuple):
    """The places of a table's columns, by what they hold."""

    source: int
    target: int
    weight: int | None = None
    languages: tuple[int, ...] = ()  # each row names the languages of its two cells, as DeepL's do, or that of one
    further: bool = False  # rows differ in length, because a row may go on with further translations
    labels: tuple[int, ...] = ()


class BilingualRow(NamedTuple):
    line: int
    cells: list[str]  # that of the source language, and then one or more of the target language
    weight: float | None
    labels: list[str]


def bilingual_shape(source: str, target: str, expected: str) -> Shape:
    """What a row and a header of such a table look like. `expected` says it in words, for messages."""
    return Shape(expected, partial(_header_columns, source=source, target=target), _has_two_texts)


def open_bilingual(location: str, shape: Shape, lines: Iterator[Line], warn: Warn) -> Table:
    """Open the table. Where every row names its two languages, the first row is no header, though it looks like one."""
    sample = list(islice(lines, SAMPLED_LINES))
    headless = shape._replace(columns=lambda cells: [])
    rows = _data_rows(open_table(location, headless, iter(sample), warn=lambda message: None))
    codes = _code_columns(_filled_columns(rows))
    if codes and all(_is_language(_cell(rows[0], place)) for place in codes):
        shape = headless
    return open_table(location, shape, chain(sample, lines), warn)


def choose_columns(table: Table, source: str, target: str, warn: Warn) -> Columns:
    """Take the two columns that the header names, by language or by role, or else the first two that hold text."""
    names = table.header.cells if table.header else []
    rows = _data_rows(table)
    if not rows:
        raise LlmeError(f"{table.name} has no rows; each should hold {table.shape.expected}")
    if not names:
        _refuse_other_header(table, source, target)
    filled = _filled_columns(rows)
    named = _named_columns(names, source, target)
    others = [place for place, cells in enumerate(filled) if cells and place not in named]
    numeric = [place for place in others if _share([_number(cell) is not None for cell in filled[place]]) > 0.5]
    weights = [place for place in numeric if _may_be_weight(filled[place], _cell(names, place))]
    codes = _code_columns(filled)
    if len(codes) == 1 and not _holds_languages(_cell(names, codes[0]), filled[codes[0]], source, target):
        codes = []
    texts = [place for place in others if place not in numeric and place not in codes]
    labels = texts if named else _label_columns(texts, filled)
    texts = named or [place for place in texts if place not in labels]
    if len(texts) < 2:
        found = "only one column of texts" if table.shape.has_texts else ", ".join(map(shown, rows[0][:8]))
        raise table.fault(table.sample[0].line, f"expected {table.shape.expected}, but found {found}")
    is_third_full = len(texts) > 2 and len(filled[texts[2]]) >= _NEARLY_ALL * len(rows)
    if is_third_full:
        warn(
            f"{table.name}: columns {texts[0] + 1} and {texts[1] + 1} are taken as {source} and {target}, and the "
            f"others are left out; to choose, give each column its language in a header, such as {source},{target}"
        )
    return Columns(
        source=texts[0],
        target=texts[1],
        weight=weights[0] if weights else None,
        languages=tuple(codes),
        further=not named and not is_third_full,
        labels=tuple(labels),
    )


def bilingual_rows(table: Table, source: str, target: str, warn: Warn) -> Iterator[BilingualRow]:
    """Stream the rows that are for these two languages. Those that lack a side are left out, with one warning."""
    columns = choose_columns(table, source, target, warn)
    header_width = len(table.header.cells) if table.header else None
    not_translations = {columns.weight, *columns.languages, *columns.labels}
    read = 0
    skipped = 0
    first_skipped = 0
    for line, cells in table.rows:
        if not any(cells) or table.shape.is_comment(cells, table.separator):
            continue
        pair = [_cell(cells, columns.source), _cell(cells, columns.target)]
        if not all(pair) or (header_width and any(cells[header_width:])):
            skipped += 1
            first_skipped = first_skipped or line
            continue
        if columns.languages:
            order = _order_of_cells([_cell(cells, place) for place in columns.languages], source, target)
            if not order:
                continue
            pair = [pair[place] for place in order]
        elif columns.further:
            rest = range(columns.target + 1, len(cells))
            pair += [cells[place] for place in rest if place not in not_translations and _is_text(cells[place])]
        read += 1
        labels = [_cell(cells, place) for place in columns.labels]
        yield BilingualRow(line, pair, _weight(table, line, cells, columns.weight), labels)
    if skipped > read:
        raise table.fault(first_skipped, f"expected {table.shape.expected} here, and in most other rows")
    if not read:
        raise LlmeError(f"{table.name} has no row for the languages {source} and {target}")
    if skipped:
        count = f"this row and {skipped - 1:,} more are" if skipped > 1 else "this row is"
        warn(f"{table.name}, line {first_skipped}: expected {table.shape.expected}, so {count} left out")


def _order_of_cells(languages: list[str], source: str, target: str) -> list[int]:
    """Where a row that names these languages has the source's cell and the target's. A row for others has none."""
    if len(languages) == 2:
        return language_columns(languages, source, target)
    return [0, 1] if len(_unnamed_languages(languages, source, target)) < 2 else []


def _unnamed_languages(names: list[str], source: str, target: str) -> list[str]:
    return [code for code in (source, target) if not any(_closeness(name, code, (source, target)) for name in names)]


def _refuse_other_header(table: Table, source: str, target: str) -> None:
    """A header that names one of the two languages, and others, would pass for a row of data."""
    line, cells = next(row for row in table.sample if any(row.cells))
    names = list(filter(None, cells))
    unnamed = _unnamed_languages(names, source, target)
    if len(set(names)) > 1 and all(map(_is_language, names)) and len(unnamed) == 1:
        advice = f"if it is no header, put the header {source},{target} above it"
        raise table.fault(line, f"this header has no column for {unnamed[0]}; {advice}")


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _data_rows(table: Table) -> list[list[str]]:
    """The cells of the table's first rows, without empty rows and comments."""
    return [cells for _, cells in table.sample if any(cells) and not table.shape.is_comment(cells, table.separator)]


def _filled_columns(rows: Sequence[list[str]]) -> list[list[str]]:
    return [list(filter(None, column)) for column in zip_longest(*rows, fillvalue="")]


def _code_columns(filled: list[list[str]]) -> list[int]:
    """The one or two columns that hold the languages of two others, or none."""
    used = [place for place, cells in enumerate(filled) if cells]
    codes = [place for place in used if _share([_is_language(cell) for cell in filled[place]]) > 0.5]
    return codes if len(codes) <= 2 and len(used) >= len(codes) + 2 else []


def _holds_languages(name: str, cells: list[str], source: str, target: str) -> bool:
    """A lone column needs more evidence than two do, since articles and tags such as `el` and `pl` are codes too."""
    if "lang" in name.lower():
        return True
    return all(map(_is_language, cells)) and len(_unnamed_languages(cells, source, target)) < 2


def _share(answers: Sequence[bool]) -> float:
    return answers.count(True) / len(answers)


def _number(cell: str) -> float | None:
    """A percentage counts as its number, and several scores in one cell as the first."""
    parts = cell.rstrip("%").split()
    numbers = [finite_number(part) for part in parts]
    return numbers[0] if numbers and None not in numbers else None


def _is_text(cell: str) -> bool:
    return bool(cell) and _number(cell) is None


def _has_two_texts(cells: list[str]) -> bool:
    return len([cell for cell in cells if _is_text(cell)]) >= 2


def _weight(table: Table, line: int, cells: list[str], place: int | None) -> float | None:
    cell = "" if place is None else _cell(cells, place)
    if not cell or table.shape.has_texts:  # Numbers beside texts are as often ids, and texts must not be quoted.
        return None
    weight = _number(cell)
    if weight is None:
        raise table.fault(line, f"expected a weight, as in the other rows, but found {shown(cell)}")
    return weight


def _may_be_weight(cells: list[str], name: str) -> bool:
    """Whole numbers that only rise are row numbers or ranks."""
    if _NOT_A_WEIGHT.fullmatch(plain_name(name)):
        return False
    if len(cells) < 2 or not all(map(is_whole, cells)):
        return True
    return any(later <= earlier for earlier, later in pairwise(map(float, cells)))


def _label_columns(texts: list[int], filled: list[list[str]]) -> list[int]:
    """The columns of few distinct cells. Two always remain, since a sorted table repeats its first words too."""
    distinct = {place: len(set(filled[place])) for place in texts}
    repeating = [place for place in texts if _ROWS_PER_LABEL * distinct[place] <= len(filled[place])]
    repeating.sort(key=lambda place: (distinct[place], -place))
    return repeating[: max(0, len(texts) - 2)]


def _header_columns(cells: list[str], source: str, target: str) -> list[int]:
    return list(range(len(cells))) if _named_columns(cells, source, target) else []


def _named_columns(names: list[str], source: str, target: str) -> list[int]:
    """The places of the source's and the target's column if these cells are a header, and else none."""
    if any(_number(name) is not None for name in names):
        return []
    return language_columns(names, source, target) or _by_role(names)


def language_columns(names: list[str], source: str, target: str) -> list[int]:
    """The places of the two cells that best name the languages, or none if either is not named."""
    places = []
    for code in (source, target):
        closeness = [_closeness(name, code, (source, target)) for name in names]
        if not any(closeness):
            return []
        places.append(closeness.index(max(closeness)))
    return places if places[0] != places[1] else []


def _closeness(name: str, code: str, languages: tuple[str, str]) -> int:
    """How surely a heading names a language: `pt-BR`, then `Portuguese`, then `word (pt)`, and 0 for not at all."""
    name = fold(name)
    if plain_name(name) == plain_name(code):
        return 4
    known = _names_of(_base_code(code), languages)
    if plain_name(name) in known:
        return 3
    words = [plain_name(word) for word in re.split(r"[\s_()\[\]:./-]+", name) if word]
    others = [word for word in words if word not in known]
    if len(others) == len(words) or len(others) > 1:
        return 0
    # `de_word` and `de-AT` come before `de_gender`.
    return 2 if all(len(word) <= 2 or re.fullmatch(_ITEM, word) for word in others) else 1


def _base_code(code: str) -> str:
    """The shortest code of a language, without its region: `de` for `de-AT`, `deu` and `ger`."""
    base = re.split("[-_]", code.lower())[0]
    return get_global("language_aliases").get(base, base).partition("_")[0]


def _is_language(cell: str) -> bool:
    """Only codes of two letters count, since nearly any three letters, such as `adj`, are some language's code."""
    code = _base_code(cell)
    return (len(code) == 2 and code in _english_names()) or cell.lower() in _english_names().values()


@cache
def _english_names() -> dict[str, str]:
    return {code: name.lower() for code, name in Locale("en").languages.items()}


@cache
def _names_of(base_code: str, languages: tuple[str, str]) -> frozenset[str]:
    """A language's codes, and its names in English and in the table's two languages."""
    long_codes = [alias for alias in get_global("language_aliases") if len(alias) == 3]
    names = {base_code, *(alias for alias in long_codes if _base_code(alias) == base_code)}
    for language in ("en", *languages):
        with suppress(UnknownLocaleError, ValueError):  # users may make up codes of their own
            names.add(Locale(_base_code(language)).languages.get(base_code, base_code))
    return frozenset(map(plain_name, names))
