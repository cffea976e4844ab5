"""Measures how predicted vectors sit among real ones, and spreads them out until they sit alike.

A least-squares prediction keeps what a word shares with many others and loses what is its own. It is
therefore nearer to every related word than the real vector would be, and crowds their neighbour lists.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from llme_dask.kernels.rows import row_ranges, unit_rows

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
    """The axes of uncentred rows, so that the direction of their mean is among the strongest."""
    values, directions = linalg.eigh((unit.T @ unit).astype(np.float64))
    return Axes(directions.astype(np.float32), (values / values.mean() + _SMALLEST_STRENGTH).astype(np.float32))


def spread_out(vectors: np.ndarray, axes: Axes, powers: float | np.ndarray) -> np.ndarray:
    """Divide each row's part along each axis by that axis's strength to the row's power. Returns unit rows."""
    damping = axes.strengths ** -np.asarray(powers, np.float32).reshape(-1, 1)
    return unit_rows((vectors @ axes.directions * damping) @ axes.directions.T)


def mean_cosine(predicted: np.ndarray, unit: np.ndarray) -> float:
    return float(np.einsum("wd,wd->w", unit_rows(predicted), unit).mean())


class Neighbourhoods:
    """The top-ten lists of real unit vectors, among which held-out words are judged."""

    def __init__(self, real: np.ndarray) -> None:
        self._real, self._queries = real, real[:_QUERIES]
        self._top = min(TOP, len(real) - 1)
        self._floors = self._lists(self._queries, self._top + 1)[1]  # each query finds itself too

    def presence(self, predicted: np.ndarray, true: np.ndarray) -> float:
        """How often the predictions would enter a real word's top ten, relative to the true vectors."""
        return self.entries(predicted) / self.entries(true)

    def entries(self, unit: np.ndarray) -> int:
        """Counted from one, so that ratios of small counts stay finite."""
        return 1 + int(np.count_nonzero(self._queries @ unit.T > self._floors))

    def kept_neighbours(self, predicted: np.ndarray, true: np.ndarray) -> float:
        """The share of the true vectors' ten nearest real words that the predictions have too."""
        ours, theirs = (self._lists(unit, self._top)[0] for unit in (predicted, true))
        return float((ours[:, :, None] == theirs[:, None, :]).any(axis=2).mean())

    def _lists(self, unit: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest real rows, and its cosine to the last of them."""
        lists, floors = np.empty((len(unit), length), np.int64), np.empty((len(unit), 1), np.float32)
        for rows in row_ranges(len(unit), 256):
            cosines = unit[rows] @ self._real.T
            lists[rows] = np.argpartition(cosines, -length, axis=1)[:, -length:]
            floors[rows] = np.take_along_axis(cosines, lists[rows, :1], axis=1)
        return lists, floors


def tune_spread(predicted: np.ndarray, true: np.ndarray, axes: Axes, among: Neighbourhoods) -> float:
    """The power that brings presence down to 1, or the highest that costs little accuracy."""
    wanted, cosine = among.entries(true), mean_cosine(predicted, true)
    low, high = 0.0, _HIGHEST_POWER
    for _ in range(_HALVINGS):
        spread = spread_out(predicted, axes, middle := (low + high) / 2)
        if mean_cosine(spread, true) >= cosine - _MOST_COSINE_LOST * abs(cosine) and among.entries(spread) >= wanted:
            low = middle
        else:
            high = middle
    return low
