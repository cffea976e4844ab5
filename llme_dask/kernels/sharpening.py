"""Moves a word toward the neighbours that rebuild it, and away from the blur of all its neighbours."""

import numpy as np

from llme_dask.kernels.weights import SparseWeights

_GAIN = 0.15
_MOST_GAIN = 2.0


def gains(attested_share: np.ndarray) -> np.ndarray:
    """Words that fewer sources know lean more on their neighbours."""
    return np.minimum(_MOST_GAIN, _GAIN / attested_share**3)


def contrast(rows: SparseWeights, rebuilding: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Each neighbour's part in its word's move, given the entries of W' and a gain per word."""
    word = rows.word_of_entry()
    listed = np.minimum(rows.votes, 1)
    return (gain[word] * (rebuilding - listed / np.bincount(word, listed)[word])).astype(np.float32)
