"""What each source answers for the changed words of an update.

As in a full merge's placement, a source's answer is the word's image under a linear map, plus that map's errors on the
word's neighbours. The unchanged words that the map is fitted to, and that neighbours are taken from, are the landmarks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from llme_dask.engine.executor import Stage
from llme_dask.kernels.compact import compact_centred_rows, compact_rows, unit_sum
from llme_dask.kernels.linear import ridge_map
from llme_dask.kernels.neighbour_ridge import mix, ridge_weights
from llme_dask.kernels.placement import PLACEMENT_RIDGE, enough_shared_to_place
from llme_dask.kernels.rows import row_ranges, to_float32
from llme_dask.kernels.search import scanned_neighbours
from llme_dask.kernels.weights import RIDGE
from llme_dask.partitions.loaded import Loaded
from llme_dask.stages.load.union import Union
from llme_dask.stages.update.changes import RowChanges
from llme_dask.store import Part

FEWEST_LANDMARKS = 50
LANDMARK_VALUES = 80_000_000  # of one source's landmarks, which a task holds in 16 bits
_FITTED_VALUES = 12_000_000  # of the sample of them that a map is fitted to
# Words of one source alone already are images under a map. The usual ridge would blur them a second time.
_OWN_WORDS_RIDGE = 1e-3


def store_answers(
    stage: Stage[Any],
    ranges: Mapping[str, slice],
    changes: RowChanges,
    union: Union,
    sources: Sequence[Loaded],
    k: int,
    centre: bool,
) -> None:
    """Read once each source that is asked, and store its answers for each named range of the placed words."""
    asked = [number for number, source in enumerate(changes.facts["by_source"]) if source["asked"]]
    stage.tasks({f"step-source-{n}": (_store_source, n, sources[n], changes, union, centre) for n in asked})
    stage.tasks(
        {
            f"step-{name}-{number}": (_store_answers, span, number, changes, k)
            for name, span in ranges.items()
            for number in asked
        }
    )


def read_answers(part: Part, number: int) -> np.ndarray:
    """(2, n_asked, dim): a source's answers for the words of `part`, and the moves that would sharpen them."""
    return part.work.files.array(f"step-{part.name}-{number}")


def asked_words(span: slice, changes: RowChanges, union: Union, number: int) -> np.ndarray:
    """Marks those of a range of placed words that need an answer from this source."""
    return (union.lookup()[changes.placed()[span], number] >= 0) & ~changes.known_sources()[span, number]


def _store_source(part: Part, number: int, source: Loaded, changes: RowChanges, union: Union, centre: bool) -> None:
    """Store the vectors of the asked words and of the landmarks, and the map that is fitted to the landmarks."""
    asked = np.flatnonzero(asked_words(slice(None), changes, union, number))
    landmarks, ridge = _choose_landmarks(changes, union, number, source.dim)
    words = np.concatenate([changes.placed()[asked], landmarks])
    queries, vectors = np.split(_prepared_rows(source, union.lookup()[words, number], centre), [len(asked)])
    last_rows = changes.last_rows()[landmarks]
    sample = _evenly_spaced(len(landmarks), _FITTED_VALUES // max(source.dim, changes.previous.dim))
    linear_map = _fit_map(to_float32(vectors[sample]), changes.previous.take(last_rows[sample]), ridge)
    arrays = {"asked": asked, "queries": queries, "landmarks": vectors, "last-rows": last_rows, "map": linear_map}
    for name, array in arrays.items():
        part.save(f"{part.name}.{name}", array)


def _store_answers(part: Part, span: slice, number: int, changes: RowChanges, k: int) -> None:
    def stored(name: str) -> np.ndarray:
        return part.work.files.array(f"step-source-{number}.{name}")

    first, last = np.searchsorted(stored("asked"), [span.start, span.stop])
    if first == last:
        return
    queries = to_float32(stored("queries")[first:last])
    k = min(k, len(stored("landmarks")))
    nearest = scanned_neighbours(queries, stored("landmarks"), k)
    used, places = np.unique(nearest, return_inverse=True)
    nearest = places.reshape(nearest.shape)
    vectors = to_float32(stored("landmarks")[used])
    merged = changes.previous.take(stored("last-rows")[used])
    weights = ridge_weights(queries, vectors, nearest, RIDGE)
    # The image, plus the neighbours' errors, with the map applied once to what the neighbours leave unexplained.
    answers = (queries - mix(weights, nearest, vectors)) @ stored("map") + mix(weights, nearest, merged)
    # Sharpening moves a word toward the neighbours that rebuild it, and away from the mean of them all.
    totals = np.maximum(weights.sum(axis=1), 0.1 * np.abs(weights).sum(axis=1) + 1e-12)
    contrasts = mix(weights / totals[:, None] - 1 / k, nearest, merged)
    part.save(part.name, np.stack([answers, contrasts]))


def _fit_map(vectors: np.ndarray, merged: np.ndarray, ridge: float) -> np.ndarray:
    return ridge_map((vectors.T @ vectors).astype(np.float64), vectors.T @ merged, ridge)


def _choose_landmarks(changes: RowChanges, union: Union, number: int, dim: int) -> tuple[np.ndarray, float]:
    """A source's landmarks, as union rows, and the ridge for a map that is fitted to them.

    They are words that it shares with other sources, if there are enough of those.
    """
    present = union.lookup() >= 0
    is_unchanged = present[:, number].copy()
    is_unchanged[changes.placed()] = False
    rows = np.flatnonzero(is_unchanged)
    shared_rows = rows[present[rows].sum(axis=1) > 1]
    ridge = _OWN_WORDS_RIDGE
    if len(shared_rows) >= FEWEST_LANDMARKS and enough_shared_to_place(len(shared_rows), len(rows), dim):
        rows = shared_rows
        ridge = PLACEMENT_RIDGE
    most = max(FEWEST_LANDMARKS, LANDMARK_VALUES // dim)
    return rows[_evenly_spaced(len(rows), most)], ridge


def _evenly_spaced(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def _prepared_rows(source: Loaded, rows: np.ndarray, centre: bool) -> np.ndarray:
    """Some of a source's rows as a full merge prepares them: at unit length, centred if asked, and in 16 bits."""
    order = np.argsort(rows)
    ascending = rows[order]
    taken = np.empty((len(rows), source.dim), np.int16)
    total = np.zeros(source.dim)
    start = 0
    for shard in range(len(source.shards)):
        for block in source.blocks(shard):
            here = slice(*np.searchsorted(ascending, [start, start + len(block)]))
            taken[order[here]] = compact_rows(block[ascending[here] - start])
            total += unit_sum(block)
            start += len(block)
    if centre:
        for span in row_ranges(len(taken), 8192):
            taken[span] = compact_centred_rows(to_float32(taken[span]), total / source.count)
    return taken
