"""Moves a word toward the neighbours that rebuild it, and away from the blur of all its neighbours."""

import numpy as np

from llme_dask.kernels.compiled import add_scaled_row, kernel, prefetch_row
from llme_dask.kernels.weights import SparseWeights

_GAIN = 0.15
_MOST_GAIN = 2.0
_AHEAD = 4


def gains(attested_share: np.ndarray) -> np.ndarray:
    """Words that fewer sources know lean more on their neighbours."""
    return np.minimum(_MOST_GAIN, _GAIN / attested_share**3)


def contrast(rows: SparseWeights, rebuilding: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Each neighbour's part in its word's move, given the entries of W' and a gain per word."""
    word, listed = rows.word_of_entry(), np.minimum(rows.votes, 1)
    return (gain[word] * (rebuilding - listed / np.bincount(word, listed)[word])).astype(np.float32)


@kernel
def add_block_product(
    cursors: np.ndarray,
    stops: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    first_column: int,
    block: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add a CSR matrix's product with one row `block` of a tall array to `total`.

    Blocks come in order, and `cursors` keeps each row's next entry between them.
    """
    end = first_column + len(block)
    for word in range(len(stops)):
        entry = cursors[word]
        while entry < stops[word] and columns[entry] < end:
            prefetch_row(block, min(columns[min(entry + _AHEAD, stops[word] - 1)], end - 1) - first_column)
            add_scaled_row(total, word, block, columns[entry] - first_column, values[entry], 0)
            entry += 1
        cursors[word] = entry
