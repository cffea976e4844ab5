"""Insert: each changed word gets its vector from the unchanged words around it, as the last version has them.

As in a full merge's placement, a source's answer is the word's image under a linear map, plus that map's errors on the
word's neighbours. The unchanged words that the map is fitted to, and that neighbours are taken from, are the landmarks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
from scipy import sparse

from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, REFERENCE_RATE, Cost, Sizes, task_count
from llme_dask.engine.executor import StageExecutor
from llme_dask.kernels.compact import compact_centred_rows, compact_rows, unit_sum
from llme_dask.kernels.linear import ridge_map
from llme_dask.kernels.links import OWN_SHARE, Links, distinct, link_moves
from llme_dask.kernels.neighbour_ridge import ridge_weights
from llme_dask.kernels.placement import PLACEMENT_RIDGE, enough_shared_to_place
from llme_dask.kernels.rows import row_ranges, to_float32, unit_rows
from llme_dask.kernels.search import scanned_neighbours
from llme_dask.kernels.sharpening import gains
from llme_dask.kernels.weights import RIDGE
from llme_dask.partitions.loaded import Loaded
from llme_dask.partitions.vectors import Vectors
from llme_dask.stages.load.links import StoredLinks
from llme_dask.stages.load.union import Union
from llme_dask.stages.publish.align import COMPARED_WORDS, compare_neighbours
from llme_dask.stages.update.changes import RowChanges
from llme_dask.store import Part, RowParts
from llme_dask.store.manifest import NeighbourChanges

FEWEST_LANDMARKS = 50
_LANDMARK_VALUES = 80_000_000  # of one source's landmarks, which a task holds in 16 bits
_FITTED_VALUES = 12_000_000  # of the sample of them that a map is fitted to
_NEIGHBOUR_VALUES = 20_000_000  # of the neighbours of one task's words
# Of a full merge's sharpening. An answer has some of it already, since its landmarks were sharpened.
_SHARPENING = 0.5
# Words of one source alone already are images under a map. The usual ridge would blur them a second time.
_OWN_WORDS_RIDGE = 1e-3


class InsertResult(TypedDict):
    mean_cosine: float  # between a kept word's last vector and its new one
    neighbours: NeighbourChanges | None


@dataclass(frozen=True)
class Updated(Vectors):
    """Every word's vector after an update. `parts` holds those of the placed words, and the last version the others."""

    changes: RowChanges

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The vectors of these union rows."""
        placed_rows = self.changes.placed()
        is_placed = np.isin(rows, placed_rows)
        vectors = np.empty((len(rows), self.dim), np.float32)
        vectors[~is_placed] = self.changes.previous.take(self.changes.last_rows()[rows[~is_placed]])
        if is_placed.any():
            vectors[is_placed] = self.parts.take(np.searchsorted(placed_rows, rows[is_placed]))
        return vectors


@dataclass(frozen=True)
class Inserted:
    vectors: Updated
    facts: InsertResult


def _cost(sizes: Sizes, neighbours: int) -> Cost:
    """For the most words that an update may have to place."""
    widest = max(*sizes.dims, sizes.dim)
    landmarks = min(sizes.words * widest, _LANDMARK_VALUES)
    placed = 0.05 * sizes.words * widest
    tasks = len(sizes.dims) * task_count(placed * neighbours, _NEIGHBOUR_VALUES)
    memory = (
        80 * MIB + 2 * landmarks + 12 * min(landmarks, _NEIGHBOUR_VALUES) + (30 + 5 * len(sizes.dims)) * sizes.words
    )
    seconds = 3e-9 * tasks * sizes.values / len(sizes.dims) + 0.05 * sizes.rows * landmarks / REFERENCE_RATE
    return Cost(memory, tasks, 4 * placed, seconds)


@pipeline_stage("insert", version=3, cost=_cost)
def insert_words(
    executor: StageExecutor,
    changes: RowChanges,
    union: Union,
    sources: Sequence[Loaded],
    links: Sequence[StoredLinks],
    *,
    votes: Sequence[float],
    neighbours: int,
    centre: bool,
    link_strength: float,
) -> Inserted:
    """Place the changed words. `votes` are the sources' own in the last full merge."""
    settings = list(votes), neighbours, centre, link_strength
    with executor.stage(changes.key, sorted(each.key for each in links), *settings, returns=InsertResult) as stage:
        dim = changes.previous.dim
        widest = max(dim, *(source.dim for source in sources))
        size = max(1, _NEIGHBOUR_VALUES // (neighbours * widest))
        final = RowParts(stage.files, changes.facts["placed"], size)
        parts = replace(final, prefix="step-placed") if links else final
        if not stage.done:
            answering = {
                f"step-{name}-{number}": (_store_answers, span, changes, union, number, source, neighbours, centre)
                for name, span in parts.ranges.items()
                for number, source in enumerate(sources)
            }
            stage.tasks(answering)
            stage.map(_add_answers, parts.ranges, changes, union, np.array(votes, np.float32))
            if links:
                stage.map(_follow_own_links, final.ranges, Updated("", parts, dim, changes), links, link_strength)
            stage.result = stage.one(_measure_moves, Updated("", final, dim, changes), union, name="moved")
            stage.discard("step-")
    return Inserted(Updated(stage.key, final, dim, changes), stage.result)


def _asked_words(span: slice, changes: RowChanges, union: Union, number: int) -> np.ndarray:
    """Marks those of a range of placed words that need an answer from this source."""
    return (union.lookup()[changes.placed()[span], number] >= 0) & ~changes.known_sources()[span, number]


def _store_answers(
    part: Part, span: slice, changes: RowChanges, union: Union, number: int, source: Loaded, k: int, centre: bool
) -> None:
    asked = changes.placed()[span][_asked_words(span, changes, union, number)]
    if not len(asked):
        return
    landmarks, ridge = _choose_landmarks(changes, union, number, source.dim)
    vectors = _prepared_rows(source, union.lookup()[np.concatenate([asked, landmarks]), number], centre)
    queries = to_float32(vectors[: len(asked)])
    vectors = vectors[len(asked) :]
    last_rows = changes.last_rows()[landmarks]
    sample = _evenly_spaced(len(landmarks), _FITTED_VALUES // max(source.dim, changes.previous.dim))
    linear_map = _fit_map(to_float32(vectors[sample]), changes.previous.take(last_rows[sample]), ridge)

    k = min(k, len(vectors))
    nearest = scanned_neighbours(queries, vectors, k)
    used, places = np.unique(nearest, return_inverse=True)
    nearest = places.reshape(nearest.shape)
    vectors = to_float32(vectors[used])
    merged = changes.previous.take(last_rows[used])
    weights = ridge_weights(queries, vectors, nearest, RIDGE)
    # The image, plus the neighbours' errors, with the map applied once to what the neighbours leave unexplained.
    answers = (queries - _mix(weights, nearest, vectors)) @ linear_map + _mix(weights, nearest, merged)
    # Sharpening moves a word toward the neighbours that rebuild it, and away from the mean of them all.
    totals = np.maximum(weights.sum(axis=1), 0.1 * np.abs(weights).sum(axis=1) + 1e-12)
    contrasts = _mix(weights / totals[:, None] - 1 / k, nearest, merged)
    part.save(part.name, np.stack([answers, contrasts]))


def _fit_map(vectors: np.ndarray, merged: np.ndarray, ridge: float) -> np.ndarray:
    return ridge_map((vectors.T @ vectors).astype(np.float64), vectors.T @ merged, ridge)


def _mix(weights: np.ndarray, nearest: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each word's weighted sum of its neighbours' `values`. `weights` and `nearest` are (n_words, k)."""
    count, k = nearest.shape
    starts = np.arange(count + 1) * k
    return sparse.csr_array((weights.ravel(), nearest.ravel(), starts), (count, len(values))) @ values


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
    most = max(FEWEST_LANDMARKS, _LANDMARK_VALUES // dim)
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


def _add_answers(part: Part, span: slice, changes: RowChanges, union: Union, votes: np.ndarray) -> None:
    """Add up each word's answers. A word that only gained sources has its last vector as the others' answer."""
    known = changes.known_sources()[span]
    has_known = known.any(axis=1)
    total = np.zeros((len(known), changes.previous.dim), np.float32)
    last_vectors = changes.previous.take(changes.last_rows()[changes.placed()[span][has_known]])
    total[has_known] = (known[has_known] @ votes)[:, None] * last_vectors
    # A full merge sharpens only the words that several sources have.
    present = union.lookup()[changes.placed()[span]] >= 0
    gain = np.where(present.sum(axis=1) > 1, _SHARPENING * gains(present @ votes / votes.sum()), 0)
    for number, vote in enumerate(votes):
        is_asked = _asked_words(span, changes, union, number)
        if is_asked.any():
            answers, contrasts = part.work.files.array(f"step-{part.name}-{number}")
            total[is_asked] += vote * (answers + gain[is_asked, None] * contrasts)
    part.save(part.name, unit_rows(total))


def _follow_own_links(part: Part, span: slice, placed: Updated, stored: Sequence[StoredLinks], strength: float) -> None:
    """Add the part of a word's move that comes from its own links. Its landmarks have brought the rest.

    A word that only gained sources has that part already, in its last vector.
    """
    words = placed.changes.placed()[span]
    rows = placed.take(words)
    wanted = words[~placed.changes.known_sources()[span].any(axis=1)]
    reach = slice(int(words[0]), int(words[-1]) + 1)
    links = Links(*map(np.concatenate, zip(*(each.of(reach) for each in stored), strict=True)))
    is_wanted = np.isin(links.words, wanted)
    if is_wanted.any():
        links = distinct(Links(*(column[is_wanted] for column in links)))
        moves = link_moves(rows, links._replace(words=np.searchsorted(words, links.words)), placed.take)
        rows = unit_rows(rows + strength * OWN_SHARE * moves)
    part.save(part.name, rows)


def _measure_moves(part: Part, updated: Updated, union: Union) -> InsertResult:
    changes = updated.changes
    kept = changes.files.array("kept")
    moved = changes.placed()[changes.last_rows()[changes.placed()] >= 0]
    lost_cosine = 0.0
    for block in row_ranges(len(moved), 8192):
        before = changes.previous.take(changes.last_rows()[moved[block]])
        lost_cosine += float((1 - np.vecdot(before, updated.take(moved[block]))).sum())
    neighbours = None
    if len(moved) and moved[0] <= np.sort(kept[1])[:COMPARED_WORDS][-1]:
        neighbours = compare_neighbours(kept, changes.previous, union, updated.take)
    return InsertResult(mean_cosine=min(1.0, 1 - lost_cosine / kept.shape[1]), neighbours=neighbours)
