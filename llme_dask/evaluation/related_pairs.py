"""Pairs without ratings, such as items that were bought together: is the second among the first's ten nearest?"""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Self

import numpy as np

from llme_dask.evaluation.task import Outcome
from llme_dask.evaluation.word_vectors import Batches, WordVectors
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.search import exact_among

NEAREST = 10


@dataclass(frozen=True)
class RelatedPairs:
    """Unlike a `WordTask`, this searches all of an embedding's words, so it is given their batches too."""

    pairs: list[tuple[str, str]]

    def __len__(self) -> int:
        return len(self.pairs)

    def describe(self) -> str:
        return (
            f"Recall at {NEAREST}: the share of {len(self):,} pairs whose second word is among the {NEAREST} nearest "
            "to the first."
        )

    def words(self) -> set[str]:
        return {word for pair in self.pairs for word in pair}

    def within(self, known: Set[str]) -> Self:
        return type(self)([pair for pair in self.pairs if set(pair) <= known])

    def evaluate_among(self, lookup: WordVectors, batches: Batches, *, fold: bool) -> Outcome:
        """Search the `batches` that `lookup` was selected from, exactly. A pair with a missing word is not found."""
        rows = lookup.rows_of(self.pairs, 2)
        covered = (rows >= 0).all(axis=1)
        found = np.zeros(len(rows), bool)
        if covered.any():
            firsts, seconds = rows[covered].T
            queries, query_of_pair = np.unique(firsts, return_inverse=True)
            candidates = self._candidates(lookup, batches, fold)
            nearest = exact_among(lookup.vectors[queries], queries.astype(np.int32), candidates, NEAREST)
            found[covered] = (nearest[query_of_pair] == seconds[:, None]).any(axis=1)
        return Outcome(found.mean(), covered.mean(), found)

    def _candidates(self, lookup: WordVectors, batches: Batches, fold: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of (numbers, unit vectors). The task's own words come once each, numbered by their rows in `lookup`.

        All other words follow, with higher numbers.
        """
        own_words = self.words()
        own_rows = lookup.rows(sorted(own_words & lookup.index.keys()))
        yield own_rows, lookup.vectors[own_rows]
        next_number = len(lookup.vectors)
        for words, vectors in batches:
            spellings = map(str.lower, words) if fold else words
            others = vectors[np.array([spelling not in own_words for spelling in spellings], bool)]
            yield np.arange(next_number, next_number + len(others)), unit_rows(others)
            next_number += len(others)
