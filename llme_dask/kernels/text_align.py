"""Rotates one table of token vectors onto another, so that sums of the one can be compared with sums of the other."""

import numpy as np

from llme_dask.kernels.procrustes import best_rotation, cross_product
from llme_dask.kernels.rows import unit_rows


def scaled_rotation(new: np.ndarray, old: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The (dim, dim) matrix that rotates (n, dim) rows onto their old ones, and gives them the same overall length."""
    weighted = new * weights[:, None].astype(np.float32)
    rotation, _ = best_rotation(cross_product(weighted, old))
    old_size = weights @ np.vecdot(old, old)
    new_size = weights @ np.vecdot(new, new)
    scale = np.sqrt(old_size / new_size) if old_size and new_size else 1
    return (rotation * scale).astype(np.float32)


def mean_cosine(new: np.ndarray, old: np.ndarray) -> float:
    """Between matching (n, dim) rows. Two zero rows are equal."""
    cosines = np.vecdot(unit_rows(new), unit_rows(old))
    both_zero = ~new.any(axis=1) & ~old.any(axis=1)
    cosines[both_zero] = 1
    return min(1.0, float(cosines.mean()))


def share_found(queries: np.ndarray, index: np.ndarray) -> float:
    """The share of (n, dim) `queries` whose nearest unit row of `index` is the one in their own place."""
    nearest = (queries @ index.T).argmax(axis=1)
    return float(np.mean(nearest == np.arange(len(queries))))
