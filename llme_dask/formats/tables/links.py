"""Reads links between words from a table, a lexicon, Solr's synonyms or a WordNet folder."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, combinations, islice, product

from llme_dask.errors import LlmeError, log
from llme_dask.formats.cells import (
    Row,
    decimal_marks,
    finite_number,
    is_whole,
    may_group_thousands,
    plain_name,
    thousands_doubt,
)
from llme_dask.formats.columns import BOOKKEEPING, is_repeating
from llme_dask.formats.containers.hashes import fingerprint_of_file
from llme_dask.formats.containers.lines import is_utf8, read_lines
from llme_dask.formats.containers.transport import errors_prefixed_by, is_folder
from llme_dask.formats.rows import composed, shown
from llme_dask.formats.tables.reader import SAMPLED_LINES, Shape, Table, Warn, open_table
from llme_dask.formats.tables.wordnet import Link, read_wordnet, wordnet_files

# Raise this when a file of links, word pairs or texts that was read before would now give other rows.
_READER_VERSION = 2
_MAX_GROUP = 1000
_MAX_WEIGHT = 1e30  # Weights are stored and summed in float32.
_ITEM = "(word|w|term|token|concept|item|lemma)"
_ALIKE = "(synonym|sameas)s?"
_OPPOSITE = "(antonym|opposite|contrary)s?"
_ROLES = {
    "word": f"{_ITEM}(1|a|one)?|(first|left|from|source){_ITEM}?",
    "alike": rf"{_ITEM}(\d|b|two)|(second|right|to|target){_ITEM}?|{_ALIKE}\d?",
    "opposite": rf"{_OPPOSITE}(\d|of|{_ITEM})?",
    "weight": "weight|strength|score|rating|similarity|confidence",  # several multiply
    "sign": "sign|polarity|relation(type|ship)?|type",
    "unused": rf"{BOOKKEEPING.pattern}|unnamed\d+|(note|comment|remark)s?|pos",
}
_WORD_ROLES = ("word", "alike", "opposite")
_SIGNS = {1.0: rf"\+|{_ALIKE}", -1.0: f"-|{_OPPOSITE}"}
_FIGURES = re.compile(r"[\W_]*+\d[\W\d_]*+")  # digits and no letter, such as 50% or 1/2
_ADD_HEADER = "put the columns under the headings word1, word2 and weight"
_EXPECTED = f"two words and an optional weight (or {_ADD_HEADER})"


def read_links(location: str, encoding: str = "utf-8", warn: Warn = log.warning) -> Iterator[Link]:
    """Stream (word, word, weight). A weight is 1 unless it is given, and negative for opposites."""
    links = read_wordnet(location) if is_folder(location) else _read_file(location, encoding, warn)
    return ((composed(first), composed(second), weight) for first, second, weight in links)


def links_fingerprint(location: str, encoding: str = "utf-8") -> str:
    """A hash of all that reading a small table or a WordNet folder depends on."""
    files = wordnet_files(location) if is_folder(location) else [location]
    with errors_prefixed_by(location):
        parts = [fingerprint_of_file(file) for file in files]
    if not is_utf8(encoding):
        parts.append(encoding)
    return " ".join([*parts, str(_READER_VERSION)])


def _read_file(location: str, encoding: str, warn: Warn) -> Iterator[Link]:
    lines = read_lines(location, encoding, "--links-encoding")
    sample = list(islice(lines, SAMPLED_LINES))
    has_rules = any("=>" in line and not re.search("^#|[\t;|]", line) for _, line in sample)
    shape = Shape(_EXPECTED, _header_columns, lambda cells: len(cells) > 1 or _is_rule(cells))
    if has_rules:
        shape = shape._replace(separators=",")
    table = open_table(location, shape, chain(sample, lines), warn)
    if table.header:
        yield from _links_under_header(table, table.header, warn)
        return
    _refuse_title(table)
    is_spaced_as_solr = table.separator == "," and any(", " in line for _, line in sample if line[:1] != "#")
    if _is_lexicon(table, is_spaced_as_solr):
        for line, cells in table.filled(table.rows):
            yield from _listed_links(table, line, cells)
    else:
        yield from _pair_links(table, is_spaced_as_solr)


def _role(name: str) -> str | None:
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, plain_name(name))), None)


def _header_columns(cells: list[str]) -> list[int]:
    """All of a header's columns. `left,right` is a pair of words, unless a column such as `weight` follows."""
    names = [plain_name(cell) for cell in cells if cell]
    roles = [_role(name) for name in names]
    has_weight = any(finite_number(cell) is not None for cell in cells[2:]) and "weight" not in roles[2:]
    if has_weight or set(names) <= {"left", "right", "first", "second"}:
        return []
    word_columns = [role for role in roles if role in _WORD_ROLES]
    is_header = "opposite" in roles[:2] or "word1" in names or len(word_columns) > 1
    return list(range(len(cells))) if is_header else []


def _is_rule(cells: list[str]) -> bool:
    return any("=>" in cell for cell in cells)


@lru_cache(1024)
def _weight(cell: str) -> float | None:
    """The number that a cell holds, or the sign that it names."""
    number = finite_number(cell)
    if number is not None:
        return number
    return next((sign for sign, names in _SIGNS.items() if re.fullmatch(names, cell.lower())), None)


class _Weights:
    """Reads the weights of one table, and refuses those that cannot be used or could mean two numbers."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._marks = decimal_marks(cell for _, cells in table.sample for cell in cells)

    def read(self, cell: str, line: int) -> float | None:
        weight = _weight(cell)
        if weight is not None and abs(weight) > _MAX_WEIGHT:
            raise self._table.fault(line, f"the weight {shown(cell)} is past the limit of {_MAX_WEIGHT:g}")
        if may_group_thousands(cell, self._marks):
            raise self._table.fault(line, f"{thousands_doubt(cell)}; write all weights with a decimal point only")
        return weight


def _links_under_header(table: Table, header: Row, warn: Warn) -> Iterator[Link]:
    names = header.cells
    roles = _header_roles(table, header, warn)
    first_word = next(roles.index(role) for role in _WORD_ROLES if role in roles)
    # A column with no name is an index if it stands before the words. After them, it must be empty.
    ignored = {first_word, *(n for n, role in enumerate(roles[:first_word]) if role == "unnamed")}
    used = [n for n, role in enumerate(roles) if n not in ignored and role != "unused"]
    is_plural = [name.lower().endswith(("nyms", "ites")) for name in names]
    weights = _Weights(table)
    for line, cells in table.data():
        factors = [1.0]
        partners: list[tuple[str, str]] = []  # each with its column's role
        for column in used:
            cell = cells[column] if column < len(cells) else ""
            role = roles[column]
            if not cell:
                continue
            if role in _WORD_ROLES:
                words = re.split(" *[,;|] *", cell) if is_plural[column] else [cell]
                partners += [(word, role) for word in words]
                continue
            factor = weights.read(cell, line)
            if factor is None or not (role == "weight" or (role == "sign" and abs(factor) == 1)):
                wanted = "a weight is a number, and a relation is synonym, antonym, 1 or -1"
                raise table.fault(line, f"the column {shown(names[column])} holds {shown(cell)}; {wanted}")
            factors.append(factor)
        if not partners or not cells[first_word]:
            raise table.fault(line, "expected two words, but a cell is empty")
        strength = min(_MAX_WEIGHT, abs(math.prod(factors)))
        for word, role in partners:
            is_opposite = role == "opposite" or min(factors) < 0
            yield cells[first_word], word, -strength if is_opposite else strength


def _header_roles(table: Table, header: Row, warn: Warn) -> list[str]:
    roles = []
    for name in header.cells:
        role = _role(name) if plain_name(name) else "unnamed"
        if role is None:
            advice = "name each column word1, word2, antonym, weight, relation or note"
            raise table.fault(header.line, f"the column {shown(name)} is not understood; {advice}")
        roles.append(role)
    filled = [name for name in header.cells if name]
    if len(filled) == 2 and re.fullmatch("(?i)(?!syno|anto|oppo)[a-z]+", filled[1]):
        warn(f"{table.name}, line {header.line}: {shown(' '.join(filled))} was taken as the header, not as a link")
    return roles


def _refuse_title(table: Table) -> None:
    rows = [cells for _, cells in table.filled(table.sample)]
    if rows and " " in "".join(rows[0]) and any(map(_header_columns, rows[1:3])):
        raise table.fault(table.sample[0].line, "this seems to be a title; leave an empty line below it")


def _is_lexicon(table: Table, is_spaced_as_solr: bool) -> bool:
    """Whether the rows of a table with no header are lists of words, rather than pairs that may have weights."""
    rows = [cells for _, cells in table.filled(table.sample)]
    if any(_is_rule(cells) or cells[0].endswith("\\") for cells in rows):  # Solr writes `\,` inside a word.
        return True
    long_rows = [cells for cells in rows if len(cells) > 2]
    if all(len(cells) == 3 for cells in long_rows):
        has_sure_weight = any(_is_surely_weight(cells[2], is_spaced_as_solr) for cells in long_rows)
        if has_sure_weight or not long_rows:
            return False
    if len(long_rows) == len(rows):
        # This is a regular table. A column of few values names relations, and a number may be an index too.
        if len(rows) > 3 and any(map(is_repeating, zip(*rows, strict=False))):
            return False
        weighted = [cells for cells in rows if any(map(_resembles_weight, cells))]
    else:
        weighted = [cells for cells in long_rows if _resembles_weight(cells[2])]
    return 2 * len(weighted) <= len(long_rows)


def _resembles_weight(cell: str) -> bool:
    return _weight(cell) is not None or _FIGURES.fullmatch(cell) is not None


def _is_surely_weight(cell: str, is_spaced_as_solr: bool) -> bool:
    """Whether a third cell is a weight that nobody would list as a synonym, as they would `12` or `opposite`."""
    number = finite_number(cell)
    if number is None:
        return cell.lower() in ("synonym", "antonym")
    return number < 0 or not (is_whole(cell) or is_spaced_as_solr)


def _pair_links(table: Table, is_spaced_as_solr: bool) -> Iterator[Link]:
    """The third column holds weights if every row has one, or if one of its cells can be nothing else."""
    sample = [cells for _, cells in table.filled(table.sample)]
    thirds = [cells[2] for cells in sample if len(cells) > 2]
    has_weights = all(len(cells) > 2 and _weight(cells[2]) is not None for cells in sample)
    has_weights = has_weights or any(_is_surely_weight(cell, is_spaced_as_solr) for cell in thirds)
    weights = _Weights(table)
    for line, cells in table.filled(table.rows):
        weight = weights.read(cells[2], line) if len(cells) == 3 else None
        is_pair = all(cells) and not _is_rule(cells)
        if is_pair and len(cells) == 2:
            yield cells[0], cells[1], 1.0
        elif is_pair and weight is not None:
            has_weights = has_weights or _is_surely_weight(cells[2], is_spaced_as_solr)
            if not has_weights and weight != 1:
                cause = f"{shown(cells[2])} could be a weight or a third word, since other lines have no weight"
                raise table.fault(line, f"{cause}; {_ADD_HEADER}, or give each pair of words a line of its own")
            yield cells[0], cells[1], weight
        elif thirds or (len(cells) == 1 and table.separator != "," and not _is_rule(cells)):
            raise _unexpected(table, line, cells)
        else:
            # The first lines were pairs, which a lexicon has too.
            yield from _listed_links(table, line, cells)


def _listed_links(table: Table, line: int, cells: list[str]) -> Iterator[Link]:
    """The links of a row that lists words: a word and its neighbours, or one of Solr's groups or rules."""
    if not all(cells[:2]):
        raise _unexpected(table, line, cells)
    if len(cells) == 3 and not _is_rule(cells) and (finite_number(cells[2]) or 0) < 0:
        raise table.fault(line, f"{shown(cells[2])} seems to be a weight, but other lines list words; {_ADD_HEADER}")
    if table.separator in "\t " and not _is_rule(cells):
        yield from ((cells[0], word, 1.0) for word in cells[1:] if word)
    elif not cells[0].startswith("#"):
        separator = " " if table.separator == " " else ","
        yield from _solr_links(table, line, separator.join(cells))


def _solr_links(table: Table, line: int, text: str) -> Iterator[Link]:
    """`a, b, c` links each two of its words, and `a, b => c` each on the left to each on the right."""
    sides = [_solr_words(side) for side in text.split("=>")]
    if len(sides) > 2 or not all(sides) or sum(map(len, sides)) > _MAX_GROUP:
        raise table.fault(line, f"expected at most {_MAX_GROUP:,} words between commas, with one => at most")
    pairs = product(*sides) if len(sides) == 2 else combinations(sides[0], 2)
    return ((first, second, 1.0) for first, second in pairs)


def _solr_words(text: str) -> list[str]:
    """The words between commas. A backslash makes the next character part of the word."""
    words = [word.strip() for word in re.findall(r"(?:\\.|[^,\\])+", text)]
    return [re.sub(r"\\(.)", r"\1", word) for word in words if word]


def _unexpected(table: Table, line: int, cells: list[str]) -> LlmeError:
    return table.fault(line, f"expected {_EXPECTED}, but found {', '.join(map(shown, cells[:8]))}")
