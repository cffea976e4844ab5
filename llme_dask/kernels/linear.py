"""Linear maps from the sources to one space, fitted from Gram matrices.

Rows are extended by a final 1, so that one matrix both centres and maps them.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from llme_dask.kernels.axes import with_fixed_signs

_RANK_FLOOR = 1e-6


def spans_of(sizes: Sequence[int]) -> list[slice]:
    """Where each block lies when blocks of these sizes stand side by side."""
    ends = np.cumsum(sizes).tolist()
    return [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]


def extended(vectors: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Rows with a final 1, each times its factor."""
    rows = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
    rows[:, -1] = factors
    np.multiply(vectors, rows[:, -1:].copy(), out=rows[:, :-1])
    return rows


def mapped(vectors: np.ndarray, linear_map: np.ndarray) -> np.ndarray:
    """Apply a (dim + 1, width) map to rows that were not extended."""
    rows = vectors @ linear_map[:-1]
    rows += linear_map[-1]
    return rows


def add_joint_gram(gram: np.ndarray, blocks: Sequence[np.ndarray], present: np.ndarray) -> None:
    """Add the Gram matrix of sources side by side. `blocks[i]` holds only the rows where `present[:, i]`."""
    spans = spans_of([block.shape[1] for block in blocks])
    for left in np.flatnonzero(present.any(axis=0)).tolist():
        gram[spans[left], spans[left]] += blocks[left].T @ blocks[left]
        for right in range(left):
            in_both = present[:, left] & present[:, right]
            if in_both.any():
                left_rows = blocks[left][in_both[present[:, left]]]
                right_rows = blocks[right][in_both[present[:, right]]]
                cross = left_rows.T @ right_rows
                gram[spans[left], spans[right]] += cross
                gram[spans[right], spans[left]] += cross.T


def whitener(gram: np.ndarray, ridge: float) -> np.ndarray:
    """From the Gram matrix of extended rows, the (dim + 1, dim) map that centres and whitens them.

    `ridge` is relative to the mean eigenvalue.
    """
    dim = len(gram) - 1
    total_weight = gram[-1, -1]
    mean = gram[-1, :-1] / total_weight
    centring = np.vstack([np.eye(dim), -mean])
    values, axes = linalg.eigh(centring.T @ gram @ centring)
    # The floor is for a source whose vectors are all the same.
    shift = ridge * max(values.mean(), 1e-3 * total_weight / dim)
    return centring @ axes / np.sqrt(np.maximum(values, 0) + shift)


def leading_axes(gram: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` largest eigenvalues that are not rounding noise, and their eigenvectors.

    This is for the wide Gram matrix of all sources, where finding only some axes takes half the time of
    `principal_axes`.
    """
    values, axes = linalg.eigh(gram, subset_by_index=(max(0, len(gram) - count), len(gram) - 1))
    kept = np.flatnonzero(values > _RANK_FLOOR * max(values[-1], 1.0))[::-1]
    return values[kept], with_fixed_signs(axes[:, kept])


def ridge_map(gram: np.ndarray, cross: np.ndarray, ridge: float) -> np.ndarray:
    """Solve `(XᵀX + ridge) T = XᵀY`, with `ridge` relative to the mean eigenvalue."""
    shift = ridge * (np.trace(gram) / len(gram) or 1.0)
    return linalg.solve(gram + shift * np.eye(len(gram)), cross, assume_a="pos").astype(np.float32)
