"""Sums over all words, for which each task adds up a long range of rows."""

from collections.abc import Iterable

import numpy as np

from llme_dask.kernels.rows import row_ranges
from llme_dask.store import Folder


def gram_ranges(count: int, most: int = 16) -> dict[str, slice]:
    """Few, long ranges, since each one writes whole Gram matrices."""
    size = max(8192, -(-count // most))
    return {f"part-{number:05}": span for number, span in enumerate(row_ranges(count, size))}


def summed(files: Folder, parts: Iterable[str], suffix: str = "") -> np.ndarray:
    """Add up an array that each part wrote, in float64."""
    first, *others = (f"{part}{suffix}" for part in parts)
    return sum((files.array(name) for name in others), files.array(first).astype(np.float64))
