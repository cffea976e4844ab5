"""What a task on words offers, and what any task gives back."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from llme_dask.evaluation.word_vectors import WordVectors

Truth = TypeVar("Truth")


class Outcome(NamedTuple):
    """An embedding's score on a task, with its answers item by item, so that two can be compared on the same items."""

    score: float
    coverage: float
    answers: np.ndarray  # right or wrong (bool) for an accuracy, cosines for a correlation


class WordTask(Protocol):
    """A task that looks words up. Tasks are frozen dataclasses of plain values, so `repr` identifies their content."""

    def __len__(self) -> int: ...

    def describe(self) -> str:
        """What the score measures, in a sentence."""

    def words(self) -> set[str]:
        """Every word whose vector can change the score."""

    def within(self, known: Set[str]) -> Self:
        """The same task, with only the items that these words cover."""

    def evaluate(self, lookup: WordVectors) -> Outcome: ...


@dataclass(frozen=True)
class WordPairs(Generic[Truth]):
    """Pairs of words, each with its true rating or label."""

    pairs: list[tuple[str, str]]
    truths: list[Truth]

    def __len__(self) -> int:
        return len(self.pairs)

    def words(self) -> set[str]:
        return {word for pair in self.pairs for word in pair}

    def within(self, known: Set[str]) -> Self:
        kept = [item for item, pair in enumerate(self.pairs) if set(pair) <= known]
        return type(self)([self.pairs[item] for item in kept], [self.truths[item] for item in kept])
