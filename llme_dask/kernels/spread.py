"""Measures how predicted vectors sit among real ones, and spreads them out until they sit alike.

A least-squares prediction keeps what a word shares with many others and loses what is its own. It is
therefore nearer to every related word than the real vector would be, and crowds their neighbour lists.
"""

from typing import NamedTuple

import numpy as np

from llme_dask.kernels.axes import principal_axes
from llme_dask.kernels.procrustes import share_kept
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.search import exact_neighbours

TOP = 10
SAMPLE_WORDS = 10_000  # real vectors enough to show what a space looks like
_HIGHEST_POWER = 0.4
_HALVINGS = 7
_MOST_COSINE_LOST = 0.06
_SMALLEST_STRENGTH = 0.05
_QUERIES = 2000


class Axes(NamedTuple):
    directions: np.ndarray  # (dim, dim), one per column
    strengths: np.ndarray  # (dim,) the mean square along each, about 1 on average


def main_axes(unit: np.ndarray) -> Axes:
    """Find the principal axes of unit rows, (n_words, dim). They are not centred, so their mean is a strong axis."""
    squares, directions = principal_axes(unit.T @ unit)
    strengths = squares / squares.mean() + _SMALLEST_STRENGTH
    return Axes(directions.astype(np.float32), strengths.astype(np.float32))


def spread_out(vectors: np.ndarray, axes: Axes, powers: float | np.ndarray) -> np.ndarray:
    """Divide each row's part along each axis by that axis's strength to the row's power. Returns unit rows."""
    damping = axes.strengths ** -np.asarray(powers, np.float32).reshape(-1, 1)
    return unit_rows((vectors @ axes.directions * damping) @ axes.directions.T)


def mean_cosine(predicted: np.ndarray, unit: np.ndarray) -> float:
    """The mean cosine between matching rows of two (n_words, dim) arrays, of which the second has unit rows."""
    return float(np.einsum("wd,wd->w", unit_rows(predicted), unit).mean())


class Neighbourhoods:
    """The top-ten lists of real unit vectors, among which held-out words are judged."""

    def __init__(self, real: np.ndarray) -> None:
        self._real = real
        self._queries = real[:_QUERIES]
        self._top = min(TOP, len(real) - 1)
        own = np.arange(len(self._queries), dtype=np.int32)
        last = exact_neighbours(self._queries, own, real, self._top)[:, -1]
        # A vector enters a query's top ten if its cosine is above that of the tenth.
        self._floors = np.einsum("wd,wd->w", self._queries, real[last])[:, None]

    def presence(self, predicted: np.ndarray, true: np.ndarray) -> float:
        """How often the predictions would enter a real word's top ten, relative to the true vectors."""
        return self.entries(predicted) / self.entries(true)

    def entries(self, unit: np.ndarray) -> int:
        """Count the top-ten lists that the rows would enter, from one, so that ratios of small counts stay finite."""
        return 1 + int(np.count_nonzero(self._queries @ unit.T > self._floors))

    def kept_neighbours(self, predicted: np.ndarray, true: np.ndarray) -> float:
        """The share of the true vectors' ten nearest real words that the predictions have too."""
        no_rows = np.full(len(true), -1, np.int32)
        of_predicted = exact_neighbours(predicted, no_rows, self._real, self._top)
        of_true = exact_neighbours(true, no_rows, self._real, self._top)
        return float(share_kept(of_predicted, of_true).mean())


def tune_spread(predicted: np.ndarray, true: np.ndarray, axes: Axes, among: Neighbourhoods) -> float:
    """The power that brings presence down to 1, or the highest that costs little accuracy."""
    true_entries = among.entries(true)
    cosine = mean_cosine(predicted, true)
    least_cosine = cosine - _MOST_COSINE_LOST * abs(cosine)
    low, high = 0.0, _HIGHEST_POWER
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        spread = spread_out(predicted, axes, middle)
        if mean_cosine(spread, true) >= least_cosine and among.entries(spread) >= true_entries:
            low = middle
        else:
            high = middle
    return low
