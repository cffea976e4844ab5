"""A merge's unit rows, as the last stages hand them on."""

from dataclasses import dataclass

import numpy as np

from llme_dask.stages.union import Layout
from llme_dask.store import RowParts


@dataclass(frozen=True)
class Vectors:
    key: str
    parts: RowParts
    dim: int
    layout: Layout | None = None  # None: the parts are already in the union's order

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The vectors of these rows of the union."""
        return self.parts.take(self.layout.position()[rows] if self.layout else rows)
