"""A merge's unit rows, as the last stages hand them on."""

from dataclasses import dataclass

import numpy as np

from llme_dask.kernels.rows import step_of, to_float32, unit_rows
from llme_dask.kernels.sparse_product import add_block_product
from llme_dask.stages.layout import Layout
from llme_dask.store import RowParts


@dataclass(frozen=True)
class Vectors:
    key: str
    parts: RowParts  # float32, or 16 bits
    dim: int
    layout: Layout | None = None  # None: the parts are already in the union's order

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The float32 vectors of these rows of the union."""
        stored = self.parts.take(self.layout.position()[rows] if self.layout else rows)
        return unit_rows(to_float32(stored)) if stored.dtype == np.int16 else stored


def add_product(
    total: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, parts: RowParts
) -> None:
    """Add a CSR matrix times a stored array to `total`. Only the parts that hold one of its columns are read."""
    cursors, firsts = starts[:-1].copy(), [span.start for span in parts.ranges.values()]
    needed, scaled = np.zeros(parts.count, bool), None
    needed[columns] = True
    for (name, span), is_needed in zip(parts.ranges.items(), np.logical_or.reduceat(needed, firsts), strict=True):
        if is_needed:
            block = parts.files.array(name)
            scaled = values * step_of(block) if scaled is None else scaled
            add_block_product(cursors, starts[1:], columns, scaled, span.start, block, total)
