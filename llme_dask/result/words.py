"""One language's words and vectors in a published version: lookups, guesses and nearest neighbours."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from llme_dask.kernels.rows import unit_rows
from llme_dask.result.frequency import estimate_ranks
from llme_dask.result.guess import Guesser
from llme_dask.result.parts import CheckedFile, StoredRows
from llme_dask.result.search import nearest
from llme_dask.result.vocabulary import Vocabulary
from llme_dask.store import Folder
from llme_dask.store.manifest import Manifest

_SCANS_BEFORE_INDEX = 8
_LONGEST_NORMALISED = 1000  # normalising a run of accents takes quadratic time

Word = str | int  # an integer id stands for its digits
Query = Word | np.ndarray
Neighbours = list[tuple[str, float]]


class Words:
    """The part of a `Result` that knows neither other languages nor texts."""

    def __init__(self, folder: Folder, manifest: Manifest, case_fallback: bool) -> None:
        self.folder = folder
        self.manifest = manifest
        self.language: str | None = manifest.get("language")
        self.dim: int = manifest["dim"]
        self._case_fallback = case_fallback
        self._table = StoredRows(folder, manifest)
        beside_parts = [name for name in manifest["files"] if name.partition(".")[0] not in manifest["parts"]]
        self._files = {name: CheckedFile(folder, manifest, name) for name in beside_parts}
        self._row_of: dict[str, int] = {}  # empty until `_index` is built
        self._scans = 0

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str | Integral) and (word in self._row_of or self._rows([word])[0] >= 0)

    def __getitem__(self, words: Word | Iterable[Word]) -> np.ndarray:
        """One word's vector, or a row for each of several. Raises `KeyError` for an unknown word."""
        if isinstance(words, str):
            row = self._row_of.get(words)
            if row is not None:
                return self._table.row(row)
        if isinstance(words, str | bytes) or not isinstance(words, Iterable):
            return self._table.row(self._known_rows([words])[0])
        return self._table.take(np.array(self._known_rows(words), np.int64))

    @cached_property
    def words(self) -> list[str]:
        """Every word, in row order."""
        return self._table.words()

    @cached_property
    def retired(self) -> np.ndarray:
        """For each row, whether no source has its word any longer."""
        stored = self.array("retired")
        if stored is not None:
            return stored
        changes = self.manifest.get("changes")
        if changes and changes["retired"]:  # format 1 marks them only by their empty lists of sources
            return self._table.source_counts() == 0
        return np.zeros(len(self), bool)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each row's place by frequency, from 0."""
        stored = self.array("ranks")
        if stored is not None:
            return stored
        if any(self.manifest["overlap"]["frequency_order"]):  # format 1 stores none
            return np.arange(len(self))
        return estimate_ranks(self.words, self.take, self._table.source_counts())

    @cached_property
    def common_rows(self) -> np.ndarray:
        """The rows that are not retired, commonest first."""
        rows = np.argsort(self.ranks)
        return rows[~self.retired[rows]]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The vectors of these rows."""
        return self._table.take(rows)

    def rows_of(self, words: Iterable[Word]) -> list[int]:
        """Each word's row, or -1."""
        return self._rows(words)

    def words_at(self, rows: np.ndarray) -> list[str]:
        return self._table.words_at(rows)

    def file(self, name: str) -> CheckedFile:
        """One of the version's files beside its parts. It is internal."""
        return self._files[name]

    def array(self, name: str) -> np.ndarray | None:
        """The version's `name`.npy, if it has one. It is internal."""
        file = self._files.get(f"{name}.npy")
        return None if file is None else file.array()

    def get(self, word: Word, default: Any = None) -> Any:
        """The word's vector, or `default` for an unknown word."""
        (row,) = self._rows([word])
        return default if row < 0 else self._table.row(row)

    def vector(self, string: Word) -> np.ndarray:
        """The stored vector if `string in self`, and otherwise a guess; zeros if no word resembles the string."""
        stored = self.get(string)
        return self.guesser.vector(as_word(string)) if stored is None else stored

    def resembling(self, string: Word, n: int = 5) -> list[tuple[str, float]]:
        """The `n` words that count most in `vector(string)`, each with its share of the whole."""
        (row,) = self._rows([string])
        if row >= 0:
            return [(self._table.words_at(np.array([row]))[0], 1.0)][:n]
        rows, weights = self.guesser.weights(as_word(string))
        rows, places = np.unique(rows, return_inverse=True)
        shares = np.bincount(places, weights)
        best = np.argsort(-shares, kind="stable")[:n]
        return list(zip(self._table.words_at(rows[best]), shares[best].tolist(), strict=True))

    def embed(self, tokens: Iterable[Word]) -> np.ndarray:
        """The mean vector of the known tokens, at unit length; zeros if none is known."""
        if isinstance(tokens, str):
            raise TypeError("embed takes a list of tokens, not one string; encode takes raw text")
        rows = np.array(self._rows(token for token in tokens if isinstance(token, str | Integral)), np.int64)
        total = self._table.take(rows[rows >= 0]).sum(axis=0)
        return total / (np.linalg.norm(total) or np.float32(1))

    def similarity(self, first: Query, second: Query) -> float:
        """The cosine of two words or vectors."""
        vectors, _ = self._queries([first, second])
        return float(vectors[0] @ vectors[1])

    def most_similar(
        self,
        word: Query | None = None,
        n: int = 10,
        *,
        positive: Word | Iterable[Query] = (),
        negative: Word | Iterable[Query] = (),
    ) -> Neighbours:
        """The `n` words nearest to the sum of `word` and `positive`, less `negative`, with their cosines.

        Each term is a word or a vector. The words given are left out, and a zero vector has no neighbours.
        """
        added = _terms(positive) + ([] if word is None else [word])
        subtracted = _terms(negative)
        if not added and not subtracted:
            raise TypeError("most_similar needs a word, a vector, or terms in positive= or negative=")
        vectors, rows = self._queries(added + subtracted)
        total = vectors[: len(added)].sum(axis=0) - vectors[len(added) :].sum(axis=0)
        return self._nearest(unit_rows(total[None]), [set(rows) - {-1}], n)[0]

    def neighbours(self, queries: Iterable[Query], n: int = 10) -> list[Neighbours]:
        """`most_similar` of each of many words or vectors, several times as fast as a loop."""
        if isinstance(queries, str):
            raise TypeError("neighbours takes a list of words or a matrix; most_similar takes one word")
        vectors, rows = self._queries(list(queries))
        return self._nearest(vectors, [{row} - {-1} for row in rows], n)

    def batches(self) -> Iterator[tuple[list[str], np.ndarray]]:
        """Stream all words and vectors, in row order."""
        return self._table.batches()

    @cached_property
    def guesser(self) -> Guesser:
        """What `vector` uses, which knows every word that is not retired. It is internal."""
        return Guesser(Vocabulary(self.words, self.take, self.ranks, self.common_rows, self.language))

    def guesser_of(self, rows: np.ndarray) -> Guesser:
        """A guesser that knows only these rows, which are commonest first, and needs little memory. It is internal."""
        words = np.empty(len(self), object)
        words[rows] = self.words_at(rows)
        return Guesser(Vocabulary(words.tolist(), self._table.take_and_release, self.ranks, rows, self.language))

    @cached_property
    def _retired_rows(self) -> np.ndarray:
        return np.flatnonzero(self.retired)

    @cached_property
    def _index(self) -> dict[str, int]:
        self._row_of = dict(zip(self.words, range(len(self)), strict=True))
        return self._row_of

    def _rows(self, given: Iterable[Any]) -> list[int]:
        """Each word's row, or -1."""
        words = list(map(as_word, given))
        self._scans += 1
        if self._scans > _SCANS_BEFORE_INDEX:
            row_of = self._index
        else:
            # A scan is far quicker than building the dictionary, for a program that asks only once or twice.
            row_of = self._table.find(spelling for word in words for spelling in self._spellings(word))
        rows = []
        for word in words:
            row = row_of.get(word)
            if row is None:
                row = next((row_of[spelling] for spelling in self._spellings(word) if spelling in row_of), -1)
            rows.append(row)
        return rows

    def _spellings(self, word: str) -> list[str]:
        """What is tried for a word, in order. A letter with an accent may be stored as one character or as two."""
        cases = [word, word.lower(), word.capitalize(), word.upper()] if self._case_fallback else [word]
        if word.isascii() or len(word) > _LONGEST_NORMALISED:
            return cases
        return [
            spelling
            for case in cases
            for spelling in (case, unicodedata.normalize("NFC", case), unicodedata.normalize("NFD", case))
        ]

    def _known_rows(self, given: Iterable[Any]) -> list[int]:
        words = list(given)
        rows = self._rows(words)
        if -1 not in rows:
            return rows
        word = words[rows.index(-1)]
        if isinstance(word, str):
            raise KeyError(word)
        raise KeyError(f"{word} is not an id in this result; for row {word}, give result.words[{word}]")

    def _queries(self, queries: list[Any]) -> tuple[np.ndarray, list[int]]:
        """Unit vectors for words or vectors, and each one's row, or -1 for a vector."""
        is_word = np.array([isinstance(query, str | Integral) for query in queries], bool)
        rows = np.full(len(queries), -1)
        vectors = np.empty((len(queries), self.dim))
        if is_word.any():
            rows[is_word] = self._known_rows(query for query, word in zip(queries, is_word, strict=True) if word)
            vectors[is_word] = self._table.take(rows[is_word])
        for place in np.flatnonzero(~is_word):
            vectors[place] = _as_vector(queries[place], self.dim)
        return unit_rows(vectors), rows.tolist()

    def _nearest(self, queries: np.ndarray, left_out: list[set[int]], n: int) -> list[Neighbours]:
        if not isinstance(n, Integral):
            raise TypeError(
                f"n is the number of neighbours, not {n!r:.40}; give further words as positive= or negative="
            )
        lists: list[Neighbours] = [[] for _ in queries]
        asked = np.flatnonzero(queries.any(axis=1) & (n > 0))
        spare = max(map(len, left_out), default=0)
        found = nearest(self._table, queries[asked], n + spare, self._retired_rows)
        for number, (rows, cosines) in zip(asked, found, strict=True):
            kept = [place for place, row in enumerate(rows.tolist()) if row not in left_out[number]][:n]
            lists[number] = list(zip(self._table.words_at(rows[kept]), cosines[kept].tolist(), strict=True))
        return lists


def as_word(word: object) -> str:
    if isinstance(word, str):
        return word
    if isinstance(word, Integral):
        return str(word)
    raise TypeError(f"a word is a string or an integer id, not {word!r:.40}")


def _as_vector(query: object, dim: int) -> np.ndarray:
    vector = np.asarray(query)
    if vector.dtype.kind not in "fiu" or not vector.ndim:
        advice = "for several words, see most_similar's positive= or neighbours"
        raise TypeError(f"a query is one word or one vector, not {query!r:.40}; {advice}")
    if vector.shape != (dim,):
        advice = "; neighbours takes a matrix" if vector.ndim == 2 else ""
        raise ValueError(f"a vector must have the shape ({dim},), not {vector.shape}{advice}")
    if not np.isfinite(vector).all():
        raise ValueError("a vector must not hold NaN or infinity")
    return vector


def _terms(terms: Any) -> list[Any]:
    """One word or vector as a list of one."""
    one_vector = isinstance(terms, np.ndarray) and terms.ndim == 1 and terms.dtype.kind == "f"
    return [terms] if one_vector or isinstance(terms, str | Integral) else list(terms)
