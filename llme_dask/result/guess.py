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
from llme_dask.result.spelling import without_loose_marks
from llme_dask.result.vocabulary import Vocabulary, is_word_character, spelt_out

_LONGEST = 40  # a longer string is guessed from its parts alone
_MAX_EDITS = 3
_NEAR_SPELLINGS = 12
_COMMON_WORDS = 60_000
_COMPARED = 32  # words on each side of a string's place in sorted order whose edits are counted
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
    """Finds the folded words that look like a string."""

    def __init__(self, common_first: Iterable[str]) -> None:
        words = [word for word in common_first if 0 < len(word) <= _LONGEST]
        column = pa.array(words, pa.large_string())
        listed = np.array(words, object)
        self._by_start = listed[pc.sort_indices(column).to_numpy()].tolist()
        self._by_end = listed[pc.sort_indices(pc.utf8_reverse(column)).to_numpy()].tolist()
        common = sorted(words[:_COMMON_WORDS], key=len)
        lengths = np.array(list(map(len, common)), np.int64)
        self._by_length = np.array(common, object)
        self._letters = _letter_sets(common, lengths)
        self._length_starts = np.searchsorted(lengths, np.arange(_LONGEST + 4))

    def same_start(self, string: str, count: int) -> list[str]:
        """The `count` words on each side of the string, in sorted order."""
        place = bisect_left(self._by_start, string)
        return self._by_start[max(place - count, 0) : place + count]

    def same_end(self, string: str, count: int) -> list[str]:
        place = bisect_left(self._by_end, string[::-1], key=lambda word: word[::-1])
        return self._by_end[max(place - count, 0) : place + count]

    def same_letters(self, string: str) -> list[str]:
        """The common words of nearly the same length and letters."""
        size = len(string)
        span = slice(self._length_starts[max(size - 2, 0)], self._length_starts[size + 3])
        differing = np.bitwise_count(self._letters[span] ^ _letter_sets([string], np.array([size])))
        most_differing = 3 if size > 9 else 2
        return self._by_length[span][np.flatnonzero(differing <= most_differing)].tolist()


class Guesser:
    """Safe to share between threads."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    @cached_property
    def _index(self) -> _Index:
        return _Index(self.vocabulary.row_of)

    def vector(self, string: str) -> np.ndarray:
        """A unit vector, or zeros if no word resembles the string."""
        rows, weights = self.weights(string)
        return unit_rows((weights @ self.vocabulary.take(rows))[None])[0]

    def weights(self, string: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a guess is made from, and weights that sum to one. A row may come more than once."""
        word = self.vocabulary.find(self.vocabulary.fold(string).strip())
        if word is not None:
            return np.array([self.vocabulary.row_of[word]]), np.ones(1, np.float32)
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
        vocabulary = self.vocabulary
        folded = without_loose_marks(vocabulary.fold(string)).strip()
        found = {}
        kinds = {"part": self._parts(folded)}
        if _is_wordlike(folded) and len(folded) <= _LONGEST and spelt_out(folded) == folded:
            kinds["spelling"] = self._spellings(folded)
            kinds["inside"] = self._inside(folded)
            kinds["start"] = self._same_start(folded)
            kinds["end"] = self._same_end(folded)
        is_capitalised = string[:1].isupper()
        for kind, matches in kinds.items():
            rows = []
            features = []
            for word, match_features in matches:
                row = vocabulary.row_of[word]
                same_case = vocabulary.words[row][0].isupper() == is_capitalised
                rows.append(row)
                features.append((1.0, 0.0, same_case, *match_features))
            if rows:
                matrix = np.array(features)
                matrix[:, 1] = np.log(vocabulary.ranks[rows] + 100)
                found[kind] = np.array(rows), matrix
        return found

    def _parts(self, string: str) -> Iterator[Match]:
        vocabulary = self.vocabulary
        for chunk in spelt_out(string).split():
            if chunk in vocabulary.row_of:
                parts = vocabulary.known_parts(chunk) or [chunk]
            elif _is_wordlike(chunk) or vocabulary.find(chunk):
                words = [word for each in chunk.split("_") for word in vocabulary.split_words(each)]
                parts = list(filter(None, map(vocabulary.find, words)))
            else:
                continue
            for part in parts:
                if is_word_character(part[0]):
                    yield part, (len(part) / len(string), len(part) == 1)

    def _spellings(self, string: str) -> Iterator[Match]:
        """Words a few edits away. A rare word is found only by its start or end, one of which a slip leaves whole."""
        index = self._index
        vocabulary = self.vocabulary
        size = len(string)
        words = index.same_letters(string) + index.same_start(string, _COMPARED) + index.same_end(string, _COMPARED)
        limit = min(_MAX_EDITS, 1 + size // 4)
        near = process.extract(string, words, scorer=OSA.distance, score_cutoff=limit, limit=None)
        edits = {word: count for word, count, _ in near if count}
        best = sorted(edits, key=lambda word: 5 * edits[word] + log(1 + vocabulary.ranks[vocabulary.row_of[word]]))
        without_repeats = _REPEATS.sub(r"\1", string)
        anagram = sorted(string)
        for word in best[:_NEAR_SPELLINGS]:
            count = edits[word]
            ends = (word[0] == string[0], word[-1] == string[-1], Prefix.similarity(word, string) / size)
            slips = (sorted(word) == anagram, Indel.distance(word, string), len(word) - size)
            only_repeats_differ = word[0] == string[0] and _REPEATS.sub(r"\1", word) == without_repeats
            yield word, (count, count / size, *ends, *slips, only_repeats_differ)

    def _same_start(self, string: str) -> Iterator[Match]:
        for word in self._index.same_start(string, _ALIKE):
            shared = Prefix.similarity(word, string)
            if shared:
                yield word, _overlap(shared, word, string)

    def _same_end(self, string: str) -> Iterator[Match]:
        for word in self._index.same_end(string, _ALIKE):
            shared = Postfix.similarity(word, string)
            if shared:
                yield word, _overlap(shared, word, string)

    def _inside(self, string: str) -> Iterator[Match]:
        """Character n-grams that are words themselves."""
        size = len(string)
        known = self.vocabulary.row_of
        for start in range(size - 2):
            last_stop = size if start > 0 else size - 1  # not the whole string
            for stop in range(start + 3, last_stop + 1):
                word = string[start:stop]
                if word not in known:
                    continue
                is_prefix = start == 0
                is_suffix = stop == size
                rest = string[:start] + string[stop:]
                rest_is_a_word = (is_prefix or is_suffix) and len(rest) > 2 and rest in known
                yield word, (log(len(word)), len(word) / size, is_prefix, is_suffix, rest_is_a_word)


def _is_wordlike(string: str) -> bool:
    """A number, a code, a sign or one letter says nothing of its meaning, whatever it is spelt like."""
    return sum(map(str.isalpha, string)) > 1 and not any(map(str.isdigit, string))


def _overlap(shared: int, word: str, string: str) -> tuple[float, ...]:
    return log(shared), shared / len(string), shared / len(word), shared == len(word)


def _letter_sets(words: list[str], lengths: np.ndarray) -> np.ndarray:
    """A 32-bit mask of the characters in each word. Characters 32 apart share a bit."""
    codes = np.frombuffer("".join(words).encode("utf-32-le", "surrogatepass"), "<u4")
    return np.bitwise_or.reduceat(np.uint32(1) << (codes % 32), np.cumsum(lengths) - lengths)
