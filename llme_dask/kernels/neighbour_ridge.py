"""Rebuilds a vector from its neighbours by ridge regression, so that it can borrow what is known about them."""

import numpy as np
from scipy import sparse

from llme_dask.kernels.rows import row_ranges
from llme_dask.kernels.weights import RIDGE, reconstruction_weights

_NEIGHBOURS_AT_ONCE = 1 << 14  # their vectors are copied


def ridge_weights(queries: np.ndarray, vectors: np.ndarray, neighbours: np.ndarray, ridge: float) -> np.ndarray:
    """Find for each query the weights `w` that minimise `‖query - w @ vectors[its neighbours]‖² + ridge ‖w‖²`.

    Parameters
    ----------
    queries : (n_queries, dim) float32
    vectors : (n_words, dim) float32
    neighbours : (n_queries, k) rows of `vectors`

    Returns
    -------
    weights : (n_queries, k) float32
    """
    weights = np.empty(neighbours.shape, np.float32)
    if not weights.size:
        return weights
    # The solver's ridge is fixed, and weighing the squared error more is the same as lowering the ridge.
    error_weight = np.array([RIDGE / ridge], np.float32)
    for block in row_ranges(len(queries), max(1, _NEIGHBOURS_AT_ONCE // neighbours.shape[1])):
        # It also takes queries and neighbours as rows of one table.
        used, places = np.unique(neighbours[block], return_inverse=True)
        table = np.concatenate([vectors[used], queries[block]], dtype=np.float32)
        query_rows = np.arange(len(used), len(table), dtype=np.int32)[:, None]
        neighbour_rows = places.astype(np.int32).reshape(len(query_rows), 1, -1)
        entries = np.arange(neighbour_rows.size, dtype=np.int32).reshape(neighbour_rows.shape)
        out = weights[block].reshape(-1)
        reconstruction_weights([table], error_weight, query_rows, neighbour_rows, entries, None, out)
    return weights


def interpolate(
    queries: np.ndarray, vectors: np.ndarray, neighbours: np.ndarray, values: np.ndarray, ridge: float
) -> np.ndarray:
    """Give each query the mix of its neighbours' `values`, (n_words, width), that its `ridge_weights` make."""
    return mix(ridge_weights(queries, vectors, neighbours, ridge), neighbours, values)


def mix(weights: np.ndarray, neighbours: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each word's weighted sum of its neighbours' `values`. `weights` and `neighbours` are (n_words, k)."""
    count, k = neighbours.shape
    row_starts = np.arange(count + 1) * k
    matrix = sparse.csr_array((weights.reshape(-1), neighbours.reshape(-1), row_starts), shape=(count, len(values)))
    return matrix @ values
