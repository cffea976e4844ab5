"""Nearest neighbours among vectors that fit in one task's memory. `stages/index/searches.py` is for the others."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from llme_dask.kernels.cells import Cells, assign_cells, build_cells
from llme_dask.kernels.recall import EXACT_UP_TO, tune_reach
from llme_dask.kernels.search import cell_neighbours, exact_neighbours


@dataclass(frozen=True)
class MemorySearch:
    """Searches a few vectors exactly, and many by the cells that k-means groups them in."""

    vectors: np.ndarray  # (n_words, dim) float32, at unit length
    cells_of_row: np.ndarray  # (n_words, 2)
    reach: float  # how far afield to look for cells, as in `CellSearch`; 0 to search exactly

    @classmethod
    def tuned(
        cls,
        vectors: np.ndarray,
        first_centres: np.ndarray,
        rng: np.random.Generator,
        *,
        k: int,
        recall: float,
        seed: int,
        queries: np.ndarray,
        among_first: int,
    ) -> Self:
        """Group `vectors` in cells, and find the least reach that meets `recall`.

        Recall is measured by searching for the rows `queries` among the first `among_first` rows.
        """
        if among_first <= EXACT_UP_TO:
            return cls(vectors, np.zeros((len(vectors), 2), np.int32), 0.0)
        cells_of_row = assign_cells(vectors, first_centres, rng)
        cells = build_cells(vectors, np.arange(among_first), cells_of_row)
        tuning = tune_reach(vectors, queries, cells, k, recall, seed)
        return cls(vectors, cells_of_row, tuning.effort or 0.0)

    def within(self, rows: slice) -> Self:
        """The same search among some of the vectors."""
        return type(self)(self.vectors[rows], self.cells_of_row[rows], self.reach)

    def find(self, queries: np.ndarray, k: int, own: np.ndarray | None = None) -> np.ndarray:
        """(n_queries, k) rows, nearest first. `own` gives each query a row that is never returned, or -1."""
        if own is None:
            own = np.full(len(queries), -1, np.int32)
        if not self.reach:
            return exact_neighbours(queries, own, self.vectors, k)
        return cell_neighbours(queries, own, self.vectors, k, self._cells, self.reach)

    @cached_property
    def _cells(self) -> Cells:
        """Packed on first use, so that what is stored does not depend on the search's layout of bytes."""
        return build_cells(self.vectors, np.arange(len(self.vectors)), self.cells_of_row)
