"""Finds the rows of the word pairs that a language's map is fitted to: a dictionary's, or those spelt alike."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from llme_dask.config.languages import Dictionary
from llme_dask.errors import LlmeError, TransientError
from llme_dask.formats.rows import shown
from llme_dask.formats.tables.dictionaries import Term, TermPair, read_dictionary
from llme_dask.formats.tables.dictionary_lookup import rows_of_terms
from llme_dask.formats.tables.links import links_fingerprint
from llme_dask.formats.tables.reader import Warn
from llme_dask.kernels.translation import rough_precision
from llme_dask.partitions.vectors import Vectors
from llme_dask.partitions.words import word_ranges
from llme_dask.stages.load.union import Union
from llme_dask.store import key_of

FEWEST_PAIRS = 50
PAIRS_AT_ONCE = 200_000
_SEARCHED_WORDS = 100_000  # of the first language, for spellings that the other has too
_TRIED_PAIRS = 2000  # in each order of a dictionary's columns
_UNPROVEN_PRECISION = 0.05  # what a pair is worth merely for being found
_CLEARLY_BETTER = 1.2
_PLENTY = 5000  # pairs, beside which those that are not found do not matter
_EXAMPLES = 5
Pair = tuple[int, int]  # a row of the language that is in the shared space already, and a row of the new one


class Space(NamedTuple):
    """A language's words and vectors."""

    language: str
    union: Union
    vectors: Vectors

    @property
    def key(self) -> str:
        return key_of(self.language, self.union.key, self.vectors.key)

    @property
    def is_ranked(self) -> bool:
        """Whether its common words come first."""
        return any(self.union.overlap["frequency_order"])

    @property
    def spellings(self) -> int:
        """How many of a word's spellings a dictionary means: two, if the order does not tell the commonest."""
        return 1 if self.is_ranked else 2

    def rows_of(self, terms: set[Term]) -> dict[Term, list[int]]:
        blocks = (self.union.words(span) for span in word_ranges(self.union.count).values())
        return rows_of_terms(terms, blocks, self.language, self.spellings)


class DictionaryTo(NamedTuple):
    """A dictionary between the new language and a `known` one, which is in the shared space already."""

    known: Space
    given: Dictionary
    encoding: str
    fingerprint: str

    @property
    def key(self) -> str:
        return key_of(self.known.key, self.fingerprint, self.given.source)


@dataclass
class Reading:
    """What is found of a dictionary when its columns are taken in one order."""

    known: Space
    new: Space
    known_first: bool
    pairs: list[Pair] = field(default_factory=list)
    listed: int = 0
    missing: int = 0  # listed pairs with a word that its language lacks
    examples: list[str] = field(default_factory=list)  # of such words

    def add(self, listed: Sequence[TermPair]) -> None:
        if not self.known_first:
            listed = [(second, first) for first, second in listed]
        known_rows = self.known.rows_of({term for term, _ in listed})
        new_rows = self.new.rows_of({term for _, term in listed})
        self.listed += len(listed)
        for known_term, new_term in listed:
            if known_term not in known_rows:
                self._add_missing(known_term, self.known)
            elif new_term not in new_rows:
                self._add_missing(new_term, self.new)
            else:
                self.pairs += product(known_rows[known_term], new_rows[new_term])

    def _add_missing(self, term: Term, space: Space) -> None:
        self.missing += 1
        if len(self.examples) < _EXAMPLES:
            example = f"{shown(term.written)} in {space.language}"
            if example not in self.examples:
                self.examples.append(example)

    def merit(self) -> float:
        """About how many of the pairs are real translations.

        Large tables quote many of each other's words, so pairs are found in the wrong order too, but they fit no map.
        """
        _, known_rows, new_rows = commonest([(self.known, self.pairs)], self.new, _TRIED_PAIRS).T
        precision = 0.0
        if len(known_rows) >= FEWEST_PAIRS:
            precision = rough_precision(self.new.vectors.take(new_rows), self.known.vectors.take(known_rows))
        return (self.listed - self.missing) * (precision + _UNPROVEN_PRECISION)


def read_pairs(dictionary: DictionaryTo, new: Space, warn: Warn) -> Reading:
    """The dictionary's pairs that both languages have, in whichever order of its columns gives real translations."""
    given = dictionary.given
    known_first = given.source == dictionary.known.language
    reading = Reading(dictionary.known, new, known_first)
    swapped = Reading(dictionary.known, new, not known_first)
    listed = read_dictionary(given, dictionary.encoding, warn)
    while batch := list(islice(listed, PAIRS_AT_ONCE)):
        reading.add(batch)
        swapped.add(batch)
    if links_fingerprint(given.path, dictionary.encoding) != dictionary.fingerprint:
        raise TransientError(f"{given.path} changed while it was being read; run again")
    if swapped.merit() > _CLEARLY_BETTER * reading.merit():
        reading = swapped
        warn(f"{given.path} has {given.target} first and {given.source} second, and is read in that order")
    _check_missing(reading, given.path, warn)
    return reading


def _check_missing(reading: Reading, path: str, warn: Warn) -> None:
    """Most pairs are missing when a file is misread, but also when a dictionary is far larger than the sources."""
    found = reading.listed - reading.missing
    if found >= reading.missing:
        return
    message = (
        f"{path}: {reading.missing:,} of its {reading.listed:,} pairs have a word that the sources lack, "
        f"such as {', '.join(reading.examples)}"
    )
    if found < min(_PLENTY, reading.known.union.count / 2, reading.new.union.count / 2):
        raise LlmeError(
            f"{message}; check that the dictionary is for these languages and spells words as the sources do, "
            "or remove those pairs"
        )
    warn(message)


def same_spellings(first: Space, new: Space) -> list[Pair]:
    """The first language's common words that the new one has too."""
    common_words = first.union.words(slice(0, _SEARCHED_WORDS)).combine_chunks()
    pairs: list[Pair] = []
    for span in word_ranges(new.union.count).values():
        rows = pc.index_in(new.union.words(span), common_words).fill_null(-1).to_numpy()
        places = np.flatnonzero(rows >= 0)
        pairs += zip(rows[places].tolist(), (span.start + places).tolist(), strict=True)
    return pairs


def commonest(found: Iterable[tuple[Space, Sequence[Pair]]], new: Space, count: int) -> np.ndarray:
    """Up to `count` distinct rows of (number in `found`, known row, new row), ordered by their rarer word.

    Where there are more, each word's commonest translation goes first. A large dictionary gives its common words dozens
    of loose translations, which would otherwise take all the places.
    """
    spellings = new.spellings
    rarity: dict[tuple[int, int, int], int] = {}
    for number, (known, pairs) in enumerate(found):
        spellings = max(spellings, known.spellings)
        known_is_ranked = known.is_ranked
        new_is_ranked = new.is_ranked
        for known_row, new_row in pairs:
            known_rank = known_row if known_is_ranked else 0
            new_rank = new_row if new_is_ranked else 0
            rarity[number, known_row, new_row] = max(known_rank, new_rank)
    ordered = sorted(rarity, key=rarity.__getitem__)
    if len(ordered) > count:
        ordered = _repeats_last(ordered, spellings)
    return np.array(ordered[:count], np.int64).reshape(-1, 3)


def _repeats_last(ordered: list[tuple[int, int, int]], allowed: int) -> list[tuple[int, int, int]]:
    """Move a pair to the end if either of its words is in `allowed` earlier pairs."""
    known_uses = Counter[tuple[int, int]]()
    new_uses = Counter[int]()
    firsts = []
    repeats = []
    for number, known_row, new_row in ordered:
        if known_uses[number, known_row] < allowed and new_uses[new_row] < allowed:
            known_uses[number, known_row] += 1
            new_uses[new_row] += 1
            firsts.append((number, known_row, new_row))
        else:
            repeats.append((number, known_row, new_row))
    return firsts + repeats
