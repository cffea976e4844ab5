"""Builds, stores and opens Annoy indexes."""

import errno
from pathlib import Path
from typing import Final

import numpy as np
from annoy import AnnoyIndex

METRIC: Final = "angular"


def build_annoy(vectors: np.ndarray, trees: int, seed: int, path: Path) -> AnnoyIndex:
    """Index float32 rows and save the index. The caller unloads it."""
    index = AnnoyIndex(vectors.shape[1], METRIC)
    index.set_seed(seed % (2**31 - 1) + 1)  # Annoy takes a C int, and its generator must not start at zero
    # From the last row down, so that Annoy allocates once.
    for row in reversed(range(len(vectors))):
        index.add_item(row, vectors[row].tolist())
    index.build(trees, n_jobs=1)  # more jobs give another index each time
    try:
        index.save(str(path))
    except OSError as error:
        # Annoy keeps the system's message but drops its number.
        raise OSError(errno.ENOSPC, str(error)) if "No space" in str(error) else error from None
    return index


def open_annoy(path: Path, dim: int) -> AnnoyIndex:
    index = AnnoyIndex(dim, METRIC)
    index.load(str(path))
    return index
