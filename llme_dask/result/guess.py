"""Guesses a vector for a string that is not a word, as a weighted mean of the words that it resembles."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from math import log

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import process
from rapidfuzz.distance import OSA, Indel, Postfix, Prefix

from llme_dask.kernels.rows import unit_rows
from llme_dask.result.vocabulary import Vocabulary, fold

_LONGEST = 40  # a longer string is guessed from its parts alone
_MAX_EDITS = 3
_NEAR_SPELLINGS = 12
_ALIKE = 8  # words taken on each side of a string's place in sorted order
_REPEATS = re.compile(r"(.)\1+")

# A word's weight is the exponential of its features times these. benchmarks/guess.py fits them.
COEFFICIENTS = {
    "part": (2.9, 0.08, -0.46, 4.01, -13.38),
    "spelling": (12.8, -0.72, 4.07, 0.95, -20.96, 1.45, 0.75, 0.31, 3.03, -0.77, 0.84, 1.33),
    "start": (-3.68, 0.34, 1.16, -0.44, 5.82, 1.97, -0.39),
    "end": (-2.77, 0.36, 0.91, -0.59, 5.69, 1.36, -1.62),
    "inside": (0.7, -0.1, 0.1, 0.38, 6.55, -0.06, 0.66, 0.98),
}

Match = tuple[str, tuple[float, ...]]  # a folded word, and features of how it matches


class _Index:
    """The folded words in three orders: by spelling, by reversed spelling, and by length."""

    def __init__(self, common_first: Iterable[str]) -> None:
        words = [word for word in common_first if 0 < len(word) <= _LONGEST]
        column, listed = pa.array(words, pa.large_string()), np.array(words, object)
        self.by_start = listed[pc.sort_indices(column).to_numpy()].tolist()
        self.by_end = listed[pc.sort_indices(pc.utf8_reverse(column)).to_numpy()].tolist()
        lengths = pc.utf8_length(column).to_numpy()
        self.ranks = np.argsort(lengths, kind="stable")
        self.by_length, self.letters = listed[self.ranks], _letter_sets(words, lengths)[self.ranks]
        self.length_starts = np.searchsorted(lengths[self.ranks], np.arange(_LONGEST + 4))


class Guesser:
    """Safe to share between threads."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    @cached_property
    def _index(self) -> _Index:
        return _Index(self._vocabulary.row_of)

    def vector(self, string: str) -> np.ndarray:
        """A unit vector, or zeros if no word resembles the string."""
        rows, weights = self.weights(string)
        return unit_rows((weights @ self._vocabulary.take(rows))[None])[0]

    def weights(self, string: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a guess is made from, and weights that sum to one. A row may come more than once."""
        if (row := self._vocabulary.row_of.get(fold(string).strip())) is not None:
            return np.array([row]), np.ones(1, np.float32)
        found = self.features(string)
        if not found:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        scores = np.concatenate([features @ COEFFICIENTS[kind] for kind, (_, features) in found.items()])
        weights = np.exp(scores - scores.max(), dtype=np.float32)
        return np.concatenate([rows for rows, _ in found.values()]), weights / weights.sum()

    def features(self, string: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each kind of resemblance: the n rows that have it, and their (n, features) matrix.

        Every kind starts with a constant, the word's log rank, and whether it is capitalised as the string is.
        """
        vocabulary, folded, found = self._vocabulary, fold(string).strip(), {}
        kinds = {"part": self._parts(folded)}
        if 0 < len(folded) <= _LONGEST:
            kinds |= {"spelling": self._spellings(folded), "inside": self._inside(folded)}
            kinds |= {"start": self._same_start(folded), "end": self._same_end(folded)}
        capital = string[:1].isupper()
        for kind, matches in kinds.items():
            if pairs := [(vocabulary.row_of[word], own) for word, own in matches]:
                rows = np.array([row for row, _ in pairs])
                matrix = np.array([(1.0, 0, vocabulary.words[row][0].isupper() == capital, *own) for row, own in pairs])
                matrix[:, 1] = np.log(vocabulary.ranks[rows] + 100)
                found[kind] = rows, matrix
        return found

    def _parts(self, string: str) -> Iterator[Match]:
        for part in self._vocabulary.known_parts(string):
            yield part, (len(part) / len(string), len(part) == 1)

    def _spellings(self, string: str) -> Iterator[Match]:
        """Words a few edits away. Only those of nearly the same length and letters are compared."""
        size = len(string)
        start, stop = self._index.length_starts[[max(size - 2, 0), size + 3]]
        letters = _letter_sets([string], np.array([size]))
        places = start + np.flatnonzero(np.bitwise_count(self._index.letters[start:stop] ^ letters) <= 2 + (size > 9))
        limit = min(_MAX_EDITS, 1 + size // 4)
        edits = process.cdist(
            [string], self._index.by_length[places].tolist(), scorer=OSA.distance, score_cutoff=limit
        )[0]
        near = (edits <= limit) & (edits > 0)
        places, edits = places[near], edits[near]
        best = np.argsort(5 * edits + np.log1p(self._index.ranks[places]))[:_NEAR_SPELLINGS]
        single, anagram = _REPEATS.sub(r"\1", string), sorted(string)
        for word, count in zip(self._index.by_length[places[best]], edits[best].tolist(), strict=True):
            ends = (word[0] == string[0], word[-1] == string[-1], Prefix.similarity(word, string) / size)
            slips = (sorted(word) == anagram, Indel.distance(word, string), len(word) - size)
            yield (
                word,
                (count, count / size, *ends, *slips, word[0] == string[0] and _REPEATS.sub(r"\1", word) == single),
            )

    def _same_start(self, string: str) -> Iterator[Match]:
        place = bisect_left(self._index.by_start, string)
        for word in self._index.by_start[max(place - _ALIKE, 0) : place + _ALIKE]:
            if shared := Prefix.similarity(word, string):
                yield word, _overlap(shared, word, string)

    def _same_end(self, string: str) -> Iterator[Match]:
        place = bisect_left(self._index.by_end, string[::-1], key=lambda word: word[::-1])
        for word in self._index.by_end[max(place - _ALIKE, 0) : place + _ALIKE]:
            if shared := Postfix.similarity(word, string):
                yield word, _overlap(shared, word, string)

    def _inside(self, string: str) -> Iterator[Match]:
        """Character n-grams that are words themselves."""
        size, known = len(string), self._vocabulary.row_of
        for start in range(size - 2):
            for stop in range(start + 3, size + (start > 0)):
                if (word := string[start:stop]) in known:
                    rest = string[stop:] if start == 0 else string[:start] if stop == size else ""
                    completes = len(rest) > 2 and rest in known
                    yield word, (log(len(word)), len(word) / size, start == 0, stop == size, completes)


def _overlap(shared: int, word: str, string: str) -> tuple[float, ...]:
    return log(shared), shared / len(string), shared / len(word), shared == len(word)


def _letter_sets(words: list[str], lengths: np.ndarray) -> np.ndarray:
    """A 32-bit mask of the characters in each word. Characters 32 apart share a bit."""
    codes = np.frombuffer("".join(words).encode("utf-32-le", "surrogatepass"), "<u4")
    return np.bitwise_or.reduceat(np.uint32(1) << (codes % 32), np.cumsum(lengths) - lengths)
