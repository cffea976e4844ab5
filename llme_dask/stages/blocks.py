"""Walks a range of the union a block at a time, for the stages that read every source."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from llme_dask.kernels.rows import row_ranges
from llme_dask.stages.prepare import Prepared
from llme_dask.stages.union import RowMaps
from llme_dask.store import Folder

BLOCK_ROWS = 4096


def blocks_of(span: slice) -> list[slice]:
    return [slice(span.start + r.start, span.start + r.stop) for r in row_ranges(span.stop - span.start, BLOCK_ROWS)]


def source_blocks(
    rows: RowMaps, sources: Sequence[Prepared], span: slice
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """For each block: which sources have each word, and each source's vectors of the words that it has."""
    lookup, vectors = rows.lookup(), [source.vectors() for source in sources]
    for block in blocks_of(span):
        yield lookup[block] >= 0, [each[own[own >= 0]] for each, own in zip(vectors, lookup[block].T, strict=True)]


def gram_ranges(count: int) -> dict[str, slice]:
    """Few, long ranges, since each one writes whole Gram matrices."""
    return {f"part-{n:05}": span for n, span in enumerate(row_ranges(count, max(8192, -(-count // 16))))}


def summed(files: Folder, parts: Iterable[str], suffix: str = "") -> np.ndarray:
    """Add up an array that each part wrote."""
    first, *others = (f"{part}{suffix}" for part in parts)
    return sum((files.array(name) for name in others), files.array(first))
