"""The maps between the union's rows and each source's, and reading all sources through them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from llme_dask.kernels.rows import blocks_of
from llme_dask.partitions.source_rows import SourceRows
from llme_dask.store import Folder, Part

BLOCK_VALUES = 1 << 23
Rows = TypeVar("Rows", bound=SourceRows)


@dataclass(frozen=True)
class RowMaps(Generic[Rows]):
    """The union's words in some order. `Rows` is the type of the sources whose row numbers the maps hold."""

    key: str
    files: Folder
    count: int

    def lookup(self) -> np.ndarray:
        """(count, n_sources): each word's row in each source, or -1."""
        return self.files.array("lookup")

    def rows_of(self, source: int) -> np.ndarray:
        """The union row of each of a source's rows."""
        return self.files.array(f"rows-{source}")


def save_rows_of(part: Part, source: int, column: np.ndarray, count: int) -> None:
    """Store what `RowMaps.rows_of` reads, from the `column` of the lookup for a source of `count` rows."""
    rows = np.full(count, -1, np.int32)
    present = np.flatnonzero(column >= 0)
    rows[column[present]] = present
    part.save(f"rows-{source}", rows)


def source_blocks(
    maps: RowMaps[Rows], sources: Sequence[Rows], span: slice
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Walk a range of words in blocks. Yields which sources have each word, and each source's vectors for its own."""
    block_rows = max(256, BLOCK_VALUES // sum(source.loaded.dim for source in sources))
    for block in blocks_of(span, block_rows):
        lookup = maps.lookup()[block]
        yield lookup >= 0, [source.take(own[own >= 0]) for source, own in zip(sources, lookup.T, strict=True)]
