"""Reads parallel texts, which are texts beside their translations. They are private, so no message quotes them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice

from llme_dask.config.languages import Dictionary
from llme_dask.errors import LlmeError, log
from llme_dask.formats.containers.lines import read_lines
from llme_dask.formats.containers.opening import content_suffix
from llme_dask.formats.tables.bilingual import bilingual_rows, bilingual_shape, language_columns, open_bilingual
from llme_dask.formats.tables.dictionaries import with_tabs_for_dividers
from llme_dask.formats.tables.html_text import visible_text
from llme_dask.formats.tables.reader import Warn
from llme_dask.formats.tables.texts import shortened
from llme_dask.formats.tables.tmx import read_units
from llme_dask.result.reader import Result
from llme_dask.result.vocabulary import Vocabulary

TextPair = tuple[str, str]
_EXPECTED = "a text and its translation"
_JUDGED_PAIRS = 1000
_COMMON_WORDS = 5000
_CLEARLY_MORE = 1.2


def read_parallel(table: Dictionary, encoding: str = "utf-8", warn: Warn = log.warning) -> Iterator[TextPair]:
    """Stream the pairs of a table or a TMX file, each with the text of the `source` language first.

    A pair whose two sides are the same was never translated, and is left out.
    """
    is_tmx = content_suffix(table.path) in (".tmx", ".xml")
    for pair in _tmx_pairs(table) if is_tmx else _table_pairs(table, encoding, warn):
        source_text, target_text = (shortened(visible_text(text)) for text in pair)
        if source_text and target_text and source_text != target_text:
            yield source_text, target_text


def read_oriented(
    table: Dictionary, first: Result, second: Result, encoding: str = "utf-8", warn: Warn = log.warning
) -> Iterator[TextPair]:
    """As `read_parallel`, but with the text in the language of `first` first, whichever column really holds it."""
    pairs = read_parallel(table, encoding, warn)
    if table.source != first.language:
        pairs = map(_swapped, pairs)
    judged = list(islice(pairs, _JUDGED_PAIRS))
    pairs = chain(judged, pairs)
    vocabularies = [result.guesser_of(result.common_rows[:_COMMON_WORDS]).vocabulary for result in (first, second)]
    if _common_tokens(judged, vocabularies[::-1]) > _CLEARLY_MORE * _common_tokens(judged, vocabularies):
        warn(f"{table.path} has {table.target} where {table.source} was expected, so its two sides are swapped")
        return map(_swapped, pairs)
    return pairs


def _swapped(pair: TextPair) -> TextPair:
    return pair[1], pair[0]


def _common_tokens(pairs: Sequence[TextPair], vocabularies: Sequence[Vocabulary]) -> int:
    """How many tokens of the two sides are in the vocabulary for their side."""
    count = 0
    for pair in pairs:
        for text, vocabulary in zip(pair, vocabularies, strict=True):
            count += len([token for token in vocabulary.tokenize(text) if token in vocabulary.row_of])
    return count


def _table_pairs(table: Dictionary, encoding: str, warn: Warn) -> Iterator[TextPair]:
    lines = with_tabs_for_dividers(read_lines(table.path, encoding, "--texts-encoding"))
    shape = bilingual_shape(table.source, table.target, _EXPECTED)._replace(separators="\t;|,", has_texts=True)
    opened = open_bilingual(table.path, shape, lines, warn=lambda message: None)  # it would quote a title
    for row in bilingual_rows(opened, table.source, table.target, warn):
        text, *translations = row.cells
        if len(translations) > 1 and opened.separator != "\t":
            cause = f"the row has more than two texts; a text that holds `{opened.separator}` needs quotes"
            raise opened.fault(row.line, cause)
        for translation in translations:
            yield text, translation


def _tmx_pairs(table: Dictionary) -> Iterator[TextPair]:
    @lru_cache(256)
    def places_in(languages: tuple[str, ...]) -> list[int]:
        return language_columns(list(languages), table.source, table.target)

    has_pairs = False
    for unit in read_units(table.path):
        places = places_in(tuple(unit))
        if places:
            has_pairs = True
            texts = list(unit.values())
            yield texts[places[0]], texts[places[1]]
    if not has_pairs:
        raise LlmeError(f"{table.path} has no translation unit with both {table.source} and {table.target}")
