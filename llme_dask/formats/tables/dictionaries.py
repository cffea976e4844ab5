"""Reads a dictionary as pairs of a word and its translation, without the notes and the stray pairs around them."""

import html
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, product
from typing import NamedTuple, Self, TypeVar

import numpy as np

from llme_dask.config.languages import Dictionary
from llme_dask.errors import LlmeError, log
from llme_dask.formats.containers.lines import Line, read_lines
from llme_dask.formats.rows import composed
from llme_dask.formats.tables.bilingual import BilingualRow, bilingual_rows, bilingual_shape, open_bilingual
from llme_dask.formats.tables.reader import SAMPLED_LINES, Warn

MAX_PAIRS = 2_000_000
_EXPECTED = "a word and its translation"
# Marks that people and programs put between a word and its translation, in place of a table's separator.
_DIVIDERS = [re.compile(mark) for mark in (r"\|\|\|", "::", "<?[=-]+>", "[→↔]", "=", r"\s[-\u2013\u2014@]\s", r":\s")]
# A note in any kind of brackets, or a pronunciation between slashes.
_NOTE = re.compile(r"\{[^{}]*\}|\[[^\[\]]*\]|\([^()]*\)|<[^<>]*>|\uff08[^\uff08\uff09]*\uff09|\s/[^\s/][^/]{0,60}/")
_NESTED_NOTES = 3
# A comma inside a number, and a slash beside a letter or two as in `km/h` or `Lehrer/in`, are part of a word.
_BETWEEN_ALTERNATIVES = re.compile(r"[;|\uff1b\uff0c\u3001\u060c]|,(?!\d)|\s/\s|(?<=\w{3})/(?=\w{3})")
_TOKEN = re.compile(r"\w{1,2}['\u2019](?=\w{2})|\S+")  # an elided article, as in `l'eau`, is a token of its own
_PARTICLE_SHARE = 0.02
_FEWEST_PARTICLES = 5
_LONGEST_PARTICLE = 4
_OPPOSITE = re.compile("(antonym|opposite|contrary)s?", re.IGNORECASE)
_SHARE_OF_BEST = 0.5
_SHARE_OF_GOOD = 0.01
_Item = TypeVar("_Item")


class Term(NamedTuple):
    """One side of a pair. It is looked up as it is `written`, and then as its `headword`: `to run`, and then `run`."""

    written: str
    headword: str


TermPair = tuple[Term, Term]


def read_dictionary(dictionary: Dictionary, encoding: str = "utf-8", warn: Warn = log.warning) -> Iterator[TermPair]:
    """Stream the pairs, each with the word of the dictionary's `source` language first.

    The file is read twice, since it takes all rows to tell which words are particles and which weights are low.
    """
    survey = _Survey.of(_limited(_rows(dictionary, encoding, warn), dictionary.path))
    rows = filter(survey.is_translation, _rows(dictionary, encoding, warn=lambda message: None))
    pairs = chain.from_iterable(_pairs_of(row.cells, survey.particles) for row in rows)
    return _limited(pairs, dictionary.path)


def _limited(items: Iterable[_Item], path: str) -> Iterator[_Item]:
    for count, item in enumerate(items, 1):
        if count > MAX_PAIRS:
            raise LlmeError(f"{path} has more than {MAX_PAIRS:,} pairs; keep those of the commonest words")
        yield item


def _rows(dictionary: Dictionary, encoding: str, warn: Warn) -> Iterator[BilingualRow]:
    lines = with_tabs_for_dividers(read_lines(dictionary.path, encoding, "--links-encoding"))
    shape = bilingual_shape(dictionary.source, dictionary.target, _EXPECTED)
    table = open_bilingual(dictionary.path, shape, lines, warn)
    return bilingual_rows(table, dictionary.source, dictionary.target, warn)


def with_tabs_for_dividers(lines: Iterator[Line]) -> Iterator[Line]:
    """Turn a list such as `house = Haus` or `Haus :: house` into a table."""
    sample = list(islice(lines, SAMPLED_LINES))
    texts = [text for _, text in sample if text.strip() and not text.startswith("#")]
    for divider in _DIVIDERS:
        divided = [text for text in texts if "\t" not in text and divider.search(text)]
        if len(divided) > 0.8 * len(texts):
            return ((number, divider.sub("\t", text)) for number, text in chain(sample, lines))
    return chain(sample, lines)


@dataclass(frozen=True)
class _Survey:
    """What is known of a dictionary once all of its rows have been seen."""

    particles: frozenset[str]  # words that many entries have beside their headword, such as `to`, `der` and `f.`
    best_weights: tuple[dict[str, float], dict[str, float]]  # of each cell in the first column, and in the second
    are_logarithms: bool
    least_weight: float

    @classmethod
    def of(cls, rows: Iterable[BilingualRow]) -> Self:
        edge_words = Counter[str]()
        best_weights: tuple[dict[str, float], dict[str, float]] = ({}, {})
        row_count = 0
        for row in rows:
            row_count += 1
            edge_words.update(_edge_words(row.cells))
            if row.weight is not None:
                for best, cell in zip(best_weights, row.cells, strict=False):
                    best[cell] = max(row.weight, best.get(cell, -math.inf))
        often = max(_FEWEST_PARTICLES, _PARTICLE_SHARE * row_count)
        particles = frozenset(["to", *(word for word, count in edge_words.items() if count >= often)])
        weights = np.array(list(best_weights[0].values()) or [1.0])
        are_logarithms = bool(weights.max() <= 0 and weights.min() < 0)
        good_weight = np.quantile(np.exp(weights) if are_logarithms else weights, 0.9)
        return cls(particles, best_weights, are_logarithms, _SHARE_OF_GOOD * float(good_weight))

    def is_translation(self, row: BilingualRow) -> bool:
        """A weighted pair must be among the likeliest of both its words, and not tiny beside the file's good pairs.

        An aligner pairs each word with every word that it was ever seen near, and mostly with the commonest ones.
        """
        if any(map(_OPPOSITE.fullmatch, row.labels)):
            return False
        if row.weight is None:
            return True
        weight = self._linear(row.weight)
        best = max(own.get(cell, row.weight) for own, cell in zip(self.best_weights, row.cells, strict=False))
        return weight > 0 and weight >= max(self.least_weight, _SHARE_OF_BEST * self._linear(best))

    def _linear(self, weight: float) -> float:
        return math.exp(weight) if self.are_logarithms else weight


def _without_notes(cell: str) -> str:
    for _ in range(_NESTED_NOTES):
        cell, removed = _NOTE.subn("", cell)
        if not removed:
            break
    return html.unescape(cell).strip()  # lists that come from web pages keep `&nbsp;` and the like


def _alternatives(cell: str) -> list[str]:
    """`Haus; Gebäude` gives both words. A cell of punctuation alone is a word."""
    parts = [" ".join(part.split()) for part in _BETWEEN_ALTERNATIVES.split(cell)]
    return [part for part in parts if part] or [cell]


def _edge_words(cells: list[str]) -> set[str]:
    """The short words at the ends of a row's phrases and lists, which is where a particle would stand."""
    words = {cell.lower() for cell in cells} if len(cells) > 2 else set()
    for cell in cells:
        if not cell.isalpha():
            tokens = _TOKEN.findall(" ".join(_alternatives(_without_notes(cell))).lower())
            if len(tokens) > 1:
                words.update([tokens[0], tokens[-1]])
    return {word for word in words if len(word) <= _LONGEST_PARTICLE or word.endswith(".")}


def _pairs_of(cells: list[str], particles: frozenset[str]) -> Iterator[TermPair]:
    cells = [composed(cell if cell.isalpha() else _without_notes(cell)) for cell in cells]
    if len(cells) > 2:  # Where spaces are the separator, notes and particles are cells of their own.
        cells = _without_particles([cell for cell in cells if cell], particles, keep=2)
    if len(cells) < 2 or not all(cells):
        return
    sources = cells[0].split(" | ")
    targets = "; ".join(cells[1:]).split(" | ")
    if len(sources) != len(targets):  # Otherwise they run in parallel, as in `Haus | Häuser :: house | houses`.
        sources = ["; ".join(sources)]
        targets = ["; ".join(targets)]
    for source, target in zip(sources, targets, strict=True):
        yield from product(_terms(source, particles), _terms(target, particles))


def _without_particles(words: list[str], particles: frozenset[str], keep: int) -> list[str]:
    """All the words, if fewer than `keep` would be left."""
    left = [word for word in words if word.lower() not in particles]
    return left if len(left) >= keep else words


def _terms(cell: str, particles: frozenset[str]) -> list[Term]:
    if cell.isalpha():
        return [Term(cell, cell)]
    terms = []
    for written in _without_particles(_alternatives(cell), particles, keep=1):
        tokens = _without_particles(_TOKEN.findall(written.removeprefix("to ")), particles, keep=1)
        terms.append(Term(written, tokens[0] if len(tokens) == 1 else written))
    return terms
