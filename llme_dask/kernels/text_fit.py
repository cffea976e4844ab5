"""Fits a table of token vectors so that the sums of texts' tokens point where their targets do."""

import numpy as np
from scipy import sparse

from llme_dask.kernels.axes import principal_axes
from llme_dask.kernels.procrustes import best_rotation, cross_product, nearest_others, share_kept
from llme_dask.kernels.rows import unit_rows

_TINY = np.float32(1e-30)


def linear_map(sums: np.ndarray, targets: np.ndarray, prior_texts: float, *, same_space: bool = False) -> np.ndarray:
    """The (dim, target_dim) ridge map from the directions of (n, dim) `sums` to unit `targets`. It keeps their length.

    It is drawn toward a rotation as `prior_texts` more texts would, so that it flattens no direction that the texts
    happen to lack. If the two are in the `same_space` already, it is drawn toward the identity.
    """
    unit = unit_rows(sums)
    dim = sums.shape[1]
    cross = cross_product(unit, targets)
    ridge = prior_texts / dim
    rotation, agreement = (np.eye(dim), np.trace(cross)) if same_space else best_rotation(cross)
    matrix = np.linalg.solve(
        cross_product(unit, unit) + ridge * np.eye(dim), cross + ridge * agreement / len(unit) * rotation
    ).astype(np.float32)
    return matrix * (mean_length(sums) / mean_length(sums @ matrix))


def mean_length(rows: np.ndarray) -> np.float32:
    return np.linalg.norm(rows, axis=1).mean() + _TINY


def ridge_steps(
    matrix: sparse.csr_array, wanted: np.ndarray, ridge: float, start: np.ndarray, steps: int
) -> np.ndarray:
    """Lower `‖matrix x - wanted‖² + ridge ‖x‖²` by conjugate gradients, for each column alone.

    Parameters
    ----------
    matrix : (n_texts, n_tokens)
    wanted : (n_texts, width)
    start : (n_tokens, width)
    """
    transposed = matrix.T.tocsr()
    shift = np.float32(ridge)
    solution = start.copy()
    diagonal = (transposed.power(2).sum(axis=1) + shift)[:, None]
    residual = transposed @ (wanted - matrix @ solution) - shift * solution
    direction = residual / diagonal
    size = _column_products(residual, direction)
    for _ in range(steps):
        change = transposed @ (matrix @ direction) + shift * direction
        length = size / (_column_products(direction, change) + _TINY)
        solution += length * direction
        residual -= length * change
        scaled = residual / diagonal
        earlier = size
        size = _column_products(residual, scaled)
        direction = scaled + size / (earlier + _TINY) * direction
    return solution


def leading_axes(sums: np.ndarray, count: int) -> np.ndarray:
    """The (dim, count) directions that hold most of the (n, dim) rows' directions, the greatest first."""
    unit = unit_rows(sums)
    _, axes = principal_axes(cross_product(unit, unit), count)
    return (axes * np.where(axes.sum(axis=0) < 0, -1, 1)).astype(np.float32)


def agreement(vectors: np.ndarray, targets: np.ndarray, k: int) -> float:
    """The share of each row's `k` nearest others among `targets` that are also so among `vectors`."""
    return float(share_kept(*(nearest_others(unit_rows(rows), k) for rows in (targets, vectors))).mean())


def _column_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("tc,tc->c", first, second)
