"""Places a word in another space: by a linear map, corrected by the map's errors on the word's neighbours."""

import numpy as np
from scipy import sparse

from llme_dask.kernels.weights import local_weights

PLACEMENT_RIDGE = 0.1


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
