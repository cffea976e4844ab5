"""Measures a search's recall on an exactly searched sample, and tunes its effort to a target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from llme_dask.kernels.best import cosines_to
from llme_dask.kernels.cells import Cells
from llme_dask.kernels.search import cell_neighbours, exact_neighbours

RECALL_SAMPLE = 1000
EXACT_UP_TO = 12_000
_REACHES = (1.0, 1.25, 50.0)


def recalls(queries: np.ndarray, vectors: np.ndarray, found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each query's share of true neighbours found. One that ties with the k-th true one counts as found."""
    floor = cosines_to(queries, vectors, truth).min(axis=1, keepdims=True)
    return (cosines_to(queries, vectors, found) >= floor - 1e-6).mean(axis=1)


class Tuning(NamedTuple):
    effort: float | None  # None: search exactly
    recall: float
    history: list[float]


def tune(
    search: Callable[[np.ndarray, float], np.ndarray],
    vectors: np.ndarray,
    queries: np.ndarray,
    among: np.ndarray | None,
    k: int,
    target: float,
    efforts: tuple[float, float, float],
    seed: int,
) -> Tuning:
    """Find the least effort at which `search(rows, effort)` meets the target, on an exactly searched sample.

    `queries` and `among` are rows of `vectors`; `efforts` is the first effort, its growth and its limit.
    """
    sample = np.random.default_rng(seed).choice(queries, min(len(queries), RECALL_SAMPLE), replace=False)
    sample = np.sort(sample).astype(np.int32)
    truth = exact_neighbours(vectors[sample], sample, vectors, k, among)
    history: list[float] = []

    def reaches(effort: float) -> tuple[bool, float]:
        shares = recalls(vectors[sample], vectors, search(sample, effort), truth)
        # Two standard errors of room, so that the words outside the sample meet the target too.
        return shares.mean() - 2 * shares.std() / len(shares) ** 0.5 >= target, float(shares.mean())

    high, growth, limit = efforts
    while True:
        reached, recall = reaches(high)
        history.append(recall)
        if reached:
            break
        high *= growth
        if high > limit:
            return Tuning(None, 1.0, history)
    low = high / growth
    for _ in range(4):
        middle = (low * high) ** 0.5
        reached, trimmed = reaches(middle)
        low, high, recall = (low, middle, trimmed) if reached else (middle, high, recall)
    return Tuning(high, recall, history)


def tune_reach(vectors: np.ndarray, queries: np.ndarray, cells: Cells, k: int, target: float, seed: int) -> Tuning:
    """Tune `cell_neighbours`. A few words, or a target of 1, are quicker searched exactly."""
    among = cells.members()
    if len(among) <= max(EXACT_UP_TO, 8 * k) or target == 1:
        return Tuning(None, 1.0, [])

    def search(rows: np.ndarray, reach: float) -> np.ndarray:
        return cell_neighbours(vectors[rows], rows, vectors, k, cells, reach)

    return tune(search, vectors, queries, None if len(among) == len(vectors) else among, k, target, _REACHES, seed)
