"""Texts as vectors: the weighted sum of their tokens' whitened rows. docs/text.md gives the method."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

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
WHITENED_TOKENS = 50_000
_MERGED_TOKENS = 4096
_BATCH_TEXTS = 16_384
_SUMMED_TEXTS = 256  # their sums stay in the processor's cache
_CACHED_VALUES = 2**24
_CACHED_LENGTH = 64
_DIGIT = re.compile(r"\d")


class TextModel(NamedTuple):
    """How a word's vector becomes what its token adds to a text: whitened, weighted, projected and corrected."""

    centre: np.ndarray  # (dim,)
    axes: np.ndarray  # (dim, dim), which whiten
    projection: np.ndarray  # (dim, dim)
    rows: np.ndarray  # ascending: the commonest spelling of each token that has a correction
    corrections: np.ndarray  # (len(rows), dim)

    @classmethod
    def plain(cls, centre: np.ndarray, axes: np.ndarray) -> "TextModel":
        dim = len(centre)
        return cls(centre, axes, np.eye(dim, dtype=np.float32), np.empty(0, np.int32), np.empty((0, dim), np.float16))

    def corrections_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places in `rows` that have a correction, and those corrections."""
        stored_at = np.searchsorted(self.rows, rows)
        places = np.flatnonzero(stored_at < len(self.rows))
        places = places[self.rows[stored_at[places]] == rows[places]]
        return places, self.corrections[stored_at[places]].astype(np.float32)

    def turned(self, matrix: np.ndarray) -> "TextModel":
        """The model whose vectors are this one's times a (dim, dim) matrix."""
        matrix = matrix.astype(np.float32)
        return self._replace(projection=self.projection @ matrix, corrections=(self.corrections @ matrix).astype("<f2"))


ARRAYS = tuple(f"text-{field}" for field in TextModel._fields)  # a version's files, without `.npy`


class TextEncoder:
    """Safe to share between threads. Without a `model`, it whitens by the commonest tokens."""

    def __init__(self, guesser: Guesser, model: TextModel | None = None) -> None:
        self.vocabulary = guesser.vocabulary
        self.guesser = guesser
        if model is None:
            vectors, rows = self._merged_spellings(list(islice(self.tokens(), WHITENED_TOKENS)))
            ranks = self.vocabulary.ranks[rows]
            weights = np.sqrt(zipf_probabilities(ranks)) * _rarities(ranks)
            centre, axes = whitening(vectors, weights)
            model = TextModel.plain(centre, axes)
        self.model = model
        self.dim = len(model.centre)
        self._cache: dict[str, np.ndarray] = {}

    @classmethod
    def from_table(cls, words: Sequence[str], vectors: np.ndarray, language: str | None = None) -> "TextEncoder":
        """The encoder of any (len(words), dim) table, whether or not its common words come first."""
        ranks = np.arange(len(words)) if is_ranked(words) else estimate_ranks(words, vectors.__getitem__)
        return cls(Guesser(Vocabulary(words, vectors.__getitem__, ranks, language=language)))

    def tokens(self) -> Iterator[str]:
        """Every known token that a text can have, commonest first."""
        return filter(is_token, self.vocabulary.row_of)

    def own_vectors(self, tokens: Sequence[str]) -> np.ndarray:
        """Each known token's vector, (len(tokens), dim), in which a compound's parts do not yet count."""
        vectors, rows = self._merged_spellings(tokens)
        vectors = self._projected(vectors) * _weights(tokens, self.vocabulary.ranks[rows])[:, None]
        places, corrections = self.model.corrections_of(rows)
        vectors[places] += corrections
        return vectors

    def token_vectors(self, tokens: Sequence[str]) -> np.ndarray:
        """What each known token adds to a text, (len(tokens), dim).

        A compound is half itself and half its parts, so that `top-up` is near to `top up`.
        """
        parts = list(map(self.vocabulary.known_parts, tokens))
        vectors = self.own_vectors([*tokens, *chain.from_iterable(parts)])
        start = len(tokens)
        for place, token_parts in enumerate(parts):
            if token_parts:
                stop = start + len(token_parts)
                vectors[place] = (vectors[place] + vectors[start:stop].sum(axis=0)) / 2
                start = stop
        return vectors[: len(tokens)]

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        """A float32 unit row for each text, or zeros for a text with nothing known in it."""
        remaining = iter(texts)
        blocks = [np.empty((0, self.dim), np.float32)]
        while batch := list(islice(remaining, _BATCH_TEXTS)):
            # Texts repeat their words, so only the distinct stretches between spaces are tokenised.
            split = pc.utf8_split_whitespace(_text_column(batch))
            chunks = split.values.dictionary_encode()
            table = self.chunk_vectors(chunks.dictionary.to_pylist())
            blocks.append(unit_sums(table, chunks.indices.to_numpy(), split.offsets.to_numpy()))
        return blocks[1] if len(blocks) == 2 else np.concatenate(blocks)

    def encode_one(self, text: str) -> np.ndarray:
        """As `encode([text])[0]`, without the fixed cost of a batch."""
        vectors = self.chunk_vectors(_whole_characters(text).split())
        return unit_rows(vectors.sum(axis=0, keepdims=True))[0]

    def _merged_spellings(self, tokens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """A unit vector for each token, from `paris` and `Paris` alike, and the row of its commonest spelling."""
        merged = []
        commonest_rows = []
        for start in range(0, max(len(tokens), 1), _MERGED_TOKENS):
            spellings = list(map(self.vocabulary.spellings, tokens[start : start + _MERGED_TOKENS]))
            rows = np.fromiter(chain.from_iterable(spellings), np.int64)
            starts = np.cumsum([0, *map(len, spellings)])
            vectors = unit_rows(self.vocabulary.take(rows))
            vectors *= np.sqrt(zipf_probabilities(self.vocabulary.ranks[rows]), dtype=np.float32)[:, None]
            merged.append(unit_sums(vectors, np.arange(len(rows)), starts))
            commonest_rows.append(rows[starts[:-1]])
        return np.concatenate(merged), np.concatenate(commonest_rows)

    def _projected(self, vectors: np.ndarray) -> np.ndarray:
        """Whitening makes an unusual word longer. The root of that length is kept, as a further weight."""
        rows = (vectors - self.model.centre) @ self.model.axes
        rows[~vectors.any(axis=1)] = 0
        mean_squares = np.maximum(np.vecdot(rows, rows) / self.dim, 1e-30)
        rows /= mean_squares[:, None] ** 0.25 * self.dim**0.5
        return rows @ self.model.projection

    def chunk_vectors(self, chunks: list[str]) -> np.ndarray:
        """The sum of the tokens of each stretch of text, (len(chunks), dim)."""
        if len(self._cache) * self.dim > _CACHED_VALUES:
            self._cache = {}  # a new one, since another thread may be reading the old
        zero = np.zeros(self.dim, np.float32)
        vectors = list(map(self._cache.get, chunks))
        missing = [place for place, vector in enumerate(vectors) if vector is None]
        if missing:
            token_lists = [self.vocabulary.tokenize(chunks[place]) for place in missing]
            vector_of = self._vectors_of(list(dict.fromkeys(chain.from_iterable(token_lists))))
            for place, tokens in zip(missing, token_lists, strict=True):
                vector = sum(map(vector_of.__getitem__, tokens), zero)
                vectors[place] = vector
                if len(chunks[place]) <= _CACHED_LENGTH:
                    self._cache[chunks[place]] = vector
        return np.array(vectors, np.float32).reshape(-1, self.dim)

    def _vectors_of(self, tokens: list[str]) -> dict[str, np.ndarray]:
        known = [token for token in tokens if token in self.vocabulary.row_of]
        vector_of = dict(zip(known, self.token_vectors(known), strict=True))
        unknown = [token for token in tokens if token not in vector_of]
        if unknown:
            vector_of |= zip(unknown, self._guesses(unknown), strict=True)
        return vector_of

    def _guesses(self, tokens: list[str]) -> np.ndarray:
        """A guess mixes words, and takes on their corrections in the same shares."""
        vocabulary = self.vocabulary
        ranks = np.empty(len(tokens))
        guesses = np.zeros((len(tokens), self.dim), np.float32)
        corrections = np.zeros_like(guesses)
        for place, token in enumerate(tokens):
            rows, shares = self.guesser.weights(token)
            guesses[place] = shares @ vocabulary.take(rows)
            ranks[place] = np.expm1(shares @ np.log1p(vocabulary.ranks[rows]))
            if len(self.model.rows):
                rows = vocabulary.commonest_spellings[rows]
                places, word_corrections = self.model.corrections_of(rows)
                # A correction includes its word's weight, and the guess is given its own below.
                unweighted_shares = shares[places] / _rarities(vocabulary.ranks[rows[places]])
                corrections[place] = unweighted_shares @ word_corrections
        corrections /= np.maximum(np.linalg.norm(guesses, axis=1, keepdims=True), 1e-6)
        return (self._projected(unit_rows(guesses)) + corrections) * _GUESS_WEIGHT * _weights(tokens, ranks)[:, None]


def _rarities(ranks: np.ndarray) -> np.ndarray:
    """A weight for each rank, which is small for the commonest words and nears 1 for rare ones."""
    return np.sqrt(_RARITY / (_RARITY + zipf_probabilities(ranks)), dtype=np.float32)


def _weights(tokens: Sequence[str], ranks: np.ndarray) -> np.ndarray:
    number_weights = np.array([_NUMBER_WEIGHT if _DIGIT.search(token) else 1 for token in tokens], np.float32)
    return _rarities(ranks) * number_weights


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
    longest_first = np.argsort(-lengths, kind="stable")
    out = np.empty((len(lengths), table.shape[1]), np.float32)
    for start in range(0, len(lengths), _SUMMED_TEXTS):
        block = longest_first[start : start + _SUMMED_TEXTS]
        sums = np.zeros((len(block), table.shape[1]), np.float32)
        firsts = starts[block]
        # For each position, how many of the block's sums have a term there. They come first in the block.
        unfinished = np.searchsorted(-lengths[block], -np.arange(lengths[block[0]]))
        for position, count in enumerate(unfinished.tolist()):
            sums[:count] += table[rows[firsts[:count] + position]]
        out[block] = sums / np.maximum(np.sqrt(np.vecdot(sums, sums)), 1e-30)[:, None]
    return out


def _text_column(texts: list[str]) -> pa.Array:
    if set(map(type, texts)) != {str}:  # far quicker than the loop, which only a subclass of str passes
        for text in texts:
            if not isinstance(text, str):
                raise TypeError(f'a text must be a string, not {text!r:.40}; give "" for a missing one')
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        return pa.array(map(_whole_characters, texts), pa.large_string())


def _whole_characters(text: str) -> str:
    """Drop any half of a surrogate pair, which JSON that was cut short may hold."""
    return text.encode(errors="ignore").decode()
