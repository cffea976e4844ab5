"""Places a word in another space: by a linear map, corrected by the map's errors on the word's neighbours."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from llme_dask.kernels.weights import local_weights

PLACEMENT_RIDGE = 0.1
_FEWEST_SHARED = 50
# The largest source stays where it is if it shares less than both of these: a map from so few would blur it.
_HOST_SHARE = 0.1
_HOST_WORDS_PER_DIM = 20


def choose_placed(
    present: np.ndarray, sole: np.ndarray, dims: Sequence[int], trust: Sequence[float]
) -> tuple[int | None, list[int]]:
    """The source that stays put, if any, and the sources whose own words are placed.

    `present` is (n_words, n_sources) bool, and `sole` each word's sole source or -1.
    """
    counts = present.sum(axis=0)
    shared = present[sole < 0].sum(axis=0)
    alone = np.bincount(sole + 1, minlength=len(dims) + 1)[1:]
    largest = int(np.argmax(counts * np.array(trust)))
    is_host = alone[largest] and shared[largest] < min(
        _HOST_SHARE * counts[largest], _HOST_WORDS_PER_DIM * dims[largest]
    )
    host = largest if is_host else None
    return host, [
        n for n, dim in enumerate(dims) if n != host and alone[n] and shared[n] >= max(_FEWEST_SHARED, dim // 4)
    ]


def correction(
    vectors: np.ndarray, rows: np.ndarray, neighbours: np.ndarray, error_row: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """What to add to the map's image of each word in `rows`.

    Parameters
    ----------
    vectors : (n_words, dim) float32
        The source, at unit length.
    neighbours : (len(rows), k)
        Each word's nearest rows among the words that the other space has too.
    error_row : (n_words,) int32
        Each such word's row in `errors`.
    errors : (n_shared, target_dim) float32
        Their true vectors minus their images.
    """
    count, k = neighbours.shape
    weights = local_weights(vectors, rows, neighbours)
    entries = (weights.reshape(-1), error_row[neighbours].reshape(-1), np.arange(count + 1) * k)
    return sparse.csr_array(entries, shape=(count, len(errors))) @ errors
