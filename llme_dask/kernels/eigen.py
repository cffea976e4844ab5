"""The steps of randomized subspace iteration with a Chebyshev filter."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from llme_dask.kernels.operator import Operator
from llme_dask.kernels.sparse_product import blend_rows

_LANCZOS_STEPS = 12
_MAX_DEGREE = 300
_MOST_GAIN = 300  # of one column against another, which float32 must still tell apart
_WIDEST_GAP = 1.0  # most eigenvalues lie around 1, and the wanted ones are below them
_ROUNDING = 3e-7  # the residual that float32 leaves, relative to the operator's size


class Ritz(NamedTuple):
    values: np.ndarray  # ascending
    rotation: np.ndarray  # block @ rotation has orthonormal columns: the approximate eigenvectors
    residuals: np.ndarray


class Filter(NamedTuple):
    """A Chebyshev polynomial that stays within ±1 from `cut` to `top`, and grows fast below `cut`."""

    cut: float
    top: float
    degree: int


def largest_eigenvalue(operator: Operator, preconditioner: np.ndarray, seed: int) -> float:
    """Bound the eigenvalues of `H / preconditioner` from above, by Lanczos steps. With less, a filter would diverge."""
    weights = operator.importance.astype(np.float64) * preconditioner
    vector = np.random.default_rng(seed).standard_normal(len(weights)) / np.sqrt(weights)
    vector /= np.sqrt(weights @ vector**2)
    before = np.zeros_like(vector)
    diagonal = []
    beside = [0.0]
    for _ in range(min(_LANCZOS_STEPS, len(weights))):
        image = operator.apply_unanchored(vector.astype(np.float32)) / preconditioner
        diagonal.append(weights @ (image * vector))
        rest = image - diagonal[-1] * vector - beside[-1] * before
        beside.append(float(np.sqrt(weights @ rest**2)))
        if beside[-1] < 1e-6:
            break
        before = vector
        vector = rest / beside[-1]
    values, axes = linalg.eigh_tridiagonal(diagonal, beside[1:-1])
    return float(1.05 * (values[-1] + abs(beside[-1] * axes[-1, -1])))


def choose_filter(ritz: Ritz, last: int, top: float, error: float, tolerance: float) -> Filter:
    """The lowest degree that should bring the `last` wanted eigenvector's `error` within the tolerance."""
    top = max(top, 1.05 * float(ritz.values[-1]))
    wanted, edge = ritz.values[[last, -1]].tolist()
    # Ritz values are too high for as long as the error is, and a filter parts only what lies near to its cut.
    cut = min(max(edge - error * (edge - wanted), 1e-6 * top), 0.9 * top)
    gain = 1.5 * error / tolerance

    def degree(value: float, gain: float) -> float:
        return math.acosh(gain) / math.acosh(1 + 2 * max(cut - value, 1e-12) / (top - cut))

    return Filter(cut, top, math.ceil(min(degree(wanted, gain), degree(0, _MOST_GAIN), _MAX_DEGREE)))


def filter_panel(
    operator: Operator,
    panel: np.ndarray,
    image: np.ndarray,
    values: np.ndarray,
    preconditioner: np.ndarray,
    chosen: Filter,
) -> tuple[np.ndarray, np.ndarray]:
    """Filter Ritz vectors, given their `image` under H and their `values`. Both are overwritten; returns the new pair.

    The polynomial is one of `value + (H - value) / preconditioner`, which leaves an eigenvector as H does.
    """
    centre = (chosen.top + chosen.cut) / 2
    radius = (chosen.top - chosen.cut) / 2
    ones = np.ones(len(panel), np.float32)
    hubs = np.flatnonzero(preconditioner > 1)
    slopes = ((values - centre) / radius).astype(np.float32)

    def precondition(result: np.ndarray, if_converged: np.ndarray) -> None:
        result[hubs] = if_converged + (result[hubs] - if_converged) / preconditioner[hubs, None]

    blend_rows(image, ones * np.float32(1 / radius), panel, ones * np.float32(-centre / radius))
    precondition(image, slopes * panel[hubs])
    before = panel
    current = image
    for _ in range(chosen.degree - 1):
        if_converged = 2 * slopes * current[hubs] - before[hubs]
        operator.apply(current, before, scale=2 / radius, shift=centre, keep=-1)
        precondition(before, if_converged)
        before, current = current, before
    operator.deflate(current)
    operator.apply(current, before)
    return current, before


def block_grams(block: np.ndarray, image: np.ndarray, importance: np.ndarray, *, precise: bool) -> np.ndarray:
    """(3, width, width): block with block, block with image, image with image, over these rows."""
    roots = np.sqrt(importance, dtype=np.float64 if precise else np.float32)[:, None]
    block = block * roots
    image = image * roots
    return np.stack([block.T @ block, block.T @ image, image.T @ image], dtype=np.float64)


def rayleigh_ritz(grams: np.ndarray) -> Ritz:
    """The best eigenpairs inside the block, and each one's residual, from the summed `block_grams`."""
    lengths = np.sqrt(np.diag(grams[0]))
    spread, axes = linalg.eigh(grams[0] / np.outer(lengths, lengths))
    basis = axes / np.sqrt(np.maximum(spread, 1e-14)) / lengths[:, None]
    values, axes = linalg.eigh(basis.T @ (grams[1] + grams[1].T) @ basis / 2)
    rotation = basis @ axes
    squares = np.einsum("bc,bc->c", rotation, grams[2] @ rotation) - values**2
    return Ritz(values, rotation, np.sqrt(np.maximum(squares, 0)))


def relative_error(ritz: Ritz, wanted: slice, scales: np.ndarray, top: float) -> float:
    """Estimate the result's error as a share of its size, when the `wanted` eigenvectors are scaled by `scales`.

    The sine of a vector's angle to the block's true span is at most its residual over its distance to the
    eigenvalues outside (Davis and Kahan). The block's last value, less its residual, stands in for the lowest of those.
    """
    residuals = np.maximum(ritz.residuals[wanted] - _ROUNDING * top, 0)
    edge = ritz.values[-1] - ritz.residuals[-1]
    # A block that is still far off may have huge last values, which say nothing of the eigenvalues outside it.
    gaps = np.minimum(edge - ritz.values[wanted], _WIDEST_GAP)
    sines = residuals / np.maximum(np.maximum(gaps, residuals), 1e-30)
    return float(np.linalg.norm(scales * sines) / np.linalg.norm(scales))
