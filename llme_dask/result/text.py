"""Texts as vectors: the weighted sum of their tokens' whitened rows. docs/text.md gives the method."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llme_dask.kernels.rows import unit_rows
from llme_dask.result.guess import Guesser
from llme_dask.result.vocabulary import Vocabulary, is_token

_RARITY = 3e-4  # a word of this probability has half weight
_FITTED_WORDS = 50_000
_BATCH_TEXTS = 16_384
_SUMMED_TEXTS = 256  # their sums stay in the processor's cache
_CACHED_VALUES = 2**24
_GUESS_WEIGHT = 0.7


class TextEncoder:
    """Safe to share between threads. Without a `guesser`, unknown tokens are skipped."""

    def __init__(self, vocabulary: Vocabulary, guesser: Guesser | None = None) -> None:
        self.vocabulary, self._guesser = vocabulary, guesser
        rows = np.fromiter(islice((row for _, row in self.tokens()), _FITTED_WORDS), np.int64)
        shares = zipf_probabilities(vocabulary.ranks[rows]) * self._weights(rows)
        self._centre, self._axes = whitening(unit_rows(vocabulary.take(rows)), shares)
        self.dim = len(self._centre)
        self._cache: dict[str, np.ndarray] = {}

    @classmethod
    def from_table(cls, words: Sequence[str], vectors: np.ndarray, *, guess: bool = True) -> "TextEncoder":
        """The encoder of any (len(words), dim) table, whether or not its common words come first."""
        vocabulary = Vocabulary.of_table(words, vectors)
        return cls(vocabulary, Guesser(vocabulary) if guess else None)

    def tokens(self) -> Iterator[tuple[str, int]]:
        """Every token that a text can have and its row, commonest first."""
        return ((token, row) for token, row in self.vocabulary.row_of.items() if is_token(token))

    def token_vectors(self, rows: np.ndarray) -> np.ndarray:
        """What each of these rows adds to a text, (len(rows), dim)."""
        return self._whitened(self.vocabulary.take(rows)) * self._weights(rows)[:, None]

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

    def _weights(self, rows: np.ndarray) -> np.ndarray:
        return (_RARITY / (_RARITY + zipf_probabilities(self.vocabulary.ranks[rows]))).astype(np.float32)

    def _whitened(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows((unit_rows(vectors) - self._centre) @ self._axes) * vectors.any(axis=1, keepdims=True)

    def _chunk_vectors(self, chunks: list[str]) -> np.ndarray:
        """The sum of the tokens of each stretch of text, (len(chunks), dim)."""
        if len(self._cache) * self.dim > _CACHED_VALUES:
            self._cache = {}  # a new one, since another thread may be reading the old
        cache = self._cache
        if new := [chunk for chunk in chunks if chunk not in cache]:
            tokens = [self.vocabulary.tokenize(chunk) for chunk in new]
            distinct = list({token: None for each in tokens for token in each})
            vector_of = dict(zip(distinct, self._vectors_of(distinct), strict=True))
            zero = np.zeros(self.dim, np.float32)
            cache |= {
                chunk: sum(map(vector_of.__getitem__, each), zero) for chunk, each in zip(new, tokens, strict=True)
            }
        return np.array([cache[chunk] for chunk in chunks], np.float32).reshape(-1, self.dim)

    def _vectors_of(self, tokens: list[str]) -> np.ndarray:
        rows = np.array([self.vocabulary.row_of.get(token, -1) for token in tokens], np.int64)
        vectors = np.zeros((len(tokens), self.dim), np.float32)
        vectors[rows >= 0] = self.token_vectors(rows[rows >= 0])
        if self._guesser:
            unknown = np.flatnonzero(rows < 0)
            weights = np.empty((len(unknown), 1), np.float32)
            for number, place in enumerate(unknown):
                similar, shares = self._guesser.weights(tokens[place])
                vectors[place], weights[number] = (
                    shares @ self.vocabulary.take(similar),
                    shares @ self._weights(similar),
                )
            vectors[unknown] = _GUESS_WEIGHT * weights * self._whitened(vectors[unknown])
        return vectors


def zipf_probabilities(ranks: np.ndarray) -> np.ndarray:
    """The share of running text that words of these ranks, from 0, make up by the Zipf-Mandelbrot law."""
    return 1 / (12.5 * (ranks + 3.7))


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
    for block in np.split(longest_first, range(_SUMMED_TEXTS, len(lengths), _SUMMED_TEXTS)):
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
    except UnicodeEncodeError:  # half of a surrogate pair, as JSON that was cut short may hold
        return pa.array([text.encode(errors="ignore") for text in texts], pa.large_string())
