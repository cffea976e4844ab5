"""What every kind of task offers."""

from collections.abc import Set
from typing import NamedTuple, Protocol, Self

import numpy as np

from llme_dask.evaluation.lookup import Lookup


class Outcome(NamedTuple):
    """A row's answers. They are kept item by item, so that two rows can be compared on the same items."""

    score: float
    coverage: float
    answers: np.ndarray  # right or wrong (bool) for an accuracy, cosines for a correlation


class Task(Protocol):
    """Tasks are frozen dataclasses of plain values, so their `repr` identifies their content."""

    def __len__(self) -> int: ...

    def words(self) -> set[str]:
        """Every word whose vector can change the score."""

    def within(self, known: Set[str]) -> Self:
        """The same task, with only the items that these words cover."""

    def attempt(self, lookup: Lookup) -> Outcome: ...
