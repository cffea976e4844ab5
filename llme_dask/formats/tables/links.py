"""Reads links between words from a table, a lexicon, Solr's synonyms or a WordNet folder."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, combinations, islice, product, repeat

from llme_dask.errors import log
from llme_dask.formats.containers.lines import is_utf8, read_lines
from llme_dask.formats.containers.transport import errors_prefixed_by, is_folder
from llme_dask.formats.readers.columns import BOOKKEEPING, is_repeating
from llme_dask.formats.readers.fingerprints import fingerprint_of_file
from llme_dask.formats.rows import composed, shown
from llme_dask.formats.tables.reader import SAMPLED_LINES, Shape, Table, Warn, open_table, plain_name
from llme_dask.formats.tables.wordnet import Link, read_wordnet, wordnet_files

_MAX_GROUP = 1000
_NUMBER = re.compile(r"[-+]?(\d{1,9}([.,]\d*)?|[.,]\d+)([eE][-+]?0?\d)?")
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
_WORDS = ("word", "alike", "opposite")
_SIGNS = {1.0: rf"\+|{_ALIKE}", -1.0: f"-|{_OPPOSITE}"}
_EXPECTED = "two words and an optional weight (or put the columns under the headings word1, word2 and weight)"


def read_links(location: str, encoding: str = "utf-8", warn: Warn = log.warning) -> Iterator[Link]:
    """Stream (word, word, weight). A weight is 1 unless it is given, and negative for opposites."""
    links = read_wordnet(location) if is_folder(location) else _read_file(location, encoding, warn)
    return ((composed(first), composed(second), weight) for first, second, weight in links)


def links_fingerprint(location: str, encoding: str = "utf-8") -> str:
    files = wordnet_files(location) if is_folder(location) else [location]
    with errors_prefixed_by(location):
        return " ".join([*map(fingerprint_of_file, files), *([] if is_utf8(encoding) else [encoding])])


def _read_file(location: str, encoding: str, warn: Warn) -> Iterator[Link]:
    sample = list(islice(lines := read_lines(location, encoding, "--links-encoding"), SAMPLED_LINES))
    shape = Shape(_EXPECTED, _columns, lambda cells: len(cells) > 1 or "=>" in "".join(cells))
    has_rules = any("=>" in line and not re.search("^#|[\t;|]", line) for _, line in sample)
    table = open_table(location, shape._replace(separators=",") if has_rules else shape, chain(sample, lines), warn)
    yield from _under_header(table, *table.header, warn) if table.header else _without_header(table)


def _role(name: str) -> str | None:
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, plain_name(name))), None)


def _columns(cells: list[str]) -> list[int]:
    """All of a header's columns. `left,right` is a pair of words, unless a column such as `weight` follows."""
    names = [plain_name(cell) for cell in cells if cell]
    roles = list(map(_role, names))
    is_data = set(names) <= {"left", "right", "first", "second"} or any(map(_NUMBER.fullmatch, cells[2:]))
    is_header = "opposite" in roles[:2] or "word1" in names or sum(role in _WORDS for role in roles) > 1
    return list(range(len(cells))) if is_header and not is_data else []


@lru_cache(1024)
def _weight(cell: str) -> float | None:
    """The number that a cell holds, or the sign that it names."""
    if _NUMBER.fullmatch(cell):
        return float(cell.replace(",", "."))
    return next((sign for sign, names in _SIGNS.items() if re.fullmatch(names, cell.lower())), None)


def _under_header(table: Table, line: int, names: list[str], warn: Warn) -> Iterator[Link]:
    roles = [_role(name) if plain_name(name) else "unnamed" for name in names]
    if None in roles:
        cause = f"the column {shown(names[roles.index(None)])} is not understood"
        raise table.fault(line, f"{cause}; name each column word1, word2, antonym, weight, relation or note")
    head = next(roles.index(role) for role in _WORDS if role in roles)
    if len(filled := list(filter(None, names))) == 2 and re.fullmatch("(?i)(?!syno|anto|oppo)[a-z]+", filled[1]):
        warn(f"{table.name}, line {line}: {shown(' '.join(filled))} was taken as the header, not as a link")
    used = [n for n, role in enumerate(roles) if n != head and role != "unused" and (role != "unnamed" or n > head)]
    plural = [name.lower().endswith(("nyms", "ites")) for name in names]
    for number, cells in table.data():
        factors = [1.0]
        others = list[tuple[str, bool]]()
        for n in used:
            if n >= len(cells) or not (cell := cells[n]):
                continue
            if (role := roles[n]) in _WORDS:
                others += zip(re.split(" *[,;|] *", cell) if plural[n] else [cell], repeat(role == "opposite"))
            elif (given := _weight(cell)) is not None and (role == "weight" or (role == "sign" and abs(given) == 1)):
                factors.append(given)
            else:
                wanted = "a weight is a number, and a relation is synonym, antonym, 1 or -1"
                raise table.fault(number, f"the column {shown(names[n])} holds {shown(cell)}; {wanted}")
        if not others or not cells[head]:
            raise table.fault(number, "expected two words, but a cell is empty")
        for word, apart in others:
            yield cells[head], word, math.copysign(math.prod(factors), -1 if apart else min(factors))


def _without_header(table: Table) -> Iterator[Link]:
    """Rows of three or more cells are pairs with weights if most hold one, or if a column only names a few kinds."""
    rows = [cells for _, cells in table.filled(table.sample)]
    if rows and " " in "".join(rows[0]) and any(map(_columns, rows[1:3])):
        raise table.fault(table.sample[0].line, "this seems to be a title; leave an empty line below it")
    wide = [cells for cells in rows if len(cells) > 2]
    weighted = 2 * sum(any(_weight(cell) is not None for cell in cells) for cells in wide) > len(wide)
    weighted |= len(wide) == len(rows) > 3 and any(map(is_repeating, zip(*wide, strict=False)))
    is_lexicon = not weighted and bool(wide or table.shape.separators == ",")
    for line, cells in table.filled(table.rows):
        weight = _weight(cells[2]) if len(cells) == 3 else 1.0 if len(cells) == 2 else None
        if weight is not None and all(cells) and not is_lexicon and "=>" not in "".join(cells):
            yield cells[0], cells[1], weight
        elif weighted or not (is_lexicon or table.shape.fits(cells)) or not all(cells[:2]):
            raise table.fault(line, f"expected {_EXPECTED}, but found {', '.join(map(shown, cells[:8]))}")
        elif table.separator in "\t " and "=>" not in "".join(cells):
            first, *rest = cells if table.separator == "\t" else " ".join(cells).split()
            yield from ((first, word, 1.0) for word in rest if word)
        elif not cells[0].startswith("#"):
            yield from _solr_links(table, line, (" " if table.separator == " " else ",").join(cells))


def _solr_links(table: Table, line: int, text: str) -> Iterator[Link]:
    """`a, b, c` links each two of its words, and `a, b => c` each on the left to each on the right."""
    sides = [re.findall(r"(?:\\.|[^,\\])+", side) for side in text.split("=>")]
    sides = [[re.sub(r"\\(.)", r"\1", word.strip()) for word in side if word.strip()] for side in sides]
    if len(sides) > 2 or not all(sides) or sum(map(len, sides)) > _MAX_GROUP:
        raise table.fault(line, f"expected at most {_MAX_GROUP:,} words between commas, with one => at most")
    return ((first, second, 1.0) for first, second in (product(*sides) if sides[1:] else combinations(sides[0], 2)))
