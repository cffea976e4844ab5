"""The few rows of an embedding that the tasks ask for, found under a rule for letter case."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

import numpy as np

Batches = Iterable[tuple[list[str], np.ndarray]]


@dataclass(frozen=True)
class WordVectors:
    """Unit vectors by word. The last row is zero, so a missing word's row, -1, gives a zero vector."""

    index: dict[str, int]
    vectors: np.ndarray

    def rows(self, words: Iterable[str]) -> np.ndarray:
        return np.fromiter((self.index.get(word, -1) for word in words), np.intp)

    def rows_of(self, items: Iterable[Iterable[str]], width: int) -> np.ndarray:
        """The rows of items that have `width` words each, as (n_items, width)."""
        return self.rows(word for item in items for word in item).reshape(-1, width)


def select_words(batches: Batches, wanted: Set[str], *, fold: bool) -> WordVectors:
    """Stream an embedding once, and keep the wanted words.

    With `fold`, a word that has no lower-case spelling takes its first other one.
    """
    index: dict[str, int] = {}
    vectors = np.zeros((1, 0), np.float32)
    for words, batch in batches:
        if not vectors.size:
            # Pages that are never written cost no memory.
            vectors = np.zeros((len(wanted) + 1, batch.shape[1]), np.float32)
        taken = {}
        for row, word in enumerate(words):
            key = word.lower() if fold else word
            if key in wanted and (key == word or key not in index):
                place = index.setdefault(key, len(index))
                taken[place] = row
        vectors[list(taken)] = unit(batch[list(taken.values())].astype(np.float64))
    return WordVectors(index, vectors[: len(index) + 1])


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to unit length. Zero vectors stay zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)
