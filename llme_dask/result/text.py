"""Texts as vectors: the weighted sum of their tokens' whitened rows. docs/text.md gives the method."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.kernels.rows import unit_rows
from llme_dask.result.frequency import estimate_ranks, is_ranked, zipf_probabilities
from llme_dask.result.guess import Guesser
from llme_dask.result.vocabulary import Vocabulary, is_token

_RARITY = 1e-4  # a word's weight falls once its probability nears this
_NUMBER_WEIGHT = 2  # numbers lie close together, so they need more weight to tell texts apart
_GUESS_WEIGHT = 0.7
_FITTED_WORDS = 50_000
_BATCH_TEXTS = 16_384
_SUMMED_TEXTS = 256  # their sums stay in the processor's cache
_CACHED_VALUES, _CACHED_LENGTH = 2**24, 64
_DIGIT = re.compile(r"\d")


class TextEncoder:
    """Safe to share between threads."""

    def __init__(self, vocabulary: Vocabulary, guesser: Guesser) -> None:
        self.vocabulary, self._guesser = vocabulary, guesser
        vectors, ranks = self._merged_spellings(list(islice(self.tokens(), _FITTED_WORDS)))
        self._centre, self._axes = whitening(vectors, np.sqrt(zipf_probabilities(ranks)) * _rarities(ranks))
        self.dim = len(self._centre)
        self._cache: dict[str, np.ndarray] = {}

    @classmethod
    def from_table(cls, words: Sequence[str], vectors: np.ndarray) -> "TextEncoder":
        """The encoder of any (len(words), dim) table, whether or not its common words come first."""
        ranks = np.arange(len(words)) if is_ranked(words) else estimate_ranks(words, vectors.__getitem__)
        vocabulary = Vocabulary(words, vectors.__getitem__, ranks)
        return cls(vocabulary, Guesser(vocabulary))

    def tokens(self) -> Iterator[str]:
        """Every known token that a text can have, commonest first."""
        return filter(is_token, self.vocabulary.row_of)

    def token_vectors(self, tokens: Sequence[str]) -> np.ndarray:
        """What each known token adds to a text, (len(tokens), dim).

        A compound is half itself and half its parts, so that `top-up` is near to `top up`.
        """
        parts = list(map(self.vocabulary.known_parts, tokens))
        used = [*tokens, *chain.from_iterable(parts)]
        vectors, ranks = self._merged_spellings(used)
        vectors, start = self._whitened(vectors) * _weights(used, ranks)[:, None], len(tokens)
        for place, each in enumerate(parts):
            if each:
                vectors[place] = (vectors[place] + vectors[start : start + len(each)].sum(axis=0)) / 2
                start += len(each)
        return vectors[: len(tokens)]

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        """A float32 unit row for each text, or zeros for a text with nothing known in it."""
        remaining, blocks = iter(texts), [np.empty((0, self.dim), np.float32)]
        while batch := list(islice(remaining, _BATCH_TEXTS)):
            # Texts repeat their words, so only the distinct stretches between spaces are tokenised.
            split = pc.utf8_split_whitespace(_text_column(batch))
            chunks = split.values.dictionary_encode()
            table = self._chunk_vectors(chunks.dictionary.to_pylist())
            blocks.append(unit_sums(table, chunks.indices.to_numpy(), split.offsets.to_numpy()))
        return blocks[1] if len(blocks) == 2 else np.concatenate(blocks)

    def encode_one(self, text: str) -> np.ndarray:
        """As `encode([text])[0]`, without the fixed cost of a batch."""
        return unit_rows(self._chunk_vectors(_whole_characters(text).split()).sum(axis=0, keepdims=True))[0]

    def _merged_spellings(self, tokens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """A unit vector for each token, from `paris` and `Paris` alike, and the rank of its commonest spelling."""
        spellings = list(map(self.vocabulary.spellings, tokens))
        rows, starts = np.fromiter(chain.from_iterable(spellings), np.int64), np.cumsum([0, *map(len, spellings)])
        ranks = self.vocabulary.ranks[rows]
        vectors = unit_rows(self.vocabulary.take(rows))
        vectors *= np.sqrt(zipf_probabilities(ranks), dtype=np.float32)[:, None]
        return unit_sums(vectors, np.arange(len(rows)), starts), ranks[starts[:-1]]

    def _whitened(self, vectors: np.ndarray) -> np.ndarray:
        """An unusual word comes out longer. The root of that length is kept, as a further weight."""
        rows = (vectors - self._centre) @ self._axes * vectors.any(axis=1, keepdims=True)
        return rows / np.maximum(np.vecdot(rows, rows) / self.dim, 1e-30)[:, None] ** 0.25 / self.dim**0.5

    def _chunk_vectors(self, chunks: list[str]) -> np.ndarray:
        """The sum of the tokens of each stretch of text, (len(chunks), dim)."""
        if len(self._cache) * self.dim > _CACHED_VALUES:
            self._cache = {}  # a new one, since another thread may be reading the old
        zero, vectors = np.zeros(self.dim, np.float32), list(map(self._cache.get, chunks))
        if new := {place: self.vocabulary.tokenize(chunks[place]) for place, v in enumerate(vectors) if v is None}:
            vector_of = self._vectors_of(list(dict.fromkeys(chain.from_iterable(new.values()))))
            for place, tokens in new.items():
                vectors[place] = vector = sum(map(vector_of.__getitem__, tokens), zero)
                if len(chunks[place]) <= _CACHED_LENGTH:
                    self._cache[chunks[place]] = vector
        return np.array(vectors, np.float32).reshape(-1, self.dim)

    def _vectors_of(self, tokens: list[str]) -> dict[str, np.ndarray]:
        known = [token for token in tokens if token in self.vocabulary.row_of]
        vector_of = dict(zip(known, self.token_vectors(known), strict=True))
        if unknown := [token for token in tokens if token not in vector_of]:
            guesses, ranks = np.empty((len(unknown), self.dim), np.float32), np.empty(len(unknown))
            for place, token in enumerate(unknown):
                rows, shares = self._guesser.weights(token)
                guesses[place] = shares @ self.vocabulary.take(rows)
                ranks[place] = np.expm1(shares @ np.log1p(self.vocabulary.ranks[rows]))
            guesses = self._whitened(unit_rows(guesses)) * _GUESS_WEIGHT * _weights(unknown, ranks)[:, None]
            vector_of |= zip(unknown, guesses, strict=True)
        return vector_of


def _rarities(ranks: np.ndarray) -> np.ndarray:
    return np.sqrt(_RARITY / (_RARITY + zipf_probabilities(ranks)), dtype=np.float32)


def _weights(tokens: Sequence[str], ranks: np.ndarray) -> np.ndarray:
    return _rarities(ranks) * np.array([_NUMBER_WEIGHT if _DIGIT.search(token) else 1 for token in tokens], np.float32)


def whitening(vectors: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and (dim, dim) matrix that give (n, dim) rows, weighted by `shares`, an even spread about zero.

    The fewer the rows, the less is changed, so that a tiny table keeps its shape.
    """
    count, dim = vectors.shape
    shares = (shares / (shares.sum() or 1)).astype(np.float32)
    centre = shares @ vectors * np.float32(count / (count + dim))
    scaled = (vectors - centre) * np.sqrt(shares)[:, None]
    variances, axes = np.linalg.eigh((scaled.T @ scaled).astype(np.float64))
    floor = max(variances.mean(), 1e-6) * max(0.01, dim / max(count, 1))
    # Turning back by the same axes leaves no choice of sign, so every machine finds the same matrix.
    return centre, ((axes / np.sqrt(variances + floor)) @ axes.T).astype(np.float32)


def unit_sums(table: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each i, the sum of `table[rows[starts[i]:starts[i + 1]]]` at unit length."""
    lengths = np.diff(starts)
    longest_first, out = np.argsort(-lengths, kind="stable"), np.empty((len(lengths), table.shape[1]), np.float32)
    for start in range(0, len(lengths), _SUMMED_TEXTS):
        block = longest_first[start : start + _SUMMED_TEXTS]
        sums, firsts = np.zeros((len(block), table.shape[1]), np.float32), starts[block]
        unfinished = np.searchsorted(-lengths[block], -np.arange(lengths[block[0]]))
        for position, count in enumerate(unfinished.tolist()):
            sums[:count] += table[rows[firsts[:count] + position]]
        out[block] = sums / np.maximum(np.sqrt(np.vecdot(sums, sums)), 1e-30)[:, None]
    return out


def _text_column(texts: list[str]) -> pa.Array:
    if set(map(type, texts)) != {str} and (others := [text for text in texts if not isinstance(text, str)]):
        raise TypeError(f'a text must be a string, not {others[0]!r:.40}; give "" for a missing one')
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        return pa.array(map(_whole_characters, texts), pa.large_string())


def _whole_characters(text: str) -> str:
    """Drop any half of a surrogate pair, which JSON that was cut short may hold."""
    return text.encode(errors="ignore").decode()
