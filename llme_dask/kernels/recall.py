"""Measures a search's recall on an exactly searched sample, and tunes its effort to a target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from llme_dask.kernels.best import cosines_to
from llme_dask.kernels.cells import Cells
from llme_dask.kernels.search import cell_neighbours, exact_neighbours

RECALL_SAMPLE = 600
EXACT_UP_TO = 12_000
REACHES = (1.0, 1.25, 50.0)  # the first that is tried, its growth and its limit


class Tuning(NamedTuple):
    effort: float | None  # None: search exactly
    recall: float
    history: list[float]  # the recall at each effort that was tried, until one was enough


def recall_sample(queries: np.ndarray, seed: int) -> np.ndarray:
    """The rows of `queries` on which recall is measured, ascending."""
    sample = np.random.default_rng(seed).choice(queries, min(len(queries), RECALL_SAMPLE), replace=False)
    return np.sort(sample).astype(np.int32)


def tune(
    cosines_found: Callable[[float], np.ndarray],
    true_cosines: np.ndarray,
    target: float,
    efforts: tuple[float, float, float] = REACHES,
) -> Tuning:
    """Find the least effort at which a search meets the target on a sample.

    `cosines_found(effort)` and `true_cosines` are (n_sample, k): to the neighbours found, and to the true ones. One
    that is as near as the k-th true one counts. `efforts` is the first effort, its growth and its limit.
    """
    floors = true_cosines.min(axis=1, keepdims=True) - 1e-6
    history: list[float] = []

    def measure(effort: float) -> tuple[bool, float]:
        """Whether this effort is enough, and its recall."""
        recalls = (cosines_found(effort) >= floors).mean(axis=1)
        # Two standard errors of room, so that the words outside the sample meet the target too.
        lower_bound = recalls.mean() - 2 * recalls.std() / len(recalls) ** 0.5
        return lower_bound >= target, float(recalls.mean())

    high, growth, limit = efforts
    while True:
        is_enough, recall = measure(high)
        history.append(recall)
        if is_enough:
            break
        high *= growth
        if high > limit:
            return Tuning(None, 1.0, history)

    # Bisect between the last effort that was too little and the first that was enough.
    low = high / growth
    for _ in range(3):
        middle = (low * high) ** 0.5
        is_enough, middle_recall = measure(middle)
        if is_enough:
            high = middle
            recall = middle_recall
        else:
            low = middle
    return Tuning(high, recall, history)


def tune_reach(vectors: np.ndarray, queries: np.ndarray, cells: Cells, k: int, target: float, seed: int) -> Tuning:
    """Tune `cell_neighbours`. A few words, or a target of 1, are quicker searched exactly."""
    among = cells.members()
    if len(among) <= max(EXACT_UP_TO, 8 * k) or target == 1:
        return Tuning(None, 1.0, [])
    sample = recall_sample(queries, seed)
    sample_vectors = vectors[sample]
    truth = exact_neighbours(sample_vectors, sample, vectors, k, None if len(among) == len(vectors) else among)

    def cosines_found(reach: float) -> np.ndarray:
        found = cell_neighbours(sample_vectors, sample, vectors, k, cells, reach)
        return cosines_to(sample_vectors, vectors, found)

    return tune(cosines_found, cosines_to(sample_vectors, vectors, truth), target)
