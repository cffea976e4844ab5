"""Principal axes. This needs only NumPy, as the reader of results does."""

import numpy as np


def principal_axes(gram: np.ndarray, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Find the directions along which some rows vary most, from their (dim, dim) Gram matrix `rows.T @ rows`.

    Returns
    -------
    squares : (count,) the rows' sum of squares along each axis, largest first
    axes : (dim, count) one in each column; all `dim` of them by default
    """
    squares, axes = np.linalg.eigh(gram.astype(np.float64, copy=False))
    return squares[::-1][:count], with_fixed_signs(axes[:, ::-1][:, :count])


def with_fixed_signs(axes: np.ndarray) -> np.ndarray:
    """Make each column's largest entry positive. An eigenvector's sign is arbitrary, and differs between machines."""
    largest_entries = axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]
    return axes * np.sign(largest_entries)
