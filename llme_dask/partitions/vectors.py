"""A merge's unit rows, as the last stages hand them on."""

from dataclasses import dataclass

import numpy as np

from llme_dask.kernels.compact import expanded_rows
from llme_dask.kernels.rows import step_of
from llme_dask.kernels.sparse_product import add_block_product
from llme_dask.store import RowParts

PUBLISHED_PART_ROWS = 65536


@dataclass(frozen=True)
class Vectors:
    """A row for each word, in the union's order."""

    key: str
    parts: RowParts  # float32, or 16 bits
    dim: int

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The float32 vectors of these rows."""
        stored = self.parts.take(rows)
        return expanded_rows(stored) if stored.dtype == np.int16 else stored


def add_product(
    total: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, parts: RowParts
) -> None:
    """Add a CSR matrix times a stored array to `total`. Only the parts that hold one of its columns are read."""
    cursors = starts[:-1].copy()
    firsts = [span.start for span in parts.ranges.values()]
    needed = np.zeros(parts.count, bool)
    scaled = None
    needed[columns] = True
    for (name, span), is_needed in zip(parts.ranges.items(), np.logical_or.reduceat(needed, firsts), strict=True):
        if is_needed:
            block = parts.files.array(name)
            scaled = values * step_of(block) if scaled is None else scaled
            add_block_product(cursors, starts[1:], columns, scaled, span.start, block, total)
