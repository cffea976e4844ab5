"""A source's unit rows, in shards that can be mapped."""

from dataclasses import dataclass

import numpy as np

from llme_dask.kernels.rows import to_float32
from llme_dask.partitions.loaded import Loaded
from llme_dask.store import RowParts

SHARD_VALUES = 1 << 23


@dataclass(frozen=True)
class SourceRows:
    """Each order of the rows has a subclass, so that mypy refuses one where the other is meant."""

    loaded: Loaded
    key: str
    parts: RowParts

    @property
    def name(self) -> str:
        return self.loaded.name

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The float32 vectors of these rows."""
        return to_float32(self.parts.take(rows))

    __getitem__ = take
